"""The search space of a discrete attack: the inputs that a few edits to the original records can reach.

A point in the space is a row of integers: the record's index, the id of each field's value, and the edits that led
there. So the searches can work on arrays, and Python handles each distinct edit once, however many rows share it.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from adv_policies.perturb.discrete.kinds import Kind
from adv_policies.perturb.discrete.records import Array, Records, Storable, Values
from adv_policies.perturb.driver import Space
from adv_policies.runs.errors import UserError

Constraint = Callable[[Any, Any], Any]
"""A function of a batch of edited inputs and their originals, which returns whether each edited input is allowed."""

NONE = -1
OPTION_BITS = 28
"""An edit is one integer: the id of the value that is edited, then the index of the option in this many bits."""


class EditSpace(Space):
    def __init__(self, records: Records, max_edits: int, constraint: Constraint | None, storable: Storable) -> None:
        self.records, self.max_edits, self._constraint, self._storable = records, max_edits, constraint, storable
        self._names, self._kinds = list(records.kinds), list(records.kinds.values())
        self.fields, self.path = slice(1, 1 + len(self._kinds)), slice(1 + len(self._kinds), None)
        self._limits = np.array([kind.max_edits or max_edits for kind in self._kinds])
        self._values: list[Any] = []
        self._field_of: list[int] = []
        self._numbers: list[dict[Hashable, int]] = [{} for _ in self._kinds]
        self._options: dict[int, Sequence[Any]] = {}
        self._mixers = np.random.default_rng(0).integers(2**63, size=self.fields.stop) | 1
        originals = [[self._number(n, x) for x in records.originals(name)] for n, name in enumerate(self._names)]
        self.origins: Array = np.column_stack(
            [range(len(records)), *originals, np.full((len(records), max_edits), NONE)]
        )

    def distance(self, inputs: Tensor, origins: Tensor) -> Tensor:
        return torch.from_numpy(self._lengths(inputs.numpy()))

    def allows(self, inputs: Tensor, origins: Tensor) -> Tensor:
        points = inputs.numpy()
        allowed = self.permits(self.inputs(points), points)
        now, before = points[:, self.fields], origins.numpy()[:, self.fields]
        for row, field in np.argwhere(now != before).tolist():
            allowed[row] &= self._storable(self._values[now[row, field]], self._values[before[row, field]])
        return torch.from_numpy(allowed & (self._edits_by_field(points) <= self._limits).all(axis=1))

    def inputs(self, points: Array) -> Any:
        values = {}
        for name, numbers in zip(self._names, points[:, self.fields].T, strict=True):
            codes, distinct = pd.factorize(numbers)
            values[name] = Values([self._values[number] for number in distinct.tolist()], codes)
        return self.records.inputs(points[:, 0], values)

    def permits(self, inputs: Any, points: Array) -> Array:
        """Returns whether each of `inputs` has valid derived cells and meets the user's constraint."""
        valid = self.records.are_valid(inputs, points[:, 0], self._storable)
        if self._constraint is None:
            return valid
        verdicts = np.asarray(self._constraint(inputs, self.records.inputs(points[:, 0], {})))
        if verdicts.shape != valid.shape or verdicts.dtype != bool:
            raise UserError("The constraint takes the edited inputs and their originals, and returns a bool for each.")
        return np.asarray(valid & verdicts)

    def option_counts(self, points: Array) -> Array:
        """Returns how many edits are still possible, as an array of shape (points, fields)."""
        codes, distinct = pd.factorize(points[:, self.fields].ravel())
        counts = np.array([len(self._options_of(number)) for number in distinct.tolist()], dtype=int)
        made = self._edits_by_field(points)
        is_open = (made < self._limits) & (made.sum(axis=1, keepdims=True) < self.max_edits)
        return np.asarray(counts[codes].reshape(is_open.shape) * is_open)

    def edited(self, points: Array, fields: Array, options: Array) -> tuple[Array, Array]:
        """Returns each point after one more edit, and whether that edit was allowed and changed something."""
        every, after = np.arange(len(points)), points.copy()
        before = points[every, 1 + fields]
        codes, distinct = pd.factorize(edits := before << OPTION_BITS | options)
        new = self._apply(distinct)[codes]
        after[every, 1 + fields] = new
        after[every, self.path.start + self._lengths(points)] = edits
        return after, (new != NONE) & (new != before)

    def undone(self, points: Array, positions: Array) -> Array:
        """Returns each point without its edit at `positions`, and without its later edits to the same field."""
        after, path = points.copy(), points[:, self.path]
        rows = np.flatnonzero((edits := path[np.arange(len(points)), positions]) != NONE)
        fields = self._fields_of(edits)
        after[rows, 1 + fields[rows]] = edits[rows] >> OPTION_BITS
        is_undone = (self._fields_of(path) == fields[:, None]) & (np.arange(self.max_edits) >= positions[:, None])
        path = np.where(is_undone, NONE, path)
        after[:, self.path] = np.take_along_axis(path, np.argsort(path == NONE, axis=1, kind="stable"), axis=1)
        return after

    def keys(self, points: Array) -> Array:
        """Returns a 64-bit hash of each point, which is equal for the same input whatever edits led to it."""
        scrambled = (points[:, : self.fields.stop] + 1) * self._mixers
        scrambled ^= scrambled >> 29
        return np.asarray(scrambled @ self._mixers)

    def last_edits(self, points: Array) -> Array:
        return np.asarray(points[np.arange(len(points)), self.path.start + self._lengths(points) - 1])

    def field(self, edit: int) -> str:
        return self._names[self._field_of[edit >> OPTION_BITS]]

    def in_words(self, edit: int, gist: bool = False) -> str:
        kind, value, option = self._unpacked(edit)
        words = (kind.gist if gist else kind.describe)(value, option)
        return f"{self.field(edit)}: {words}" if self.field(edit) != "" else words

    def _lengths(self, points: Array) -> Array:
        return np.asarray((points[:, self.path] != NONE).sum(axis=1))

    def _number(self, field: int, value: Hashable) -> int:
        number = self._numbers[field].setdefault(value, len(self._values))
        if number == len(self._values):
            self._values.append(value)
            self._field_of.append(field)
        return number

    def _options_of(self, number: int) -> Sequence[Any]:
        if number not in self._options:
            self._options[number] = self._kinds[self._field_of[number]].options(self._values[number])
        return self._options[number]

    def _unpacked(self, edit: int) -> tuple[Kind, Any, Any]:
        number, option = divmod(edit, 1 << OPTION_BITS)
        return self._kinds[self._field_of[number]], self._values[number], self._options[number][option]

    def _apply(self, edits: Array) -> Array:
        """Returns the id of the value that each edit gives. It groups the edits by value, as this is the inner loop."""
        numbers, options = np.divmod(edits, 1 << OPTION_BITS)
        starts, made = np.flatnonzero(np.diff(numbers, prepend=NONE)), []
        for number, own in zip(numbers[starts].tolist(), np.split(options, starts[1:]), strict=False):
            field, value, choices = self._field_of[number], self._values[number], self._options[number]
            replacements = map(partial(self._kinds[field].apply, value), map(choices.__getitem__, own.tolist()))
            made += [
                NONE if x is None or not self._storable(x, value) else self._number(field, x) for x in replacements
            ]
        return np.array(made, dtype=int)

    def _fields_of(self, edits: Array) -> Array:
        codes, distinct = pd.factorize(edits.ravel() >> OPTION_BITS)
        fields = [NONE if number == NONE else self._field_of[number] for number in distinct.tolist()]
        return np.array(fields, dtype=int)[codes].reshape(edits.shape)

    def _edits_by_field(self, points: Array) -> Array:
        return np.asarray((self._fields_of(points[:, self.path])[..., None] == np.arange(len(self._kinds))).sum(axis=1))
