"""Finds cells that were probably mistyped: a category spelled in two ways, or text in a column of numbers."""

import re
from collections.abc import Iterable
from itertools import islice
from typing import Any
from unicodedata import normalize

import pandas as pd

from adv_policies.perturb.discrete.labels import spelling_groups
from adv_policies.perturb.tables.layout import is_number
from adv_policies.perturb.tables.table import SAMPLE_ROWS, Table

MOST_CATEGORIES, ROWS_FOR_SPELLINGS = 1000, 100_000
DECORATED_NUMBER = re.compile(r"[(+\u2212$€£\s-]*\d+([\s',.]\d{3})*([.,\uff0e]\d+)?[)%$€£\s-]*")
"""A number with a currency, a sign or a separator that pandas does not read, such as (7.75) or 1 250."""
WITH_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([\s',.]\d{3})+([.,]\d+)?")


def two_spellings(cells: pd.Series[Any]) -> list[str] | None:
    """Returns two values in a column of categories that look alike, such as "rent" and "Rent "."""
    if not isinstance(cells.dtype, pd.StringDtype) or cells.iloc[:SAMPLE_ROWS].nunique() > MOST_CATEGORIES:
        return None
    values = cells.iloc[:ROWS_FOR_SPELLINGS].drop_duplicates().dropna().tolist()
    return next((group[:2] for group in spelling_groups(values) if len(group) > 1), None)


def lost_categories(table: Table, fitted: Iterable[set[str]]) -> list[str]:
    """Returns the columns in which pandas has made a number or a missing value of a text that the model knows."""
    rows = [row.cells for row in islice(table.rows(), SAMPLE_ROWS)]
    columns = dict(zip(map(str, table.frame), zip(*rows, strict=True), strict=True))
    found = []
    for known in fitted:
        shared = {name: len(known & set(cells)) / len(known | set(cells)) for name, cells in columns.items()}
        name = max(shared, key=shared.__getitem__)
        pairs = zip(columns[name], table.frame[name], strict=False)
        is_lost = any(text and text in known and not isinstance(value, str) for text, value in pairs)
        found += [name] if is_lost and 2 * len(known & set(columns[name])) > len(set(columns[name])) else []
    return list(dict.fromkeys(found))


def is_formatted_number(text: str) -> bool:
    """Returns whether a text that pandas did not take for a number has a separator of thousands or wide digits."""
    plain = normalize("NFKC", text).strip()
    return bool(WITH_THOUSANDS.fullmatch(plain)) or (plain != text.strip() and is_number(plain))


def text_among_numbers(cells: pd.Series[Any]) -> str | None:
    """Returns a cell that has made pandas read a column of numbers as text, such as #DIV/0! or $1,250."""
    if not isinstance(cells.dtype, pd.StringDtype):
        return None
    sample = cells.iloc[:SAMPLE_ROWS].dropna().unique().tolist()
    others = [value for value in sample if not is_number(value)]
    if len(sample) <= 4 * len(others) and not all(map(DECORATED_NUMBER.fullmatch, others)):
        return None
    distinct = cells.dropna().drop_duplicates()
    return next(iter(others or distinct[pd.to_numeric(distinct, errors="coerce").isna()]), None)
