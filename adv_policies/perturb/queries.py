"""The Square attack, a black-box random search that needs the model's scores but no gradient."""

import math
from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from adv_policies.perturb.driver import Reading, Search, State, Task
from adv_policies.perturb.spaces import Ball, length, per_row, unit

Window = tuple[slice, slice, slice, slice]

HALVINGS = (0.001, 0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8)
"""The window's area halves at these fractions of the queries."""


@dataclass(frozen=True)
class Square(Search[Ball]):
    """Redraws one random window at a time, and keeps what helps (Andriushchenko et al., 2020).

    In L2, the window also takes the change from a second one. Its values are flat, where the paper's are peaked.
    """

    steps: int = 5000
    first_area: float = 0.8
    gives_up: bool = False
    """Whether to drop a row whose gain rises far too slowly to reach 0 in the remaining queries."""
    needs_gradient = False
    start_is_a_try = True

    FIRST_REVIEW, EXTRAPOLATION = 250, 3

    def start(self, origins: Tensor, rows: Tensor, task: Task[Ball]) -> State:
        _, channels, height, width = _as_images(origins).shape
        bits = [torch.randint(2, (channels, 1, width), generator=generator) for generator in task.generators(rows)]
        signs = torch.stack(bits) * 2 - 1
        stripes = signs.to(origins).expand(-1, -1, height, -1).reshape(origins.shape)
        x = task.space.project(origins + task.space.eps * task.space.steepest(stripes), origins)
        return {"x": x, "best x": x, "best gain": origins.new_full((len(x),), -math.inf)}

    def step(self, number: int, state: State, reading: Reading, task: Task[Ball]) -> State:
        origins, random = state["origin"], np.random.default_rng([task.seed, number])  # The same for every batch.
        # A tie is kept, so that the search can cross the flat parts of a model such as a forest.
        best = state["x"].where(per_row(reading.gain >= state["best gain"], origins), state["best x"])
        change = _as_images(best - origins)
        area = self.first_area / 2 ** bisect_left(HALVINGS, number / self.steps)
        window = _window(change, area, random)
        signs = change.new_tensor(random.choice([-1, 1], (change.shape[1], 1, 1)))
        if task.space.norm == "linf":
            # Where the window has these signs already, the query would be wasted.
            has_signs = (change[window] * signs >= 0).flatten(1).all(dim=1)
            change[window] = task.space.eps * signs * per_row(1 - 2 * has_signs.to(change), change)
        else:
            redrawn = unit(unit(change[window]) + unit(signs.expand_as(change[window])) * 1.01)
            change[window] = change[_window(change, area, random)] = 0
            change[window] = redrawn * per_row((task.space.eps**2 - length(change) ** 2).clamp(min=0).sqrt(), change)
        x = task.space.project(origins + change.reshape(origins.shape), origins)
        gain = reading.gain.fmax(state["best gain"])
        return {"x": x, "best x": best, "best gain": gain} | self._review(number, gain, state)

    def _review(self, number: int, gain: Tensor, state: State) -> State:
        """Marks hopeless rows each time the query count doubles. A row whose gain has not risen at all continues."""
        if not (self.gives_up and (number / self.FIRST_REVIEW) in (1, 2, 4, 8, 16, 32, 64)):
            return {}
        rise = gain - state.get("reviewed gain", gain)
        return {"reviewed gain": gain, "hopeless": (rise > 0) & (gain + self.EXTRAPOLATION * rise < 0)}


def _as_images(inputs: Tensor) -> Tensor:
    """Reshapes the inputs to (rows, channels, height, width). A flat input becomes one line of pixels."""
    return inputs.reshape(len(inputs), -1, *(inputs.shape[-2:] if inputs.ndim > 2 else (1, inputs.shape[1])))


def _window(pictures: Tensor, area: float, random: np.random.Generator) -> Window:
    sizes = pictures.shape[2:]
    sides = [max(round(size * area ** (1 if 1 in sizes else 0.5)), 1) for size in sizes]
    top, left = (int(random.integers(size - side + 1)) for size, side in zip(sizes, sides, strict=True))
    return slice(None), slice(None), slice(top, top + sides[0]), slice(left, left + sides[1])
