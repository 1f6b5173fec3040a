"""Chooses the `Kind` of edit for a column from the user's settings, and infers from the data what they leave out."""

import math
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field

from adv_policies.perturb.discrete.kinds import Category, Direction, Kind, Number, OneHot, Operation, Text
from adv_policies.perturb.discrete.labels import class_name, spelling_groups
from adv_policies.perturb.tables.table import spelled
from adv_policies.perturb.tables.typos import MOST_CATEGORIES, text_among_numbers
from adv_policies.runs.errors import UserError
from adv_policies.runs.naming import is_import_name, resolve
from adv_policies.runs.settings import CommaSeparated, Count, Positive, Real

KEYS = {
    "number": {"steps", "min", "max", "direction", "max_edits"},
    "category": {"values", "direction"},
    "one_hot": {"values", "direction"},
    "text": {"alphabet", "operations", "max_edits"},
}


class Column(BaseModel):
    kind: Any = None
    steps: Annotated[tuple[Positive, ...], Field(min_length=1, max_length=1000), CommaSeparated] | None = None
    min: Real | None = None
    max: Real | None = None
    direction: Direction | None = None
    values: Annotated[tuple[Any, ...], Field(min_length=1), CommaSeparated] | None = None
    alphabet: str | None = None
    operations: Annotated[tuple[Operation, ...], Field(min_length=1), CommaSeparated] | None = None
    max_edits: Count | None = None


def kind_of(name: str, column: Column, frame: pd.DataFrame) -> tuple[str, Kind]:
    """Returns the column's name as the table spells it, and the kind of edit that the column takes."""
    given, groups = column.model_dump(exclude_none=True, exclude={"kind"}), _groups(frame)
    if column.kind == "one_hot" and column.values:
        members = [spelled(str(x), frame.columns.tolist(), "column") for x in column.values]
        return name, OneHot(members, column.direction)
    name = spelled(name, [*map(str, frame), *groups], "column")
    if group := next((group for group, members in groups.items() if name in members and "=" in name), None):
        raise UserError(f"{name} is one column of a one-hot group. Make {group} editable.")
    kind = column.kind or ("one_hot" if name in groups else _default_kind(frame[name], given))
    if not isinstance(kind, str) or kind not in KEYS:
        return name, _external_kind(kind)
    for key in sorted(given.keys() - KEYS[kind]):
        raise UserError(f"{name} is edited as a {kind}, which takes no {key}. Give its kind, or leave that out.")
    if (kind == "one_hot") != (name in groups):
        what = "a one-hot group" if name in groups else "a single column"
        raise UserError(f"{name} is {what}, so its kind is not {kind}.")
    if kind == "one_hot":
        members = [spelled(f"{name}={x}", groups[name], "column") for x in column.values or ()] or groups[name]
        barred = [x for x in groups[name] if x not in members]
        return name, OneHot([*members, *barred], column.direction, barred)
    cells = frame[name].dropna()
    if kind == "category":
        return name, Category(_categories(name, cells, column.values), column.direction)
    if (kind == "number") != (cells.dtype.kind in "iuf"):
        raise UserError(f"{name} holds {cells.head(3).tolist()}, so it cannot be edited as a {kind}.")
    return name, Text(**given) if kind == "text" else _number(name, cells[np.isfinite(cells)], given)


def _external_kind(given: Any) -> Kind:
    if isinstance(given, str) and not is_import_name(given):
        raise UserError(f"kind cannot be {given!r}. It is {', '.join(KEYS)} or module:attribute.")
    if not isinstance(kind := resolve("kind", given).value, Kind):
        raise UserError(f"The kind {given} must be an instance of adv_policies.perturb.discrete.Kind.")
    return kind


def _groups(frame: pd.DataFrame) -> dict[str, list[str]]:
    """Returns the one-hot groups, which are columns of 0 and 1 with names of the form group=value."""
    groups: dict[str, list[str]] = {}
    for name in map(str, frame):
        if "=" in name[1:] and (group := name.partition("=")[0]) not in frame and frame[name].isin((0, 1)).all():
            groups.setdefault(group, []).append(name)
    return groups


def _default_kind(cells: pd.Series[Any], given: dict[str, Any]) -> str:
    if given.keys() & {"alphabet", "operations"}:
        return "text"
    if "values" not in given and (odd := text_among_numbers(cells)) is not None:
        raise UserError(
            f"{cells.name} has {odd!r} among its numbers. Save its numbers plain, such as -1250.5, or give its kind."
        )
    is_quantity = cells.dtype.kind in "iuf" and (cells.nunique() > 2 or given.keys() & {"steps", "min", "max"})
    return "number" if is_quantity and "values" not in given else "category"


def _categories(name: str, cells: pd.Series[Any], given: Sequence[Any] | None) -> list[Any]:
    seen = sorted(cells.unique().tolist())
    if given is None and len(seen) > MOST_CATEGORIES:
        raise UserError(f"{name} has {len(seen):,} different values. Give its values, or for free text kind=text.")
    for first, second, *_ in (group for group in spelling_groups(seen) if given is None and len(group) > 1):
        raise UserError(f"{name} has both {first!r} and {second!r}. Spell them alike, or give its values.")
    cells = pd.Series(seen)  # This infers the values' own type, even in a column of objects or categories.
    if given is None or cells.dtype.kind not in "biuf":
        return seen if given is None else list(map(str, given))
    try:
        return [bool(number) if cells.dtype == bool else number for number in map(float, map(class_name, given))]
    except ValueError:
        raise UserError(f"{name} holds numbers, and its values are {list(given)}.") from None


def _number(name: str, cells: pd.Series[Any], given: dict[str, Any]) -> Number:
    """Returns a `Number` that by default stays within the data's range, and steps by about a tenth of that range."""
    if cells.empty:
        raise UserError(f"{name} has no numbers to edit.")
    step = float(f"{np.ptp(cells.quantile([0.01, 0.99])) / 10 or np.ptp(cells) / 10 or 1:.1g}")
    is_whole = bool((cells % 1 == 0).all()) and all(size % 1 == 0 for size in given.get("steps", ()))
    low, high = given.get("min", cells.min().item()), given.get("max", cells.max().item())
    bounds = {"min": math.ceil(low), "max": math.floor(high)} if is_whole else {"min": low, "max": high}
    bounds = {key: float(x) if float(x) == x else x for key, x in bounds.items()}  # A float would round a long number.
    settings: dict[str, Any] = {"steps": max(step, 1) if is_whole else step} | given | bounds
    return Number(**settings)
