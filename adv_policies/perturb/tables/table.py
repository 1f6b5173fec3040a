"""A table that has been read: the frame for the model, and the text of its cells for writing it back."""

import csv
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from adv_policies.runs.errors import unknown

Decimal = Literal[".", ","]

SAMPLE_ROWS = 2000
MISSING = {"", "NA", "N/A", "n/a", "#N/A", "#N/A N/A", "#NA", "<NA>", "NaN", "nan", "-NaN", "-nan", "NULL", "null"}
MISSING |= {"None", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"}
"""The cells that `pandas.read_csv` takes as missing."""


class Row(NamedTuple):
    line: int
    """Where the row starts in the file, counted from 1."""
    cells: list[str]


class Style(NamedTuple):
    """How a file is written. The edited table is written in the same way."""

    separator: str = ","
    decimal: Decimal = "."
    is_quoted: bool = True
    """If false, a quotation mark is a character like any other."""

    @property
    def dialect(self) -> dict[str, Any]:
        """The arguments for a reader or writer of the `csv` module."""
        literal = {} if self.is_quoted else {"quoting": csv.QUOTE_NONE, "quotechar": None}
        return {"delimiter": self.separator, **literal}


@dataclass(frozen=True)
class Table:
    frame: pd.DataFrame
    header: list[str]
    """The names of the frame's columns, as the file writes them."""
    rows: Callable[[], Iterator[Row]]
    """Reads the frame's rows again, with each cell as the file writes it."""
    checksum: str
    style: Style = field(default_factory=Style)
    _spellings: dict[int, dict[Any, str]] = field(default_factory=dict, init=False)

    def column(self, name: str) -> str:
        """Returns the name of a column as the frame spells it."""
        return spelled(name, self.frame.columns.tolist(), "column")

    def row(self, number: int) -> Row:
        return next(islice(self.rows(), number, None))

    def lines(self, count: int) -> NDArray[np.int64]:
        """Returns the line on which each of the first rows starts. Reading them refuses any that has too few cells."""
        return np.fromiter((row.line for row in islice(self.rows(), count)), dtype=np.int64)

    def text(self, value: Any, column: int) -> str:
        """Returns the text of a new cell. A value that the first rows hold is spelled as it is there, such as 007."""
        if isinstance(value, str):
            return value
        if column not in self._spellings:
            pairs = zip(self.frame.iloc[:SAMPLE_ROWS, column], self.rows(), strict=False)
            self._spellings[column] = {known: row.cells[column] for known, row in reversed(list(pairs))}
        if pd.isna(value) or value in self._spellings[column]:
            return self._spellings[column].get(value, "")
        if isinstance(value, float):
            return repr(value).removesuffix(".0").replace(".", self.style.decimal)
        return str(value)

    def storable(self, new: object, old: object) -> bool:
        """Returns whether a new cell would be read back unchanged, and would not become a formula in a spreadsheet."""
        if not isinstance(new, str):
            return True
        if (bare := new.strip()).startswith("="):
            return False
        if not self.style.is_quoted and any(mark in new for mark in (self.style.separator, "\r", "\n")):
            return False
        is_plain = bare not in MISSING and (bare[0] not in "+-@" or str(old).startswith(bare[0]))
        return is_plain or new in self._categories

    @cached_property
    def _categories(self) -> set[object]:
        """The texts that the table holds already. They are safe to write, even if they are such as + and -."""
        columns = self.frame.select_dtypes(["string", "category"])
        return {text for _, column in columns.items() for text in column.unique().tolist()}


def spelled(name: str, names: Sequence[str], kind: str) -> str:
    """Returns the one of `names` that is `name`, in any letter case."""
    found = [name] if name in names else [x for x in names if x.strip().casefold() == name.strip().casefold()]
    if len(found) != 1:
        raise unknown(kind, name, names)
    return found[0]
