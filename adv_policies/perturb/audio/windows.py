"""Moves the explanation of a sound of any length, which the model hears as overlapping windows.

The windows are attacked a stretch at a time, each after all that comes before it is final. So there is nothing to
blend, and the memory is that of one stretch.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from adv_policies.perturb.audio.hearing import Ear
from adv_policies.perturb.audio.inaudible import Inaudible, PenalisedAdam, ShapedAdam
from adv_policies.perturb.driver import Objective, Reading, attack
from adv_policies.perturb.explanations import FAR_ENOUGH, Explanation, Shift
from adv_policies.perturb.grad_cam import Explained, GradCam
from adv_policies.runs.devices import device_of
from adv_policies.runs.progress import Report

WINDOWS_IN_A_STRETCH = 8
CLEAR_COSINE = 0.35
"""The cosine at which a louder search stops."""
FIRST_SOFTNESS, LAST_SOFTNESS = 0.5, 0.02


class _Restart(NamedTuple):
    """A louder search, for a stretch that the searches before it could not move."""

    length: int
    """As a multiple of `steps`."""
    erasing: float = 0
    """The share of its steps that go to erasing the map."""
    needs: float = math.inf
    """It is tried only if an earlier search got the cosine under this."""


RESTARTS = _Restart(1), _Restart(1, erasing=0.4, needs=0.7), _Restart(3, erasing=0.2, needs=0.5)


@dataclass(frozen=True)
class Listener:
    cam: GradCam
    ear: Ear
    width: int
    """Of a window, in samples."""
    micro_batch: int

    @property
    def hop(self) -> int:
        """About half a window, in whole frames of the ear."""
        return max(self.width // 2 // self.ear.hop, 1) * self.ear.hop

    @property
    def device(self) -> torch.device:
        return device_of(self.cam.model)

    def count(self, samples: int) -> int:
        return max(math.ceil((samples - self.width) / self.hop), 0) + 1

    def windows(self, sound: Tensor, first: int, count: int) -> Tensor:
        """Silence fills the last."""
        length = self.width + (count - 1) * self.hop
        piece = sound[first * self.hop : first * self.hop + length].to(self.device)
        return torch.nn.functional.pad(piece, (0, length - len(piece))).unfold(0, self.width, self.hop)

    def batches(self, samples: int, size: int) -> Iterator[slice]:
        count = self.count(samples)
        return (slice(first, min(first + size, count)) for first in range(0, count, size))

    def explain(self, sound: Tensor, classes: Tensor | None = None) -> Explained:
        """Each window."""
        parts = (
            self.cam(self.windows(sound, x.start, x.stop - x.start), None if classes is None else classes[x])
            for x in self.batches(len(sound), self.micro_batch)
        )
        return Explained.joined(parts, self.count(len(sound)))


class _Stretch(NamedTuple):
    windows: slice
    samples: slice
    """Those that no earlier window hears."""
    guards: tuple[int, int]


@dataclass
class _Windowed(Objective):
    """Of one row: the new samples of a stretch, which follow `before`."""

    listener: Listener
    explanation: Explanation
    before: Tensor
    annealing: int = 0
    """Over this many steps, a softplus that stands in for the map's ReLU narrows towards it. With 0 there is none."""
    erasing: float = 0
    """For this many steps, the gain is for erasing the map."""
    steps: int = 0
    """How many gradients it has given."""
    finishes = False

    def read(self, inputs: Tensor, rows: Tensor) -> Reading:
        listener, explanation, shifts = self.listener, self.explanation, []
        if self.annealing:
            softness = FIRST_SOFTNESS * (LAST_SOFTNESS / FIRST_SOFTNESS) ** (self.steps / self.annealing)
            explanation = replace(explanation, softness=softness, erases=self.steps < self.erasing)
        self.steps += inputs.requires_grad
        sound = torch.cat([self.before, inputs.detach()[0]]).requires_grad_(inputs.requires_grad)
        slope = torch.zeros_like(sound)
        for part in listener.batches(len(sound), listener.micro_batch):
            gain, shift = explanation.only(part).measure(listener.windows(sound, part.start, part.stop - part.start))
            # Each micro-batch's gradient is taken at once, so that its graph can go.
            slope += torch.autograd.grad(gain.sum(), sound, materialize_grads=True)[0] if gain.requires_grad else 0
            shifts.append([x.detach() for x in shift])
        shift = Shift(*map(torch.cat, zip(*shifts, strict=True))).overall(self.explanation.has_map)
        # Tries are ranked by what is judged, and the gain gives only the slope.
        rank = shift.success.float() - shift.cosine
        gain = rank + ((inputs - inputs.detach()) * slope[len(self.before) :].nan_to_num(0, 0, 0)).sum(dim=1)
        # A stretch that changes a prediction would spoil the whole file, and one that moves a little still helps it.
        # The louder search stops soon after it succeeds, because every further step costs quality.
        enough = shift.success & (shift.cosine < (CLEAR_COSINE if self.annealing else FAR_ENOUGH))
        return Reading(inputs, gain, shift.held, enough=enough)


def moved(
    listener: Listener, sound: Tensor, clean: Explained, eps: float, steps: int, seed: int, report: Report
) -> tuple[Tensor, int]:
    """`sound` with its explanation as far from `clean` as the searches could get it, and the steps that they took."""
    result, explanation, taken = sound.clone(), Explanation(listener.cam, clean), 0
    for windows, samples, guards in _stretches(listener, len(sound)):
        report(samples.start / len(sound), f"{samples.start / listener.ear.sample_rate:.0f} s in")
        if not (own := explanation.only(windows)).has_map.any():
            continue
        origin, before = (
            x.to(listener.device) for x in (sound[None, samples], result[windows.start * listener.hop : samples.start])
        )
        space, objective = Inaudible(listener.ear, origin, eps, guards), _Windowed(listener, own, before)
        best, spent = _searched(origin, objective, space, steps, seed + windows.start)
        result[samples], taken = best[0].cpu(), taken + spent
    return result, taken


def _searched(origin: Tensor, objective: _Windowed, space: Inaudible, steps: int, seed: int) -> tuple[Tensor, int]:
    """Returns the best try that keeps every prediction, and the steps taken. The quiet search goes first."""
    best, record, taken = origin, -math.inf, 0
    for number, restart in enumerate([None, *RESTARTS]):
        if restart is None:
            own, search = replace(objective), ShapedAdam(steps)
        # A success ranks above 0, and a failure ranks at minus its cosine.
        elif record > 0 or -record > restart.needs:
            break
        else:
            search = PenalisedAdam(restart.length * steps)
            own = replace(objective, annealing=search.steps, erasing=restart.erasing * search.steps)
        found = attack(origin, own, space, search, seed=seed + (number << 32))
        rank, taken = float(own.read(found.adversarial, torch.arange(1)).gain), taken + own.steps
        if found.success and rank > record:
            best, record = found.adversarial, rank
    return best, taken


def loudness(ear: Ear, original: Tensor, adversarial: Tensor) -> float:
    """Of the change's worst bin in the whole sound, as a fraction of the masking threshold."""
    worst, length = 0.0, 1024 * ear.hop
    for start in range(0, len(original), length):
        # With a frame more at each end, which is then left out unless the sound ends there.
        piece = slice(max(start - ear.hop, 0), start + length + ear.hop)
        ratios = ear.spectrum((adversarial[piece] - original[piece])[None]).abs() / ear.threshold(original[None, piece])
        worst = max(worst, float(ratios[..., bool(start) : -1 if piece.stop < len(original) else None].max()))
    return worst


def _stretches(listener: Listener, samples: int) -> Iterator[_Stretch]:
    start, hop, guard = 0, listener.ear.hop, listener.ear.frame
    for windows in listener.batches(samples, WINDOWS_IN_A_STRETCH):
        stop = min((windows.stop - 1) * listener.hop + listener.width, samples)
        # The ear's frames are laid from the start of the file, so a piece must start on one.
        aligned = start // hop * hop
        yield _Stretch(windows, slice(aligned, stop), (start and start - aligned + guard, guard * (stop < samples)))
        start = stop
