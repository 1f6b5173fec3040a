"""Finds what pandas must be told about a CSV file: where its header is, its separator, quoting and decimal mark."""

import csv
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from adv_policies.perturb.tables.sources import Source
from adv_policies.perturb.tables.table import MISSING, Decimal, Row, Style
from adv_policies.runs.errors import UserError

SEPARATORS = ",;\t|"
ROWS_ABOVE_THE_HEADER, LONGEST_CELL = 50, 2**24
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|[+-]?inf", re.IGNORECASE | re.ASCII)
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


class QuoteError(UserError):
    def __init__(self, source: Source, line: int) -> None:
        super().__init__(
            f"Line {line} of {source.path} has an open quote that does not close at the end of its cell. Put the whole "
            'cell in quotes, and write each quote inside it twice: "a ""quoted"" word".'
        )


@dataclass(frozen=True)
class Layout:
    source: Source
    above: int
    """How many rows, such as a title, are above the header."""
    header: list[str]
    style: Style
    is_padded: bool
    """Whether a space follows each separator."""

    @classmethod
    def of(cls, source: Source, label: str, keeps_spaces: bool) -> Layout:
        """Finds the layout from the header, which is the first row that has a `label` cell under a usual separator."""
        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
        with source.text() as file:
            lines = [file.readline(LONGEST_CELL // ROWS_ABOVE_THE_HEADER) for _ in range(ROWS_ABOVE_THE_HEADER)]
        if not "".join(lines).strip():
            raise UserError(f"{source.path} is empty.")
        readings = {x: list(csv.reader(lines, delimiter=x, skipinitialspace=True)) for x in SEPARATORS}
        headers = [
            (above, separator)
            for separator, rows in readings.items()
            for above, row in enumerate(rows)
            if sum(map(bool, row)) > 1 and label.strip().casefold() in (cell.strip().casefold() for cell in row)
        ]
        if not headers:
            widest = [cell[:30] for cell in max((row for rows in readings.values() for row in rows), key=len)[:12]]
            if len(widest) == 1:
                raise UserError(
                    f"{source.path} has only one column. It needs inputs and their labels, with a comma, semicolon, "
                    "tab or bar between them."
                )
            raise UserError(f"{source.path} has no column {label!r} for the labels, among {widest}. Give label.")
        above, separator = min(headers, key=lambda found: found[0])
        header = next(islice(csv.reader(lines, delimiter=separator), above, None))
        is_padded = not keeps_spaces and all(name.startswith(" ") for name in header[1:])
        return cls(source, above, readings[separator][above] if is_padded else header, Style(separator), is_padded)

    def with_style(self, **changes: Decimal | bool) -> Layout:
        return replace(self, style=self.style._replace(**changes))  # type: ignore[arg-type]

    def rows(self) -> Iterator[Row]:
        """Yields each row below the header, the empty ones included, and refuses a quote that is out of place."""
        with self.source.text() as file:
            dialect: dict[str, Any] = self.style.dialect | {"skipinitialspace": self.is_padded}
            preamble = csv.reader(file, **dialect)
            next(islice(preamble, self.above, None))
            reader, end = csv.reader(file, strict=True, **dialect), preamble.line_num
            try:
                for cells in reader:
                    yield Row(end + 1, cells)
                    end = preamble.line_num + reader.line_num
            except csv.Error:
                raise QuoteError(self.source, end + 1) from None

    def check_quotes(self, label: int, count: int | None = None) -> None:
        """Refuses an open quote in the first `count` rows, even if a stray quote in a later row happens to close it."""
        labels, suspects = set[str](), list[tuple[int, set[str]]]()
        for line, cells in islice(self.rows(), count):
            labels.update(cells[label : label + 1])
            if "\n" in (text := self.style.separator.join(cells)) or "\r" in text:
                parts = [part.split(self.style.separator) for part in re.split(r"[\r\n]+", text)]
                if all(len(part) == len(self.header) and part[label].strip() for part in parts):
                    suspects.append((line, {part[label] for part in parts}))
        for line, inside in suspects:
            # Prose can have a comma on each line by chance, but not beside a label.
            if self.style.separator == "\t" or inside <= labels or max(map(len, inside)) <= max(map(len, labels)):
                raise QuoteError(self.source, line)


def is_number(text: str) -> bool:
    return bool(NUMBER.fullmatch(text.strip()))


def decimal_mark(layout: Layout, columns: Sequence[Collection[str]], given: Decimal | None) -> Decimal:
    """Returns the decimal mark that a sample of the cells uses, and refuses a file that leaves it in doubt."""
    path, separator = layout.source.path, layout.style.separator
    numeric = [cells for cells in columns if all(is_number(x) or x.strip() in MISSING for x in cells)]
    dots, commas = (sorted(x.strip() for cells in numeric for x in cells if mark in x) for mark in ".,")
    if separator == "," and given != "," and (dots or given):
        return "."  # Cells such as "1,2" are then text, as they are to pandas.
    if (dots and commas) or (given and (commas if given == "." else dots)):
        examples = " and ".join([*dots[:1], *commas[:1]])
        raise UserError(f"{path} has numbers such as {examples}. Save it with no separator of thousands.")
    if not given and (commas or (dots and separator == ";")) and all(map(THOUSANDS.fullmatch, commas or dots)):
        raise UserError(
            f"In {path}, {(commas or dots)[0]} may be a fraction or a number of thousands. For a fraction give "
            f"decimal={',' if commas else '.'} and otherwise save it with no separator of thousands."
        )
    return given or ("," if commas or (separator == ";" and not dots) else ".")
