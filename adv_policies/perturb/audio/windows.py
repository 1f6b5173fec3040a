"""Attacks the Grad-CAM map of a sound of any length, which the model classifies in overlapping windows.

The windows are attacked in consecutive segments, and each segment is final before the next starts. Nothing needs
blending, and memory holds only one segment.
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
from adv_policies.perturb.explanations import STOP_COSINE, Explanation, Shift
from adv_policies.perturb.grad_cam import Explained, GradCam
from adv_policies.runs.devices import device_of
from adv_policies.runs.progress import Report

WINDOWS_PER_SEGMENT = 8
RESTART_STOP_COSINE = 0.35
"""The cosine similarity at which a restart, which is louder than the first search, stops."""
FIRST_SOFTNESS, LAST_SOFTNESS = 0.5, 0.02


class _Restart(NamedTuple):
    """A louder search, for a segment whose map the earlier searches could not change."""

    length: int
    """The number of steps, as a multiple of `steps`."""
    erasing: float = 0
    """The share of its steps that go to erasing the map."""
    max_cosine: float = math.inf
    """The restart runs only if an earlier search brought the cosine similarity below this."""


RESTARTS = _Restart(1), _Restart(1, erasing=0.4, max_cosine=0.7), _Restart(3, erasing=0.2, max_cosine=0.5)


@dataclass(frozen=True)
class Listener:
    """Splits a sound into overlapping windows, and computes the model's Grad-CAM map for each window."""

    cam: GradCam
    ear: Ear
    width: int
    """The length of a window, in samples."""
    micro_batch: int

    @property
    def hop(self) -> int:
        """Returns the distance between windows: about half a window, in whole hops of the masking model's STFT."""
        return max(self.width // 2 // self.ear.hop, 1) * self.ear.hop

    @property
    def device(self) -> torch.device:
        return device_of(self.cam.model)

    def count(self, samples: int) -> int:
        return max(math.ceil((samples - self.width) / self.hop), 0) + 1

    def windows(self, sound: Tensor, first: int, count: int) -> Tensor:
        """Returns `count` windows, starting with window `first`. The last window is padded with silence."""
        length = self.width + (count - 1) * self.hop
        piece = sound[first * self.hop : first * self.hop + length].to(self.device)
        return torch.nn.functional.pad(piece, (0, length - len(piece))).unfold(0, self.width, self.hop)

    def batches(self, samples: int, size: int) -> Iterator[slice]:
        count = self.count(samples)
        return (slice(first, min(first + size, count)) for first in range(0, count, size))

    def explain(self, sound: Tensor, classes: Tensor | None = None) -> Explained:
        """Returns the logits and the Grad-CAM evidence of each window."""
        parts = (
            self.cam(self.windows(sound, x.start, x.stop - x.start), None if classes is None else classes[x])
            for x in self.batches(len(sound), self.micro_batch)
        )
        return Explained.joined(parts, self.count(len(sound)))


class _Segment(NamedTuple):
    windows: slice
    samples: slice
    """The samples that no earlier window contains."""
    guards: tuple[int, int]


@dataclass
class _SegmentObjective(Objective):
    """The explanation objective for one segment. Its single row holds the new samples, which follow `before`."""

    listener: Listener
    explanation: Explanation
    before: Tensor
    annealing: int = 0
    """The number of steps over which a softplus narrows towards the map's ReLU. With 0, the ReLU is used."""
    erasing: float = 0
    """The number of initial steps in which the gain rewards erasing the map."""
    steps: int = 0
    """The number of gradients computed so far."""
    finishes = False

    def read(self, inputs: Tensor, rows: Tensor) -> Reading:
        listener, explanation, shifts = self.listener, self.explanation, []
        if self.annealing:
            softness = FIRST_SOFTNESS * (LAST_SOFTNESS / FIRST_SOFTNESS) ** (self.steps / self.annealing)
            explanation = replace(explanation, softness=softness, erases=self.steps < self.erasing)
        self.steps += inputs.requires_grad
        sound = torch.cat([self.before, inputs.detach()[0]]).requires_grad_(inputs.requires_grad)
        gradient = torch.zeros_like(sound)
        for part in listener.batches(len(sound), listener.micro_batch):
            gain, shift = explanation.only(part).measure(listener.windows(sound, part.start, part.stop - part.start))
            # Each micro-batch's gradient is taken at once, so that its graph can be freed.
            gradient += torch.autograd.grad(gain.sum(), sound, materialize_grads=True)[0] if gain.requires_grad else 0
            shifts.append([x.detach() for x in shift])
        shift = Shift(*map(torch.cat, zip(*shifts, strict=True))).overall(self.explanation.has_map)
        # The value ranks candidates by the final measure, and the explanation's gain supplies only the gradient.
        rank = shift.success.float() - shift.cosine
        gain = rank + ((inputs - inputs.detach()) * gradient[len(self.before) :].nan_to_num(0, 0, 0)).sum(dim=1)
        # A segment that changes a prediction would spoil the whole file, and one that moves a little still helps it.
        # The louder search stops soon after it succeeds, because every further step costs quality.
        enough = shift.success & (shift.cosine < (RESTART_STOP_COSINE if self.annealing else STOP_COSINE))
        return Reading(inputs, gain, shift.held, enough=enough)


def moved(
    listener: Listener, sound: Tensor, clean: Explained, eps: float, steps: int, seed: int, report: Report
) -> tuple[Tensor, int]:
    """Returns `sound` perturbed to move its explanation far from `clean`, and the number of steps taken."""
    result, explanation, taken = sound.clone(), Explanation(listener.cam, clean), 0
    for windows, samples, guards in _segments(listener, len(sound)):
        report(samples.start / len(sound), f"{samples.start / listener.ear.sample_rate:.0f} s in")
        if not (segment := explanation.only(windows)).has_map.any():
            continue
        origin, before = (
            x.to(listener.device) for x in (sound[None, samples], result[windows.start * listener.hop : samples.start])
        )
        space, objective = Inaudible(listener.ear, origin, eps, guards), _SegmentObjective(listener, segment, before)
        best, spent = _search(origin, objective, space, steps, seed + windows.start)
        result[samples], taken = best[0].cpu(), taken + spent
    return result, taken


def _search(
    origin: Tensor, objective: _SegmentObjective, space: Inaudible, steps: int, seed: int
) -> tuple[Tensor, int]:
    """Returns the best candidate that keeps every prediction, and the steps taken. The quiet search runs first."""
    best, best_rank, taken = origin, -math.inf, 0
    for number, restart in enumerate([None, *RESTARTS]):
        if restart is None:
            attempt, search = replace(objective), ShapedAdam(steps)
        # A success ranks above 0, and a failure ranks at minus its cosine.
        elif best_rank > 0 or -best_rank > restart.max_cosine:
            break
        else:
            search = PenalisedAdam(restart.length * steps)
            attempt = replace(objective, annealing=search.steps, erasing=restart.erasing * search.steps)
        found = attack(origin, attempt, space, search, seed=seed + (number << 32))
        rank, taken = float(attempt.read(found.adversarial, torch.arange(1)).gain), taken + attempt.steps
        if found.success and rank > best_rank:
            best, best_rank = found.adversarial, rank
    return best, taken


def loudness(ear: Ear, original: Tensor, adversarial: Tensor) -> float:
    """Returns the perturbation's amplitude in its worst bin, as a fraction of the masking threshold."""
    worst, length = 0.0, 1024 * ear.hop
    for start in range(0, len(original), length):
        # Each piece has an extra frame at both ends, which is left out unless the sound ends there.
        piece = slice(max(start - ear.hop, 0), start + length + ear.hop)
        ratios = ear.spectrum((adversarial[piece] - original[piece])[None]).abs() / ear.threshold(original[None, piece])
        worst = max(worst, float(ratios[..., bool(start) : -1 if piece.stop < len(original) else None].max()))
    return worst


def _segments(listener: Listener, samples: int) -> Iterator[_Segment]:
    start, hop, guard = 0, listener.ear.hop, listener.ear.frame
    for windows in listener.batches(samples, WINDOWS_PER_SEGMENT):
        stop = min((windows.stop - 1) * listener.hop + listener.width, samples)
        # STFT frames are counted from the start of the file, so a segment must start on a frame.
        aligned = start // hop * hop
        yield _Segment(windows, slice(aligned, stop), (start and start - aligned + guard, guard * (stop < samples)))
        start = stop
