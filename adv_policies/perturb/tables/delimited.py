"""Reads a CSV file with pandas, whatever its separator, quoting, decimal mark and rows above the header."""

import csv
import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, cast

import pandas as pd
import pyarrow

from adv_policies.perturb.tables.layout import Layout, QuoteError, decimal_mark
from adv_policies.perturb.tables.sources import UTF_8, Source
from adv_policies.perturb.tables.table import MISSING, SAMPLE_ROWS, Decimal, Row, Table, spelled
from adv_policies.runs.errors import UserError
from adv_policies.runs.progress import say


def read_delimited(
    source: Source, label: str, decimal: Decimal | None, texts: Sequence[str] | None, keeps_spaces: bool
) -> Table:
    layout = Layout.of(source, label, keeps_spaces)
    names = [name if keeps_spaces else name.strip() for name in layout.header]
    names = [name or f"Unnamed: {number}" for number, name in enumerate(names)]
    if len(set(names)) < len(names):
        raise UserError(f"{source.path} has two columns named {max(names, key=names.count)!r}.")
    label = spelled(label, names, "column")
    kept = set(names) - {label} if texts is None else {spelled(name, names, "column") for name in texts}

    layout = _with_quoting(layout, names.index(label))
    sample = [row.cells for row in islice(_filled_rows(layout, range(len(names))), SAMPLE_ROWS)]
    if not sample:
        raise UserError(f"{source.path} has no rows below its header.")
    columns = [set(cells) for name, cells in zip(names, zip(*sample, strict=True), strict=True) if name not in kept]
    layout = layout.with_style(decimal=decimal_mark(layout, columns, decimal))

    # pandas would take a class called None for a missing label.
    missing = {name: MISSING - {"None"} if name == label else MISSING for name in names if name not in kept}
    parse = partial(_parsed, layout, names, dtype=dict.fromkeys(kept, str), keep_default_na=False, na_values=missing)
    frame = parse(layout.above)
    if are_blank(frame[label]).any():
        # pandas takes a row of bare separators as missing values, which would turn whole numbers into floats.
        below = enumerate(layout.rows(), layout.above + 1)
        if empty := [number for number, row in below if len(row.cells) > 1 and _is_empty(row)]:
            del frame
            frame = parse([*range(layout.above), *empty])
    if source.has_quotes and any(map(_has_line_breaks, (cells for _, cells in frame.items()))):
        layout.check_quotes(names.index(label))

    # A spreadsheet leaves empty columns at the edges.
    used = [n for n, name in enumerate(layout.header) if name.strip() or not are_blank(frame.iloc[:, n]).all()]
    header = [layout.header[number] for number in used]
    frame = frame if len(used) == len(names) else frame.iloc[:, used]
    return Table(frame, header, partial(_filled_rows, layout, used), source.checksum, layout.style)


def are_blank(cells: pd.Series[Any]) -> pd.Series[bool]:
    """Returns which cells are missing or hold only spaces."""
    blanks = [x for x in cells.unique() if pd.isna(x) or not str(x).strip()]
    return cells.isna() | cells.isin(blanks) if blanks else pd.Series(False, cells.index)


def _with_quoting(layout: Layout, label: int) -> Layout:
    """Checks the quotes, and turns quoting off for a tab-separated file that has an unclosed quote, as many do."""
    has_tabs = layout.style.separator == "\t"
    try:
        if layout.source.has_quotes:
            layout.check_quotes(label, None if has_tabs else SAMPLE_ROWS)
    except QuoteError:
        if not has_tabs:
            raise
        say(f"{layout.source.path} has an open quote, so each line is one row and its quotes are part of the text.")
        return layout.with_style(is_quoted=False)
    return layout


def _is_empty(row: Row) -> bool:
    return not "".join(row.cells).strip()


def _filled_rows(layout: Layout, columns: Sequence[int]) -> Iterator[Row]:
    width = len(layout.header)
    for row in layout.rows():
        if _is_empty(row):
            continue
        if len(row.cells) < width or any(row.cells[width:]):
            raise UserError(
                f"Line {row.line} of {layout.source.path} has {len(row.cells)} cells, and the header has {width}."
            )
        yield Row(row.line, [row.cells[number] for number in columns])


def _has_line_breaks(cells: pd.Series[Any]) -> bool:
    if not isinstance(cells.dtype, pd.StringDtype):
        return False
    # Searching all of Arrow's bytes at once is ten times as fast as searching each cell.
    return any(b"\n" in bytes(chunk.buffers()[-1] or b"") for chunk in pyarrow.chunked_array(cells).chunks)


def _parsed(layout: Layout, names: list[str], skipped: int | list[int], **more: Any) -> pd.DataFrame:
    source, style = layout.source, layout.style
    options: dict[str, Any] = {"sep": style.separator, "decimal": style.decimal, "skipinitialspace": layout.is_padded}
    options |= {"quoting": csv.QUOTE_MINIMAL if style.is_quoted else csv.QUOTE_NONE, "encoding": source.encoding}
    options |= {"skiprows": skipped, "header": 0, "names": names, "index_col": False, "compression": None}
    # pandas reads on several threads if it is given a path and not a stream.
    is_plain = source.encoding == UTF_8 and source.is_plain
    try:
        with source.open() as file, source.decoding(), warnings.catch_warnings():
            for category in (pd.errors.ParserWarning, pd.errors.DtypeWarning):
                warnings.simplefilter("error", category)
            return cast(pd.DataFrame, pd.read_csv(source.path.absolute() if is_plain else file, **options, **more))
    except pd.errors.DtypeWarning:  # A column would be numbers in one stretch of the file and text in another.
        return _parsed(layout, names, skipped, **more, low_memory=False)
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        # pandas does not report lines, so `_filled_rows` finds the faulty line. It allows trailing separators.
        if sum(1 for _ in _filled_rows(layout, ())) and "usecols" not in more:
            return _parsed(layout, names, skipped, **more, usecols=range(len(names)))
        raise UserError(f"Cannot read {source.path}: {str(error).strip()}.") from error
