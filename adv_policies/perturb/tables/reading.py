"""A CSV file as people save it. Each cell's text is kept, so that what is not edited is written back as it was."""

import bz2
import csv
import gzip
import io
import lzma
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from adv_policies.perturb.discrete.records import Array, objects
from adv_policies.runs.archive import sha256
from adv_policies.runs.class_folders import class_files, folder_checksum
from adv_policies.runs.errors import UserError, unknown

Decimal = Literal[".", ","]

SEPARATORS = ",;\t|"
MOST_CHARACTERS, LINES_ABOVE_THE_HEADER = 2**29, 50
OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|[+-]?inf", re.IGNORECASE | re.ASCII)
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
MISSING = {"", "NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "-NaN", "-nan", "NULL", "null", "None"}
"""As in pandas."""
DRESSED_NUMBER = re.compile(r"[(+\u2212$€£\s-]*\d+([\s',.]\d{3})*([.,\uff0e]\d+)?[)%$€£\s-]*")
TRUTHS = {"true": True, "false": False}


@dataclass(frozen=True)
class Table:
    header: list[str]
    cells: Array
    """(rows, columns) of text."""
    frame: pd.DataFrame
    """With the types that pandas gives to the clean file."""
    lines: list[int]
    separator: str
    decimal: Decimal
    checksum: str
    _spellings: dict[int, dict[Any, str]] = field(default_factory=dict)

    def column(self, name: str) -> str:
        """As the frame spells it."""
        return spelled(name, self.frame.columns.tolist(), "column")

    def text(self, value: Any, column: int) -> str:
        """Of a new cell. A value that the column holds is spelt as it is there, such as 007."""
        if column not in self._spellings:
            self._spellings[column] = dict(zip(self.frame.iloc[::-1, column], self.cells[::-1, column], strict=True))
        if pd.isna(value) or value in self._spellings[column]:
            return self._spellings[column].get(value, "")
        return repr(value).removesuffix(".0").replace(".", self.decimal) if isinstance(value, float) else str(value)

    def storable(self, new: object, old: object) -> bool:
        """Whether a new cell would be read back as it is, and is no formula of our making to a spreadsheet."""
        if not isinstance(new, str):
            return True
        if (bare := new.strip()).startswith("="):
            return False
        is_plain = bare not in MISSING and (bare[0] not in "+-@" or str(old).startswith(bare[0]))
        return is_plain or new in self._categories

    @cached_property
    def _categories(self) -> set[object]:
        """Such as + and -, which the table holds already."""
        return {text for _, column in self.frame.select_dtypes(exclude="number").items() for text in column.unique()}


def spelled(name: str, names: Sequence[str], kind: str) -> str:
    found = [name] if name in names else [x for x in names if x.casefold() == name.strip().casefold()]
    if len(found) != 1:
        raise unknown(kind, name, names)
    return found[0]


def read_table(path: Path, label: str, decimal: Decimal | None, texts: Sequence[str] | None = ()) -> Table:
    """Its header is the first line that names `label`. `texts` are kept as written, and with `None` all but `label`."""
    try:
        with OPENERS.get(path.suffix.lower(), open)(path, "rt", encoding="utf-8-sig", newline="") as file:
            if len(content := file.read(MOST_CHARACTERS + 1)) > MOST_CHARACTERS:
                raise UserError(f"{path} has more than {MOST_CHARACTERS:,} characters, which is the limit.")
        separator, header, rows, lines = _rows(path, content, label)
    except UnicodeDecodeError:
        raise UserError(f"{path} is not text in UTF-8. Save it as CSV UTF-8.") from None
    except (OSError, EOFError, lzma.LZMAError, csv.Error) as error:
        raise UserError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error

    cells, names = np.array(rows, dtype=object), [name.strip() for name in header]
    columns = {number: pd.factorize(cells[:, number]) for number in range(len(header))}
    # A spreadsheet leaves empty columns at the edges.
    used = [number for number, (_, distinct) in columns.items() if names[number] or "".join(distinct).strip()]
    names = [names[number] or f"Unnamed: {number}" for number in used]
    if len(set(names)) < len(names):
        raise UserError(f"{path} has two columns named {max(names, key=names.count)!r}.")
    kept = (
        set(names) - {spelled(label, names, "column")}
        if texts is None
        else {spelled(x, names, "column") for x in texts}
    )
    as_text = [name in kept for name in names]
    numeric = [
        columns[n][1] for n, is_text in zip(used, as_text, strict=True) if not is_text and _are_numbers(columns[n][1])
    ]
    decimal = _decimal(path, [text.strip() for distinct in numeric for text in distinct], separator, decimal)
    for name, is_text, number in zip(names, as_text, used, strict=True):
        if not is_text and (odd := _dressed_number(columns[number][1])):
            line = lines[int((cells[:, number] == odd).argmax())]
            raise UserError(f"Line {line} of {path} has {odd!r} under {name}. Save its numbers plain, such as -1250.5.")
    is_padded = all(name.startswith(" ") for name in header[1:])
    typed = {
        name: (pd.array(distinct, dtype="str") if is_text else _typed(distinct, is_padded)).take(codes)
        for name, is_text, (codes, distinct) in zip(names, as_text, map(columns.__getitem__, used), strict=True)
    }
    frame, checksum = pd.DataFrame(typed), sha256(content.encode())
    return Table([header[number] for number in used], cells[:, used], frame, lines, separator, decimal, checksum)


def read_texts(path: Path, label: str) -> Table:
    """A folder of class folders, as the table of their files' names, texts and classes."""
    names, rows = class_files(path, [".txt"], "texts", "spam/1.txt"), []
    checksum = folder_checksum(path, [name.as_posix() for name in names])
    if sum((path / name).stat().st_size for name in names) > MOST_CHARACTERS:
        raise UserError(f"{path} has more than {MOST_CHARACTERS:,} characters, which is the limit.")
    for name in names:
        try:
            text = (path / name).read_text(encoding="utf-8-sig").removesuffix("\n")
        except UnicodeDecodeError:
            raise UserError(f"{path / name} is not text in UTF-8.") from None
        rows.append([f"./{name.as_posix()}", text, name.parts[0]])
    frame = pd.DataFrame(rows, columns=(header := ["file", "text", label]))
    return Table(header, np.array(rows, dtype=object), frame, [1] * len(rows), ",", ".", checksum)


def _rows(path: Path, content: str, label: str) -> tuple[str, list[str], list[list[str]], list[int]]:
    above, separator = _header(path, list(islice(io.StringIO(content, newline=""), LINES_ABOVE_THE_HEADER)), label)
    csv.field_size_limit(max(csv.field_size_limit(), 2**24))
    reader = csv.reader(islice(io.StringIO(content, newline=""), above, None), delimiter=separator, strict=True)
    header, rows, lines, end = next(reader), [], [], above + reader.line_num
    for row in reader:
        line, end = end + 1, above + reader.line_num
        if not any(map(str.strip, row)):
            continue
        if len(row) != len(header) and (len(row) < len(header) or any(row[len(header) :])):
            raise UserError(f"Line {line} of {path} has {len(row)} cells, and the header {len(header)}.")
        rows.append(list(map(sys.intern, row[: len(header)])))
        lines.append(line)
    if not rows:
        raise UserError(f"{path} has no rows below its header.")
    return separator, header, rows, lines


def _header(path: Path, lines: Sequence[str], label: str) -> tuple[int, str]:
    """How many lines are above it, and the separator."""
    widest: list[str] = []
    for number, line in enumerate(lines):
        for separator in SEPARATORS:
            names = [name.strip() for name in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
            if sum(map(bool, names)) > 1 and label.strip().casefold() in map(str.casefold, names):
                return number, separator
            widest = max(widest, names, key=len)
    raise UserError(f"{path} has no column {label!r} for the labels, in a header such as {widest[:12]}. Give label.")


def _are_numbers(distinct: Iterable[str]) -> bool:
    return all(NUMBER.fullmatch(text) or text in MISSING for text in map(str.strip, distinct))


def _dressed_number(distinct: Array) -> str | None:
    """One that would turn a column of numbers into text, such as (7.75) or 1 250. A column of only such is text."""
    odd = [text for text in distinct if not _are_numbers([text])]
    has_plain = any(NUMBER.fullmatch(text.strip()) for text in distinct)
    return odd[0] if odd and has_plain and all(map(DRESSED_NUMBER.fullmatch, odd)) else None


def _decimal(path: Path, numbers: Sequence[str], separator: str, given: Decimal | None) -> Decimal:
    marked = {mark: [text for text in numbers if mark in text] for mark in ".,"}
    dots, commas = marked.values()
    if (dots and commas) or (given and marked["," if given == "." else "."]):
        odd = [*dots[:1], *commas[:1]] if not given else marked["," if given == "." else "."][:1]
        raise UserError(f"{path} has numbers such as {' and '.join(odd)}. Save it with no separator of thousands.")
    if not given and (commas or (dots and separator == ";")) and all(map(THOUSANDS.fullmatch, commas or dots)):
        raise UserError(
            f"In {path}, {(commas or dots)[0]} may be a fraction or a number of thousands. For a fraction give "
            f"decimal={',' if commas else '.'} and otherwise save it with no separator of thousands."
        )
    return given or ("," if commas or (separator == ";" and not dots) else ".")


def _typed(distinct: Array, is_padded: bool) -> Any:
    stripped = [text.strip() for text in distinct]
    if _are_numbers(distinct):
        if all(re.fullmatch(r"[+-]?\d{1,18}", text) for text in stripped):
            return np.array(list(map(int, stripped)))
        return np.array([np.nan if text in MISSING else float(text.replace(",", ".")) for text in stripped])
    if all(text.lower() in TRUTHS for text in stripped):
        return np.array([TRUTHS[text.lower()] for text in stripped])
    kept = [
        None if bare in MISSING else bare if is_padded else text for text, bare in zip(distinct, stripped, strict=True)
    ]
    return pd.array(objects(kept), dtype="str")
