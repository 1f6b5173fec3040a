"""Reads a table from CSV, Excel or Parquet, or from a folder of text files."""

import csv
import io
import zipfile
from collections.abc import Iterator, Sequence
from datetime import datetime, time
from itertools import count
from pathlib import Path

import pandas as pd

from adv_policies.perturb.discrete.labels import folded
from adv_policies.perturb.tables.delimited import are_blank, read_delimited
from adv_policies.perturb.tables.layout import ROWS_ABOVE_THE_HEADER
from adv_policies.perturb.tables.sources import Source, check_size, read_errors_reported
from adv_policies.perturb.tables.table import Decimal, Row, Table, spelled
from adv_policies.perturb.tables.typos import is_formatted_number, text_among_numbers, two_spellings
from adv_policies.runs.class_folders import class_files, folder_checksum
from adv_policies.runs.errors import UserError
from adv_policies.runs.files import file_checksum
from adv_policies.runs.progress import say

WORKBOOKS, PARQUET = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), (".parquet", ".pq", ".parq")


def read_table(
    path: Path,
    label: str,
    decimal: Decimal | None = None,
    texts: Sequence[str] | None = (),
    *,
    encoding: str | None = None,
    sheet: str | None = None,
    keeps_spaces: bool = False,
) -> Table:
    """Returns the table in a file, with the types that pandas gives it.

    The columns in `texts` are kept as they are written, and with `None` all but `label` are. Spaces around the
    columns' names, and after every separator, are dropped unless `keeps_spaces`.
    """
    if path.exists() and not path.is_file():
        raise UserError(f"{path} is not a file. Give a CSV, Excel or Parquet file as data.")
    suffix = path.suffix.lower()
    if suffix not in WORKBOOKS:
        _refuse_unused(path, "an Excel workbook", sheet=sheet)
    if suffix in WORKBOOKS + PARQUET:
        _refuse_unused(path, "a CSV file", decimal=decimal, encoding=encoding)
    if suffix in PARQUET:
        table = _read_parquet(path, label, texts)
    else:
        source = _sheet_as_csv(path, sheet, label) if suffix in WORKBOOKS else Source.of(path, encoding)
        table = read_delimited(source, label, decimal, texts, keeps_spaces)
    _check_cells(path, table, table.column(label), texts)
    return table


def read_texts(path: Path, label: str, encoding: str | None = None, sheet: str | None = None) -> Table:
    """Returns a folder of class folders as a table of the files' names, texts and classes."""
    _refuse_unused(path, "an Excel workbook", sheet=sheet)
    names, rows = class_files(path, [".txt"], "texts", "spam/1.txt"), []
    with read_errors_reported(path):
        check_size(path, sum((path / name).stat().st_size for name in names))
    for name in names:
        with Source.of(path / name, encoding).text(newline=None) as file:
            rows.append(Row(1, [f"./{name.as_posix()}", file.read().removesuffix("\n"), name.parts[0]]))
    frame = pd.DataFrame([row.cells for row in rows], columns=(header := ["file", "text", label]))
    return Table(frame, header, rows.__iter__, folder_checksum(path, [name.as_posix() for name in names]))


def _refuse_unused(path: Path, kind: str, **keys: str | None) -> None:
    for key in (key for key, value in keys.items() if value is not None):
        raise UserError(f"{key} is for {kind}, and can have no effect on {path}. Leave it out.")


def _check_cells(path: Path, table: Table, label: str, texts: Sequence[str] | None) -> None:
    frame = table.frame
    if (blank := are_blank(frame[label])).any():
        line, cells = table.row(int(blank.argmax()))
        raise UserError(f"Line {line} of {path} has no label under {label}: {', '.join(cells)[:80]!r}.")
    for name in () if texts is None else frame.columns.difference([label, *map(table.column, texts)], sort=False):
        if (odd := text_among_numbers(frame[name])) is not None:
            line = table.row(int((frame[name] == odd).argmax())).line
            if is_formatted_number(odd):
                raise UserError(
                    f"Line {line} of {path} has {odd!r} under {name}. Save numbers in plain digits, with no separator "
                    f"of thousands. If the model takes that column as text, give as_text={name}."
                )
            say(f"Line {line} of {path} has {odd!r} under {name}, so the model is given that column as text.")
        elif pair := two_spellings(frame[name]):
            say(f"The column {name} has both {pair[0]!a} and {pair[1]!a}, which the model is given as two values.")


def _sheet_as_csv(path: Path, sheet: str | None, label: str) -> Source:
    """Returns a sheet as CSV text, so that a title and empty rows are handled as they are in a CSV file."""
    from python_calamine import CalamineError

    with read_errors_reported(path, CalamineError, ValueError):
        check_size(path, path.stat().st_size)
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                check_size(path, sum(member.file_size for member in archive.infolist()))
        with pd.ExcelFile(path, engine="calamine") as book:
            names = list(map(str, book.sheet_names))
            chosen = spelled(sheet, names, "sheet") if sheet else _sheet_with(label, book)
            if not sheet and (others := [name for name in names if name != chosen]):
                say(f"The sheet {chosen!r} of {path} is read. For another, give sheet: {', '.join(others)}.")
            cells = pd.read_excel(book, chosen, header=None, dtype=object, na_filter=False)
    writer = csv.writer(text := io.StringIO())
    for row in cells.to_numpy():
        writer.writerow(x.date() if isinstance(x, datetime) and x.time() == time() else x for x in row)
    content = text.getvalue().encode()
    return Source.of(path, None, lambda: io.BytesIO(content))


def _sheet_with(label: str, book: pd.ExcelFile) -> str:
    """Returns the first sheet that has `label` near its top, or else the first of all."""
    names = list(map(str, book.sheet_names))
    for name in names if len(names) > 1 else ():
        top = pd.read_excel(book, name, header=None, nrows=ROWS_ABOVE_THE_HEADER)
        if folded(label) in (folded(str(cell)) for cell in top.to_numpy().ravel()):
            return name
    return names[0]


def _read_parquet(path: Path, label: str, texts: Sequence[str] | None) -> Table:
    from pyarrow import ArrowException, parquet

    with read_errors_reported(path, ArrowException, ValueError):
        check_size(path, path.stat().st_size)
        about = (file := parquet.ParquetFile(path)).metadata
        # A column of one repeated value takes almost no room in the file, however long it is.
        stored = sum(about.row_group(number).total_byte_size for number in range(about.num_row_groups))
        check_size(path, max(stored, 2 * about.num_rows * about.num_columns))
        frame = pd.read_parquet(path)
    # A named index, such as an id, is a column in the file, as it would be in CSV.
    is_column = None not in frame.index.names and set(frame.index.names) <= set(file.schema_arrow.names)
    frame = frame.reset_index(drop=not is_column).rename(columns=str)
    if frame.empty:
        raise UserError(f"{path} has no rows.")
    names = frame.columns.tolist()

    def rows() -> Iterator[Row]:
        lines = count(1)
        for batch in file.iter_batches(2**12, columns=names):
            # pandas would turn whole numbers beside a missing one into floats.
            text = batch.to_pandas(integer_object_nulls=True, ignore_metadata=True).to_csv(header=False, index=False)
            yield from (Row(next(lines), cells) for cells in csv.reader(io.StringIO(text, newline="")))

    label = spelled(label, names, "column")
    for name in set(names) - {label} if texts is None else {spelled(name, names, "column") for name in texts}:
        frame[name] = frame[name].astype(object).map(str, na_action="ignore").astype(str).fillna("")
    return Table(frame, names, rows, file_checksum(path))
