"""Represents inputs as records of named, editable fields, and turns edited records into batches for the model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from adv_policies.perturb.discrete.kinds import Kind, OneHot
from adv_policies.runs.errors import UserError, unknown

Array = NDArray[Any]
Formula = Callable[[pd.DataFrame], Any]
Storable = Callable[[Any, Any], bool]
"""A function that returns whether the data file can hold a new value in place of an old value."""


class Values(NamedTuple):
    """The values of one field in many records, stored as `distinct[codes]`."""

    distinct: list[Any]
    codes: Array


class Records(ABC):
    kinds: Mapping[str, Kind]

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def only(self, rows: Array | slice) -> Self: ...

    @abstractmethod
    def originals(self, name: str) -> list[Any]: ...

    @abstractmethod
    def inputs(self, rows: Array, values: Mapping[str, Values]) -> Any:
        """Returns a batch for the model: the given rows, with `values` in place of their own."""

    def numbers(self) -> Array:
        """Returns the numeric features of each record, for a ranker to learn from."""
        return np.empty((len(self), 0))

    def are_valid(self, inputs: Any, rows: Array, storable: Storable) -> Array:
        return np.ones(len(rows), dtype=bool)


@dataclass(frozen=True)
class Items(Records):
    """Records that are each a single value, such as a text. The model takes a list of them."""

    items: Array
    kinds: Mapping[str, Kind]

    def __len__(self) -> int:
        return len(self.items)

    def only(self, rows: Array | slice) -> Self:
        return replace(self, items=self.items[rows])

    def originals(self, name: str) -> list[Any]:
        return list(self.items)

    def inputs(self, rows: Array, values: Mapping[str, Values]) -> list[Any]:
        return list(next((objects(own.distinct)[own.codes] for own in values.values()), self.items[rows]))


@dataclass(frozen=True)
class Rows(Records):
    """Records that are the rows of a table. The `derived` columns are computed again after each edit."""

    frame: pd.DataFrame
    kinds: Mapping[str, Kind]
    derived: Mapping[str, Formula] = field(default_factory=dict)

    def check(self) -> None:
        edited = [column for name, kind in self.kinds.items() for column in _columns(name, kind)]
        for column in (*edited, *self.derived):
            if column not in self.frame:
                raise unknown("column", column, map(str, self.frame))
            if [*edited, *self.derived].count(column) > 1:
                raise UserError(f"The column {column!r} is given twice among those that are editable or derived.")
        for name, kind in self.kinds.items():
            flags = self.frame[_columns(name, kind)].to_numpy() if isinstance(kind, OneHot) else np.zeros((1, 1))
            if not np.isin(flags, (0, 1)).all() or (flags.sum(axis=1) > 1).any():
                raise UserError(f"The columns of {name} are not one-hot: 0 in each, but for a 1 in at most one.")
        for column in self.derived:
            if not _agree(self.frame[column], computed := self._derived_at_first[column]):
                raise UserError(
                    f"The formula for {column} does not give the values that it holds: {computed[:3].tolist()} against "
                    f"{self.frame[column][:3].tolist()} in the first rows. The attack would gain by the difference."
                )

    def __len__(self) -> int:
        return len(self.frame)

    def only(self, rows: Array | slice) -> Self:
        return replace(self, frame=self.frame.iloc[rows])

    def originals(self, name: str) -> list[Any]:
        if not isinstance(kind := self.kinds[name], OneHot):
            # Unlike NaN, pandas' NA cannot be compared.
            return [np.nan if x is pd.NA else x for x in self.frame[name].tolist()]
        flags = self.frame[list(kind.values)].to_numpy(dtype=bool)
        return objects([*kind.values, ""])[np.where(flags.any(axis=1), flags.argmax(axis=1), -1)].tolist()  # type: ignore[no-any-return]

    def inputs(self, rows: Array, values: Mapping[str, Values]) -> pd.DataFrame:
        changed: dict[Any, Any] = {}
        for name, (distinct, codes) in values.items():
            for column in _columns(name, kind := self.kinds[name]):
                cells = [value == column for value in distinct] if isinstance(kind, OneHot) else distinct
                changed[column] = _like(self.frame[column].dtype, cells).take(codes)
        kept: dict[Any, Any] = {column: changed.get(column) for column in self.frame}
        kept |= {column: self._arrays[column].take(rows) for column in self.frame if column not in changed}
        edited = pd.DataFrame(kept, copy=False)
        # The passes repeat, because a derived column may depend on another that is listed after it.
        for _ in self.derived if values else ():
            for column, formula in self.derived.items():
                before, after = self._derived_at_first[column][rows], self._computed(column, formula, edited)
                # A stored value may be rounded, so it stays unless what it depends on has changed.
                is_same = (after == before) | (pd.isna(after) & pd.isna(before))
                edited[column] = _like(self.frame[column].dtype, np.where(is_same, kept[column], after))
        return edited

    @cached_property
    def _derived_at_first(self) -> dict[str, Array]:
        return {column: self._computed(column, formula, self.frame) for column, formula in self.derived.items()}

    def numbers(self) -> Array:
        return self.frame.select_dtypes(["number", "bool"]).to_numpy(dtype=float, na_value=np.nan)

    def are_valid(self, inputs: pd.DataFrame, rows: Array, storable: Storable) -> Array:
        """Returns whether each row's derived cells are finite and storable. A formula may have divided by zero."""
        valid = np.ones(len(rows), dtype=bool)
        for column in self.derived:
            now, before = inputs[column].to_numpy(), self.frame[column].to_numpy()[rows]
            if now.dtype.kind in "biuf":
                valid &= np.isfinite(now) | ~np.isfinite(before)
            else:
                valid &= [new == old or storable(new, old) for new, old in zip(now, before, strict=True)]
        return valid

    @cached_property
    def _arrays(self) -> dict[Any, Any]:
        return {column: _plain(self.frame[column]) for column in self.frame}

    @staticmethod
    def _computed(column: str, formula: Formula, frame: pd.DataFrame) -> Array:
        with np.errstate(all="ignore"):
            found = np.asarray(formula(frame))
        if found.shape != (len(frame),):
            raise UserError(f"The formula for {column} must give a value for each row, not the shape {found.shape}.")
        return found


def objects(values: Sequence[Any]) -> Array:
    """Returns a 1-D object array. `np.array` would make a row of a tuple, and drop the trailing zeros of bytes."""
    return np.fromiter(values, dtype=object, count=len(values))


def _columns(name: str, kind: Kind) -> list[Any]:
    return list(kind.values) if isinstance(kind, OneHot) else [name]


def _plain(column: pd.Series[Any]) -> Any:
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _like(dtype: Any, cells: Any) -> Any:
    """Returns the cells as an array of the column's `dtype`, or of a wider type if that would change a value."""
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        exact = np.asarray(cells)
        if dtype.kind in "iu" and exact.dtype.kind == "f" and (np.abs(exact) > 2**53).any() and not (exact % 1).any():
            exact = np.array(list(map(int, cells)))  # One float among them would round the other long numbers.
        with np.errstate(invalid="ignore"):
            typed = exact.astype(dtype)
        return typed if dtype.kind == "f" or (typed == exact).all() else exact
    if isinstance(dtype, pd.CategoricalDtype):
        return pd.array(cells, dtype=with_values(dtype, cells))
    if dtype.kind in "iu" and any(pd.notna(cell) and cell % 1 for cell in cells):
        dtype = pd.Float64Dtype()
    return objects(cells) if isinstance(dtype, np.dtype) else pd.array(cells, dtype=dtype)


def with_values(dtype: pd.CategoricalDtype, cells: Any) -> pd.CategoricalDtype:
    """Returns the type with any new values after its own categories, which keep their codes."""
    new = pd.Index(list(pd.Series(cells).dropna().unique())).difference(dtype.categories)
    return pd.CategoricalDtype(dtype.categories.append(new), dtype.ordered) if len(new) else dtype


def _agree(stored: pd.Series[Any], computed: Array) -> bool:
    """Returns whether the computed values match the stored values in most rows, to within rounding."""
    if stored.dtype.kind not in "iuf":
        return bool((stored.to_numpy() == computed).mean() > 0.5)
    rounding = 0.5 if (stored.dropna() % 1 == 0).all() and stored.nunique() > 2 else 0.01 * np.nan_to_num(stored.std())
    return bool(np.isclose(stored, computed, rtol=0.01, atol=rounding, equal_nan=True).mean() > 0.5)
