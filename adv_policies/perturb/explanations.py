"""The objective of moving an explanation while the prediction stays."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from adv_policies.perturb.arrays import Array, as_tensor, same_kind
from adv_policies.perturb.classifiers import CLEAR_LEAD
from adv_policies.perturb.driver import Objective, Reading
from adv_policies.perturb.grad_cam import Explained, GradCam
from adv_policies.perturb.spaces import ROUNDING, unit

MOST_COSINE, MOST_OVERLAP, TOP_SHARE = 0.4, 0.3, 0.1
"""A success is below both, as in the Audio-XAI project."""
FAR_ENOUGH = 0.1
"""A cosine past which more noise would buy nothing."""
MARGIN = 0.1
"""In logits. The search is charged for a smaller lead, before the prediction changes."""
BELOW = 0.05
"""How far under 0 the evidence is pushed, as a share of the first map's peak."""
GUIDANCE = 0.3
SOFT_MARGIN, SOFT_GUIDANCE = 1.0, 0.1
"""`MARGIN` and `GUIDANCE` where a softplus stands in for the map's ReLU. That search takes larger steps."""
EVERYWHERE = 0.1
"""What evidence costs while a map is erased, even where the old map had none, as a share of its cost at the peak."""


class Shift(NamedTuple):
    """From one explanation to another, row for row. An empty map explains nothing, and counts as not having moved."""

    cosine: Tensor
    overlap: Tensor
    """The share of the first map's top tenth that is in the second's."""
    held: Tensor

    @classmethod
    def of(cls, before: Explained, after: Explained) -> Shift:
        old, new = (x.evidence.flatten(1).relu() for x in (before, after))
        is_drawn = old.any(dim=1) & new.any(dim=1)
        overlap = (_top(old) & _top(new)).sum(dim=1) / _top(old).sum(dim=1).clamp(min=1)
        held = _lead(after.logits, before.logits.argmax(dim=1)) > _lead(before.logits).clamp(max=2 * CLEAR_LEAD) / 2
        return cls((unit(old) * unit(new)).sum(dim=1).where(is_drawn, 1), overlap.where(is_drawn, 1), held)

    @property
    def success(self) -> Tensor:
        return self.held & (self.cosine < MOST_COSINE) & (self.overlap < MOST_OVERLAP)

    @property
    def is_far_enough(self) -> Tensor:
        return self.success & (self.cosine < FAR_ENOUGH)

    def overall(self, counted: Tensor) -> Shift:
        """Of the rows as parts of one input. All must hold their prediction, and those `counted` are averaged."""
        return Shift(self.cosine[counted].mean()[None], self.overlap[counted].mean()[None], self.held.all()[None])


@dataclass(frozen=True)
class Explanation(Objective):
    cam: GradCam
    clean: Explained
    softness: float = 0
    """If it is above 0, the gain has a softplus for the map's ReLU, this wide against the largest evidence."""
    erases: bool = False
    """Whether the gain is only for less evidence. A map that is regrown from little has fewer, sharper peaks."""
    finishes = False

    @classmethod
    def of(cls, cam: GradCam, x: Array, batch_size: int) -> Explanation:
        rows = as_tensor("x", x).detach()
        parts = (cam(same_kind(part, x)) for part in torch.split(rows, batch_size))
        return cls(cam, Explained.joined(parts, len(rows)))

    @property
    def has_map(self) -> Tensor:
        return (self.clean.evidence > 0).flatten(1).any(dim=1)

    def only(self, rows: Tensor | slice) -> Explanation:
        return replace(self, clean=Explained(*(x[rows] for x in self.clean)))

    def read(self, inputs: Tensor, rows: Tensor) -> Reading:
        gain, shift = self.only(rows).measure(inputs)
        return Reading(inputs, gain, shift.success, enough=shift.is_far_enough)

    def measure(self, inputs: Tensor) -> tuple[Tensor, Shift]:
        """The gain and the shift of each row."""
        clean, classes = self.clean, self.clean.logits.argmax(dim=1)
        shift = Shift.of(clean, found := self.cam(inputs, classes))
        margin = SOFT_MARGIN if self.softness else MARGIN
        shortfall = (_lead(clean.logits).clamp(max=margin) - _lead(found.logits, classes)).relu()
        peak = clean.evidence.flatten(1).amax(dim=1, keepdim=True).where(self.has_map[:, None], 1)
        old, new = clean.evidence.flatten(1).relu() / peak, found.evidence.flatten(1) / peak
        if self.erases:
            gain = -((old + EVERYWHERE) * softplus(new, 1 / BELOW)).sum(dim=1) / old.sum(dim=1).clamp(min=1)
        elif self.softness:
            gain = _surrogate(old, new, self.softness)
        else:
            gain = GUIDANCE * _guide(old, new) - shift.cosine
        return gain * self.has_map - GUIDANCE * shortfall, shift


def _guide(old: Tensor, new: Tensor) -> Tensor:
    """The cosine has no slope at the start, nor where a map is 0, and the overlap has none at all. This has.

    It wants less evidence where the old map was, the old top below other places, and a peak elsewhere.
    """
    remains = (old * (new + BELOW).relu()).sum(dim=1) / old.square().sum(dim=1).clamp(min=1)
    return (new - 2 * old).amax(dim=1).clamp(max=1) - remains - _lingering(old, new)


def _surrogate(old: Tensor, new: Tensor, softness: float) -> Tensor:
    """With a softplus for the ReLU, the cosine also falls as places that are not yet on the map rise towards it."""
    scale = new.detach().abs().amax(dim=1, keepdim=True).clamp(min=ROUNDING)
    cosine = (unit(old) * unit(softplus(new / scale / softness))).sum(dim=1)
    return -cosine - SOFT_GUIDANCE * _lingering(old, new)


def _lingering(old: Tensor, new: Tensor) -> Tensor:
    """How far the old map's top tenth still stands above the best of the other places."""
    rivals = new.masked_fill(top := _top(old), -1).topk(_tenth(new) // 2 + 1).values.mean(dim=1, keepdim=True)
    return ((new - rivals.relu() + BELOW).relu() * top).sum(dim=1) / _tenth(new)


def _tenth(maps: Tensor) -> int:
    return max(round(TOP_SHARE * maps.shape[1]), 1)


def _top(maps: Tensor) -> Tensor:
    return (maps >= maps.topk(_tenth(maps)).values[:, -1:]) & (maps > 0)


def _lead(logits: Tensor, classes: Tensor | None = None) -> Tensor:
    chosen = (logits.argmax(dim=1) if classes is None else classes)[:, None]
    return logits.gather(1, chosen)[:, 0] - logits.scatter(1, chosen, -torch.inf).amax(dim=1)
