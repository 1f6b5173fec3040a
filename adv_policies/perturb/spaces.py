"""The L∞ or L2 ball of allowed inputs, with an optional range and grid of values, and helpers for per-row norms."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from adv_policies.perturb.driver import Space
from adv_policies.runs.errors import UserError

Norm = Literal["linf", "l2"]

ROUNDING = 1e-6
BISECTIONS = 10


def per_row(values: Tensor, like: Tensor) -> Tensor:
    """Reshapes one value per row to broadcast over `like`."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


def length(vectors: Tensor, order: float = 2) -> Tensor:
    return torch.linalg.vector_norm(vectors.reshape(len(vectors), math.prod(vectors.shape[1:])), order, dim=1)  # type: ignore[no-any-return]


def unit(vectors: Tensor) -> Tensor:
    """Scales each non-zero row to L2 norm 1. Dividing by the largest entry first keeps tiny rows from underflow."""
    scaled = vectors / per_row(length(vectors, math.inf), vectors).clamp(min=torch.finfo(vectors.dtype).tiny)
    return scaled / per_row(length(scaled), scaled).clamp(min=ROUNDING)


@dataclass(frozen=True)
class Ball(Space):
    """The inputs within `eps` of the original and inside `box`. `levels` restricts them to a grid of so many steps."""

    eps: float = math.inf
    norm: Norm = "linf"
    box: tuple[float, float] | None = (0, 1)
    levels: int | None = None

    def __post_init__(self) -> None:
        if self.norm not in ("linf", "l2"):
            raise UserError(f"norm cannot be {self.norm!r}. It is 'linf' or 'l2'.")
        if not self.eps >= 0:
            raise UserError(f"eps cannot be {self.eps}. It is a distance.")
        if self.levels is not None and (self.levels < 1 or self.box is None):
            raise UserError("levels counts the steps across a box, such as 255 for 8-bit images.")
        if self.levels and 0 < self.eps < self._level * (1 - ROUNDING):
            raise UserError(f"eps is {self.eps:g}, which is less than one level of the grid ({self._level:.3g}).")

    def check(self, origins: Tensor) -> None:
        if not origins.is_floating_point() or origins.ndim < 2:
            raise UserError(f"x must be floats, with a row for each input, not {origins.dtype} {tuple(origins.shape)}.")
        if not origins.isfinite().all():
            raise UserError("x has entries that are not finite.")
        if not torch.equal(self._clipped(origins), origins):
            raise UserError(
                f"x runs from {origins.min():.3g} to {origins.max():.3g}, outside the box {self.box}. Put any "
                "normalisation inside the model, so that eps is in the input's own units, or give another box."
            )
        if self.levels and not torch.allclose(self._rounded(origins), origins, rtol=0, atol=self._level / 100):
            raise UserError(f"x is not on the grid of {self.levels} levels. Round it, or leave levels out.")

    def distance(self, inputs: Tensor, origins: Tensor) -> Tensor:
        return length(inputs - origins, math.inf if self.norm == "linf" else 2)

    def allows(self, inputs: Tensor, origins: Tensor) -> Tensor:
        slack = ROUNDING * (self.eps + length(origins, math.inf))
        is_kept = (self._rounded(self._clipped(inputs)) == inputs).flatten(1).all(dim=1)
        return is_kept & (self.distance(inputs, origins) <= self.eps + slack)

    def steepest(self, gradient: Tensor) -> Tensor:
        """Returns the direction of steepest ascent, with length 1 in this ball's norm."""
        return gradient.sign() if self.norm == "linf" else unit(gradient)

    def project(self, inputs: Tensor, origins: Tensor) -> Tensor:
        if self.norm == "linf":
            whole_levels = self.levels and math.isfinite(self.eps)
            radius = math.floor(self.eps / self._level + 1e-3) * self._level if whole_levels else self.eps
            return self._clipped(inputs.clamp(origins - radius, origins + radius))
        change = inputs - origins
        shrink = (self.eps / length(change)).nan_to_num(1).clamp(max=1)
        return self._clipped(origins + change * per_row(shrink, change))

    def stored(self, inputs: Tensor, origins: Tensor) -> Tensor:
        """Rounds projected inputs to the grid, and keeps them inside the ball."""
        kept = self._rounded(inputs)
        if self.levels and self.norm == "l2" and (outside := self.distance(kept, origins) > self.eps).any():
            kept[outside] = self._rounded_inwards(inputs[outside], origins[outside])
        return kept

    def random(self, origins: Tensor, generators: Sequence[torch.Generator]) -> Tensor:
        draw = torch.rand if self.norm == "linf" else torch.randn
        noise = torch.stack([draw(origins.shape[1:], generator=generator) for generator in generators]).to(origins)
        return self.project(origins + self.eps * (2 * noise - 1 if self.norm == "linf" else unit(noise)), origins)

    @property
    def _level(self) -> float:
        assert self.box is not None
        return (self.box[1] - self.box[0]) / (self.levels or 1)

    def _clipped(self, inputs: Tensor) -> Tensor:
        return inputs.clamp(*self.box) if self.box else inputs

    def _rounded(self, inputs: Tensor) -> Tensor:
        if not (self.levels and self.box):
            return inputs
        low, high = self.box
        # This divides as a reader of the file does. Multiplying by one level would differ in the last bit.
        return ((inputs - low) / self._level).round() / self.levels * (high - low) + low

    def _rounded_inwards(self, inputs: Tensor, origins: Tensor) -> Tensor:
        """Shrinks each perturbation, by bisection, to the largest fraction that is inside the ball once rounded."""
        fraction = torch.zeros_like(per_row(length(inputs), inputs))
        for halving in range(1, BISECTIONS + 1):
            trial = fraction + 0.5**halving
            fits = self.distance(self._rounded(origins.lerp(inputs, trial)), origins) <= self.eps
            fraction = trial.where(per_row(fits, trial), fraction)
        return self._rounded(origins.lerp(inputs, fraction))
