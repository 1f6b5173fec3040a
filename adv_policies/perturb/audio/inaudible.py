"""The space of perturbations below a sound's masking threshold, and two Adam searches scaled to that threshold."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d, max_pool2d, pad

from adv_policies.perturb.audio.hearing import FULL_SCALE, Ear
from adv_policies.perturb.driver import Reading, Search, Space, State, Task
from adv_policies.perturb.spaces import Ball, unit

BUDGET_FACTOR, MAX_POWER = 1.5, 0.18
"""A bin's amplitude budget relative to its headroom, and a frame's largest power relative to the square of `eps`."""
MAX_SATURATED_POWER, PENALTY_ONSET = 1.0, 0.95
"""The power limit of a perturbation that saturates at `eps`, and the share of headroom at which a penalty starts."""
BIN_TRIMS, TRIMMED_TO, FRAME_TRIMS = 5, 0.8, 10


def pcm16_ball(eps: float) -> Ball:
    return Ball(eps, box=(-1, 1 - 1 / FULL_SCALE), levels=2 * FULL_SCALE - 1)


class Inaudible(Space):
    """The sounds within `eps` of one segment, on the 16-bit grid, whose change is below the threshold in every bin.

    The first and last `guards` samples are fixed, so that no frame contains changes to two neighbouring segments.
    """

    def __init__(self, ear: Ear, origin: Tensor, eps: float, guards: tuple[int, int] = (0, 0)) -> None:
        self._ear, self._ball, self._threshold = ear, pcm16_ball(eps), ear.threshold(origin)
        self._is_free = torch.zeros_like(origin)
        self._is_free[:, guards[0] : origin.shape[1] - guards[1]] = 1
        self._headroom = self._threshold - ear.quantisation_noise
        # What is put in one bin leaks into its neighbours, and some of it cancels.
        budget = BUDGET_FACTOR * (self._headroom * -max_pool2d(-self._headroom, 3, 1, 1)).sqrt()
        self.budget, self._wide_budget = (_capped(budget, power * eps**2) for power in (MAX_POWER, MAX_SATURATED_POWER))

    def distance(self, inputs: Tensor, origins: Tensor) -> Tensor:
        return self._ball.distance(inputs, origins)

    def allows(self, inputs: Tensor, origins: Tensor) -> Tensor:
        return self._ball.allows(inputs, origins) & (self.loudness(inputs - origins) <= 1)

    def loudness(self, change: Tensor) -> Tensor:
        """Returns the amplitude of the change in its worst bin, as a fraction of the threshold."""
        return (self._ear.spectrum(change).abs() / self._threshold).amax(dim=(1, 2))

    def shaped(self, shares: Tensor) -> Tensor:
        """Returns the change that uses a complex share, given as two numbers, of each bin's amplitude budget."""
        return self._is_free * self._ear.sound(self.budget * torch.view_as_complex(shares), self._is_free.shape[1])

    def saturated(self, shares: Tensor) -> Tensor:
        """Returns a louder change than `shaped`, with its peaks compressed under `eps`. It may exceed the threshold."""
        change = self._ear.sound(self._wide_budget * torch.view_as_complex(shares), self._is_free.shape[1])
        return self._is_free * self._ball.eps * (change / self._ball.eps).tanh()

    def excess(self, change: Tensor) -> Tensor:
        """Returns how far each bin is over its limit, as a share of its headroom. A bin under its limit is negative."""
        return self._ear.spectrum(change).abs() / self._headroom - PENALTY_ONSET

    def stored(self, inputs: Tensor, origins: Tensor) -> Tensor:
        """Attenuates the bins that are too loud and the frames that exceed `eps`. Clipping them would be audible."""
        change, hop = inputs - origins, self._ear.hop
        for attempt in range(BIN_TRIMS + FRAME_TRIMS):
            inputs = self._ball.stored(self._ball.project(origins + change, origins), origins)
            if self.loudness(inputs - origins) <= 1:
                return inputs
            spectrum, change = self._ear.spectrum(change), pad(change, (0, -change.shape[1] % hop))
            loudness = (spectrum.abs() / self._headroom).maximum(
                max_pool1d(change.abs(), 2 * hop, hop, hop)[:, None] / self._ball.eps
            )
            # Trimming a bin moves its neighbours, so in the end whole frames are turned down.
            loudness = loudness if attempt < BIN_TRIMS else max_pool1d(loudness.amax(dim=1, keepdim=True), 3, 1, 1)
            kept = torch.where(loudness > 1, TRIMMED_TO / loudness, 1)
            change = self._is_free * self._ear.sound(spectrum * kept, origins.shape[1])
        return origins


def _capped(budget: Tensor, power: float) -> Tensor:
    """Caps each frame's budgets at one level, so that their total power is at most `power`.

    In a loud frame, `eps` is the tighter limit. A model on a log scale is sensitive to faint bins, so those are kept.
    """
    rising, bins = budget.square().sort(dim=1).values, budget.shape[1]
    levels = (power - rising.cumsum(dim=1) + rising) / torch.arange(bins, 0, -1, device=budget.device)[:, None]
    return budget.minimum(levels.amax(dim=1, keepdim=True).sqrt())


@dataclass(frozen=True)
class ShapedAdam(Search[Inaudible]):
    """Runs Adam on each bin's share of its budget. A step on the waveform would not follow the threshold's shape."""

    steps: int = 100
    rate: float = 0.12

    FIRST_NOISE, BETA1, BETA2, DECAY, MAX_SHARE = 0.02, 0.7, 0.95, 0.8, 1

    def start(self, origins: Tensor, rows: Tensor, task: Task[Inaudible]) -> State:
        noise = [torch.randn(*task.space.budget.shape[1:], 2, generator=rng) for rng in task.generators(rows)]
        shares = self.FIRST_NOISE * torch.stack(noise).to(origins)
        x = origins + self._change(shares, task.space)
        return {"x": x, "shares": shares, "mean": 0 * shares, "square": 0 * shares}

    def step(self, number: int, state: State, reading: Reading, task: Task[Inaudible]) -> State:
        with torch.enable_grad():
            change = self._change(shares := state["shares"].detach().requires_grad_(), task.space)
            (gradient,) = torch.autograd.grad(change, shares, reading.gradient(reading.gain), retain_graph=True)
            gradient, extra_state = self._penalised(gradient, change, shares, state, task.space)
        mean = state["mean"].lerp(gradient, max(1 - self.BETA1, 1 / (number + 1)))
        squared = gradient.square().sum(dim=-1, keepdim=True)
        square = state["square"].lerp(squared, max(1 - self.BETA2, 1 / (number + 1)))
        rate = self.rate * (1 - self.DECAY * number / self.steps)
        shares = state["shares"] + rate * mean / (square + self._epsilon(square)).sqrt()
        shares = shares / (shares.norm(dim=-1, keepdim=True) / self.MAX_SHARE).clamp(min=1)
        x = state["origin"] + self._change(shares, task.space)
        return {"x": x, "shares": shares, "mean": mean, "square": square} | extra_state

    def _change(self, shares: Tensor, space: Inaudible) -> Tensor:
        return space.shaped(shares)

    def _penalised(
        self, gradient: Tensor, change: Tensor, shares: Tensor, state: State, space: Inaudible
    ) -> tuple[Tensor, State]:
        """Returns the gradient to follow, and anything more that the next step needs."""
        return gradient, {}

    def _epsilon(self, square: Tensor) -> Tensor | float:
        """Returns Adam's epsilon, which is large so that bins with a far smaller gradient than average stay quiet."""
        return square.mean(dim=(1, 2, 3), keepdim=True) + torch.finfo(square.dtype).tiny


@dataclass(frozen=True)
class PenalisedAdam(ShapedAdam):
    """Searches right up to the threshold and `eps`, where `ShapedAdam` leaves a safety margin.

    An augmented Lagrangian enforces the limits: each bin has a multiplier, which grows while the bin is too loud.
    """

    rate: float = 0.3

    DECAY, MAX_SHARE, PENALTY, MULTIPLIER_RATE, EPSILON = 0.95, 5, 20, 0.1, 0.1

    def _change(self, shares: Tensor, space: Inaudible) -> Tensor:
        return space.saturated(shares)

    def _penalised(
        self, gradient: Tensor, change: Tensor, shares: Tensor, state: State, space: Inaudible
    ) -> tuple[Tensor, State]:
        excess, multipliers = space.excess(change), state.get("multipliers", 0)
        (penalty,) = torch.autograd.grad((excess + multipliers).relu().square().sum(), shares)
        # On a log scale a few nearly silent bins have most of the gradient. Its square root lets the others move too.
        gradient = gradient / gradient.norm(dim=-1, keepdim=True).clamp(min=torch.finfo(gradient.dtype).tiny).sqrt()
        # With a mean square of 1, the gradient weighs the same against the penalty whatever the model.
        gradient = unit(gradient) * math.sqrt(gradient[0].numel()) - self.PENALTY * penalty
        return gradient, {"multipliers": (multipliers + self.MULTIPLIER_RATE * excess.detach()).relu()}

    def _epsilon(self, square: Tensor) -> float:
        return self.EPSILON
