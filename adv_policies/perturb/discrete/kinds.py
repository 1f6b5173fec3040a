"""The kinds of editable value (number, category, one-hot group and text), and what one edit can do to each."""

import math
import string
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

import numpy as np

from adv_policies.runs.errors import UserError, unknown

Direction = Literal["up", "down"]
Operation = Literal["insert", "delete", "substitute"]
OPERATIONS: tuple[Operation, ...] = ("insert", "delete", "substitute")


class Kind(ABC):
    """Defines the edits to one kind of hashable value: `options` lists them, and `apply` carries one out."""

    max_edits: int | None = None
    """The most edits that one value may receive."""

    @abstractmethod
    def options(self, value: Any) -> Sequence[Any]: ...

    @abstractmethod
    def apply(self, value: Any, option: Any) -> Hashable | None:
        """Returns the new value, or `None` if this edit turns out not to be allowed."""

    def describe(self, value: Any, option: Any) -> str:
        return str(option)

    def gist(self, value: Any, option: Any) -> str:
        """Returns a description that similar edits of other values share. Edits are counted and ranked by it."""
        return self.describe(value, option)


@dataclass(frozen=True)
class Number(Kind):
    """An edit moves the number by one of `steps`, up to a bound. With whole steps and bounds, integers stay whole."""

    steps: Sequence[float] | float = 1
    min: float = -math.inf
    max: float = math.inf
    direction: Direction | None = None
    max_edits: int | None = None

    def __post_init__(self) -> None:
        _check_direction(self.direction)
        if not (np.isfinite(self.steps).all() and (np.asarray(self.steps) > 0).all() and self.min <= self.max):
            raise UserError(f"A number's steps must be above 0, and its min no more than its max, unlike in {self}.")

    def options(self, value: float) -> Sequence[float]:
        if not math.isfinite(value):
            return []
        signs = {"up": [1], "down": [-1], None: [1, -1]}[self.direction]
        return [sign * step for step in np.ravel(self.steps).tolist() for sign in signs]

    def apply(self, value: float, option: float) -> float | None:
        exact = Decimal(str(value)) + Decimal(str(option))  # In floats, 0.1 + 0.2 is not 0.3.
        moved = int(exact) if isinstance(value, int) and option % 1 == 0 else float(exact)
        kept = min(max(moved, self.min), self.max)
        # A value that is out of bounds already must not be pulled back by more than a step, or against it.
        return kept if min(value, moved) <= kept <= max(value, moved) else None

    def describe(self, value: float, option: float) -> str:
        return f"{shown(value)} → {shown(self.apply(value, option))}"

    def gist(self, value: float, option: float) -> str:
        return f"{option:+.15g}"


@dataclass(frozen=True)
class Category(Kind):
    """An edit picks another of `values`. With a `direction`, it picks only a later or only an earlier value."""

    values: Sequence[Hashable]
    direction: Direction | None = None
    max_edits = 1

    def __post_init__(self) -> None:
        _check_direction(self.direction)

    def options(self, value: Any) -> Sequence[Hashable]:
        values = list(self.values)
        if self.direction is None:
            return [other for other in values if other != value]
        ordered = values if self.direction == "up" else values[::-1]
        return ordered[ordered.index(value) + 1 :] if value in values else []

    def apply(self, value: Any, option: Hashable) -> Hashable:
        return option

    def describe(self, value: Any, option: Hashable) -> str:
        return f"{shown(value)} → {shown(option)}"


@dataclass(frozen=True)
class OneHot(Category):
    """A category stored as one-hot columns. Its `values` are the names of those columns."""

    barred: Sequence[Hashable] = ()
    """The columns that an edit may not set to 1."""

    def options(self, value: Any) -> Sequence[Hashable]:
        return [column for column in super().options(value) if column not in self.barred]

    def describe(self, value: Any, option: Hashable) -> str:
        return " → ".join(str(column or "none").split("=", 1)[-1] for column in (value, option))


@dataclass(frozen=True)
class Text(Kind):
    """An edit inserts, deletes or substitutes one character. It never leaves the text empty."""

    alphabet: str = string.ascii_lowercase + string.digits
    operations: Sequence[Operation] = OPERATIONS
    max_edits: int | None = None

    def __post_init__(self) -> None:
        for operation in set(self.operations) - set(OPERATIONS):
            raise unknown("operation", operation, OPERATIONS)

    def options(self, value: object) -> Sequence[tuple[int, int, str]]:
        return _Splices(len(value), self.alphabet, self.operations) if isinstance(value, str) else []

    def apply(self, value: str, option: tuple[int, int, str]) -> str | None:
        start, stop, new = option
        return value[:start] + new + value[stop:] or None

    def describe(self, value: str, option: tuple[int, int, str]) -> str:
        return f"{self.gist(value, option)} at {option[0]}"

    def gist(self, value: str, option: tuple[int, int, str]) -> str:
        old, new = value[option[0] : option[1]], option[2]
        return f"replace {old!r} with {new!r}" if old and new else f"delete {old!r}" if old else f"insert {new!r}"


def shown(value: object) -> str:
    return f"{value:.15g}" if isinstance(value, float) else str(value)


class _Splices(Sequence[tuple[int, int, str]]):
    """A lazy list of a text's edits, each as (start, stop, replacement). A long text has too many to store."""

    def __init__(self, length: int, alphabet: str, operations: Sequence[Operation]) -> None:
        ways = {"insert": (0, alphabet), "delete": (1, [""]), "substitute": (1, alphabet)}
        self._ways = [
            (width, replacements, (length + 1 - width) * len(replacements))
            for width, replacements in map(ways.__getitem__, operations)
        ]

    def __len__(self) -> int:
        return sum(count for *_, count in self._ways)

    def __getitem__(self, number: Any) -> Any:
        for width, replacements, count in self._ways:
            if number < count:
                at, which = divmod(number, len(replacements))
                return at, at + width, replacements[which]
            number -= count
        raise IndexError


def _check_direction(direction: str | None) -> None:
    if direction not in (None, "up", "down"):
        raise unknown("direction", direction, ("up", "down"))
