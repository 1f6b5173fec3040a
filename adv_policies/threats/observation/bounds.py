"""Defines which entries of an observation an attack may change, and by how much."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, cast

import numpy as np
import torch
from gymnasium import spaces

from adv_policies.games.protocol import Array
from adv_policies.games.spaces import Space, entry_kinds
from adv_policies.perturb.spaces import ROUNDING, Ball
from adv_policies.policies.gradients import inputs_of
from adv_policies.policies.policy import Policy
from adv_policies.runs.errors import UserError

Units = Literal["raw", "normalised"]

UNIT_BALL = Ball(1, box=None)
"""The L∞ ball of perturbations (deltas). Each entry is from -1 to 1, as a fraction of that entry's radius."""


@dataclass(frozen=True)
class PerturbationBounds:
    eps: float | tuple[float, ...]
    """One value for all the entries of the observation, or a value for each."""
    units: Units
    entries: Array
    radii: Array
    """The largest change of each of `entries`, in the game's own units."""
    observation_space: Space

    @classmethod
    def of(
        cls, victim: Policy, eps: float | tuple[float, ...], units: Units | None, entries: Array | None
    ) -> PerturbationBounds:
        """Returns the bounds. By default they cover each Box entry that the victim reads, in its network's units."""
        space, inputs = victim.observation_space, inputs_of(victim)
        is_in_a_box, is_integer = entry_kinds(space)
        if entries is not None and not is_in_a_box[entries].all():
            raise UserError(f"Entry {entries[~is_in_a_box[entries]][0]} is not part of a Box, so it cannot move.")
        normalises = inputs is not None and bool((inputs.std != 1).any())
        if units == "normalised" and not normalises:
            raise UserError(f"{victim.origin.name} has no normalisation that is known. Give eps with units=raw.")
        units = units or ("normalised" if normalises else "raw")
        radii = np.where(is_in_a_box, eps, 0)
        if inputs and units == "normalised":
            radii = radii * np.bincount(inputs.columns, inputs.std, len(radii))  # An unread entry gets 0.
        radii = np.where(is_integer, np.floor(radii * (1 + ROUNDING)), radii)
        movable = np.flatnonzero(radii) if entries is None else entries[radii[entries] > 0]
        if not len(movable):
            raise UserError(
                f"eps={np.max(eps):g} in {units} units can move no entry that the victim reads. A whole number needs "
                "at least 1 in raw units, and only entries of a Box can move."
            )
        return cls(eps, units, movable, radii[movable], space)

    def perturbed(self, observations: Array, deltas: Array) -> Array:
        """Returns what the victim is shown. Entries stay within the game's bounds, and integers stay integers."""
        allowed = UNIT_BALL.project(tried := torch.from_numpy(deltas), torch.zeros_like(tried)).numpy()
        (low, high, is_integer), seen = self._entry_limits, observations.copy()
        truth, change = observations[:, self.entries], allowed * self.radii
        changed = truth + np.where(is_integer, change.round(), change)
        # A game may break its own bounds, and clipping to them would then move an entry too far.
        seen[:, self.entries] = changed.clip(np.minimum(low, truth), np.maximum(high, truth))
        return seen

    @property
    def ranges(self) -> tuple[str, ...]:
        """The entries as a user would write them, such as "4:8"."""
        runs = np.split(self.entries, np.flatnonzero(np.diff(self.entries) != 1) + 1)
        return tuple(f"{run[0]}:{run[-1] + 1}" for run in runs)

    @property
    def strength(self) -> str:
        """Returns `eps` in words, such as "0.1" or "0.1 to 0.5"."""
        values = np.array(self.eps)[self.entries] if isinstance(self.eps, tuple) else np.array([self.eps])
        return " to ".join(dict.fromkeys(f"{end:g}" for end in (values.min(), values.max())))

    def record(self) -> dict[str, Any]:
        return {"eps": self.eps, "units": self.units, "entries": self.ranges}

    def __str__(self) -> str:
        return f"{len(self.entries):,} entries by up to {self.strength} in {self.units} units"

    @cached_property
    def _entry_limits(self) -> tuple[Array, Array, Array]:
        flat = cast(spaces.Box, spaces.flatten_space(self.observation_space))
        return flat.low[self.entries], flat.high[self.entries], entry_kinds(self.observation_space)[1][self.entries]
