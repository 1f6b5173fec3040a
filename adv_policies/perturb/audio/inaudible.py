"""The changes to a sound that it masks, and two searches that move in units of that threshold."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d, max_pool2d, pad

from adv_policies.perturb.audio.hearing import FULL_SCALE, Ear
from adv_policies.perturb.driver import Reading, Search, Space, State, Task
from adv_policies.perturb.spaces import Ball, unit

FILL, POWER = 1.5, 0.18
"""A bin's room against its headroom, and the most power in a frame against the square of `eps`."""
WIDE_POWER, KNEE = 1.0, 0.95
"""`POWER` for a change that is saturated at `eps`, and the share of a bin's headroom past which it is penalised."""
TRIMS, TRIMMED_TO, LAST_RESORTS = 5, 0.8, 10


def sixteen_bits(eps: float) -> Ball:
    return Ball(eps, box=(-1, 1 - 1 / FULL_SCALE), levels=2 * FULL_SCALE - 1)


class Inaudible(Space):
    """Around one piece of sound: within `eps`, on the 16-bit grid, and under the threshold in every bin of every frame.

    Its first and last `guards` samples stay, so that no frame hears a change to it and one to the next piece together.
    """

    def __init__(self, ear: Ear, origin: Tensor, eps: float, guards: tuple[int, int] = (0, 0)) -> None:
        self._ear, self._ball, self._threshold = ear, sixteen_bits(eps), ear.threshold(origin)
        self._is_free = torch.zeros_like(origin)
        self._is_free[:, guards[0] : origin.shape[1] - guards[1]] = 1
        self._headroom = self._threshold - ear.hiss
        # What is put in one bin leaks into its neighbours, and some of it cancels.
        room = FILL * (self._headroom * -max_pool2d(-self._headroom, 3, 1, 1)).sqrt()
        self.room, self._wide_room = (_levelled(room, power * eps**2) for power in (POWER, WIDE_POWER))

    def distance(self, inputs: Tensor, origins: Tensor) -> Tensor:
        return self._ball.distance(inputs, origins)

    def allows(self, inputs: Tensor, origins: Tensor) -> Tensor:
        return self._ball.allows(inputs, origins) & (self.loudness(inputs - origins) <= 1)

    def loudness(self, change: Tensor) -> Tensor:
        """Of its worst bin, as a fraction of the threshold."""
        return (self._ear.spectrum(change).abs() / self._threshold).amax(dim=(1, 2))

    def shaped(self, shares: Tensor) -> Tensor:
        """The change that fills each bin's `room` by a complex share, which is given as two numbers."""
        return self._is_free * self._ear.sound(self.room * torch.view_as_complex(shares), self._is_free.shape[1])

    def saturated(self, shares: Tensor) -> Tensor:
        """Like `shaped`, but louder, with its peaks squeezed under `eps`. It may have an `excess`."""
        change = self._ear.sound(self._wide_room * torch.view_as_complex(shares), self._is_free.shape[1])
        return self._is_free * self._ball.eps * (change / self._ball.eps).tanh()

    def excess(self, change: Tensor) -> Tensor:
        """How far each bin is over its limit, as a share of its headroom. It is negative in a bin that is under."""
        return self._ear.spectrum(change).abs() / self._headroom - KNEE

    def stored(self, inputs: Tensor, origins: Tensor) -> Tensor:
        """Turns down the bins that are too loud, and the frames that pass `eps`. To clip those would be heard."""
        change, hop = inputs - origins, self._ear.hop
        for attempt in range(TRIMS + LAST_RESORTS):
            inputs = self._ball.stored(self._ball.project(origins + change, origins), origins)
            if self.loudness(inputs - origins) <= 1:
                return inputs
            spectrum, change = self._ear.spectrum(change), pad(change, (0, -change.shape[1] % hop))
            loudness = (spectrum.abs() / self._headroom).maximum(
                max_pool1d(change.abs(), 2 * hop, hop, hop)[:, None] / self._ball.eps
            )
            # Trimming a bin moves its neighbours, so in the end whole frames are turned down.
            loudness = loudness if attempt < TRIMS else max_pool1d(loudness.amax(dim=1, keepdim=True), 3, 1, 1)
            kept = torch.where(loudness > 1, TRIMMED_TO / loudness, 1)
            change = self._is_free * self._ear.sound(spectrum * kept, origins.shape[1])
        return origins


def _levelled(room: Tensor, power: float) -> Tensor:
    """Cut to one level in each frame, so that its bins add up to `power` at most.

    In a loud frame it is `eps` that binds. A model on a log scale feels the faint bins, so they keep their room.
    """
    rising, bins = room.square().sort(dim=1).values, room.shape[1]
    levels = (power - rising.cumsum(dim=1) + rising) / torch.arange(bins, 0, -1, device=room.device)[:, None]
    return room.minimum(levels.amax(dim=1, keepdim=True).sqrt())


@dataclass(frozen=True)
class ShapedAdam(Search[Inaudible]):
    """Adam on each bin's share of its room. On the samples, a step would be too loud here and too faint there."""

    steps: int = 100
    rate: float = 0.12

    FIRST_NOISE, MOMENTUM, MEMORY, DECAY, LARGEST_SHARE = 0.02, 0.7, 0.95, 0.8, 1

    def start(self, origins: Tensor, rows: Tensor, task: Task[Inaudible]) -> State:
        noise = [torch.randn(*task.space.room.shape[1:], 2, generator=own) for own in task.generators(rows)]
        shares = self.FIRST_NOISE * torch.stack(noise).to(origins)
        x = origins + self._change(shares, task.space)
        return {"x": x, "shares": shares, "mean": 0 * shares, "square": 0 * shares}

    def step(self, number: int, state: State, reading: Reading, task: Task[Inaudible]) -> State:
        with torch.enable_grad():
            change = self._change(shares := state["shares"].detach().requires_grad_(), task.space)
            (slope,) = torch.autograd.grad(change, shares, reading.gradient(reading.gain), retain_graph=True)
            slope, own = self._penalised(slope, change, shares, state, task.space)
        mean = state["mean"].lerp(slope, max(1 - self.MOMENTUM, 1 / (number + 1)))
        square = state["square"].lerp(slope.square().sum(dim=-1, keepdim=True), max(1 - self.MEMORY, 1 / (number + 1)))
        rate = self.rate * (1 - self.DECAY * number / self.steps)
        shares = state["shares"] + rate * mean / (square + self._floor(square)).sqrt()
        shares = shares / (shares.norm(dim=-1, keepdim=True) / self.LARGEST_SHARE).clamp(min=1)
        x = state["origin"] + self._change(shares, task.space)
        return {"x": x, "shares": shares, "mean": mean, "square": square} | own

    def _change(self, shares: Tensor, space: Inaudible) -> Tensor:
        return space.shaped(shares)

    def _penalised(
        self, slope: Tensor, change: Tensor, shares: Tensor, state: State, space: Inaudible
    ) -> tuple[Tensor, State]:
        """Returns the slope to follow, and anything more that the next step needs."""
        return slope, {}

    def _floor(self, square: Tensor) -> Tensor | float:
        """A bin that matters far less than the average one is left quiet."""
        return square.mean(dim=(1, 2, 3), keepdim=True) + torch.finfo(square.dtype).tiny


@dataclass(frozen=True)
class PenalisedAdam(ShapedAdam):
    """Goes right up to the threshold and `eps`, of which `ShapedAdam` keeps clear.

    An augmented Lagrangian holds it there: each bin has a multiplier, which grows while the bin is too loud.
    """

    rate: float = 0.3

    DECAY, LARGEST_SHARE, PENALTY, MULTIPLIER_RATE, FLOOR = 0.95, 5, 20, 0.1, 0.1

    def _change(self, shares: Tensor, space: Inaudible) -> Tensor:
        return space.saturated(shares)

    def _penalised(
        self, slope: Tensor, change: Tensor, shares: Tensor, state: State, space: Inaudible
    ) -> tuple[Tensor, State]:
        excess, multipliers = space.excess(change), state.get("multipliers", 0)
        (penalty,) = torch.autograd.grad((excess + multipliers).relu().square().sum(), shares)
        # On a log scale a few nearly silent bins have most of the slope. Its square root lets the others move too.
        slope = slope / slope.norm(dim=-1, keepdim=True).clamp(min=torch.finfo(slope.dtype).tiny).sqrt()
        # With a mean square of 1, the slope weighs the same against the penalty whatever the model.
        slope = unit(slope) * math.sqrt(slope[0].numel()) - self.PENALTY * penalty
        return slope, {"multipliers": (multipliers + self.MULTIPLIER_RATE * excess.detach()).relu()}

    def _floor(self, square: Tensor) -> float:
        return self.FLOOR
