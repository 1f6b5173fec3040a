"""The changes to a sound that it masks, and a search that moves in units of that threshold."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d, max_pool2d, pad

from adv_policies.perturb.audio.hearing import FULL_SCALE, Ear
from adv_policies.perturb.driver import Reading, Search, Space, State, Task
from adv_policies.perturb.spaces import Ball

FILL, POWER = 1.5, 0.18
"""A bin's room against its headroom, and the most power in a frame against the square of `eps`."""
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
        self.room = _levelled(room, POWER * eps**2)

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

    FIRST_NOISE, MOMENTUM, MEMORY, DECAY = 0.02, 0.7, 0.95, 0.8

    def start(self, origins: Tensor, rows: Tensor, task: Task[Inaudible]) -> State:
        noise = [torch.randn(*task.space.room.shape[1:], 2, generator=own) for own in task.generators(rows)]
        shares = self.FIRST_NOISE * torch.stack(noise).to(origins)
        return {"x": origins + task.space.shaped(shares), "shares": shares, "mean": 0 * shares, "square": 0 * shares}

    def step(self, number: int, state: State, reading: Reading, task: Task[Inaudible]) -> State:
        with torch.enable_grad():
            change = task.space.shaped(shares := state["shares"].detach().requires_grad_())
        (slope,) = torch.autograd.grad(change, shares, reading.gradient(reading.gain))
        mean = state["mean"].lerp(slope, max(1 - self.MOMENTUM, 1 / (number + 1)))
        square = state["square"].lerp(slope.square().sum(dim=-1, keepdim=True), max(1 - self.MEMORY, 1 / (number + 1)))
        # A bin that matters far less than the average one is left quiet.
        floor = square.mean(dim=(1, 2, 3), keepdim=True) + torch.finfo(slope.dtype).tiny
        shares = shares + self.rate * (1 - self.DECAY * number / self.steps) * mean / (square + floor).sqrt()
        shares = shares / shares.norm(dim=-1, keepdim=True).clamp(min=1)
        return {"x": state["origin"] + task.space.shaped(shares), "shares": shares, "mean": mean, "square": square}
