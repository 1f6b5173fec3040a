"""The objective of changing a classifier's Grad-CAM map while its prediction stays the same."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from adv_policies.perturb.adapters import CLEAR_LEAD
from adv_policies.perturb.arrays import Array, as_tensor, same_kind
from adv_policies.perturb.driver import Objective, Reading
from adv_policies.perturb.grad_cam import Explained, GradCam
from adv_policies.perturb.spaces import ROUNDING, unit

MAX_COSINE, MAX_OVERLAP, TOP_SHARE = 0.4, 0.3, 0.1
"""A success has a cosine similarity and an overlap below these limits, as in the Audio-XAI project."""
STOP_COSINE = 0.1
"""The search stops below this cosine similarity, because more noise would gain nothing."""
MARGIN = 0.1
"""The search is penalised when the logit margin falls below this, so that it turns before the prediction changes."""
UNDERSHOOT = 0.05
"""How far below 0 the evidence is pushed, as a share of the original map's peak."""
GUIDANCE = 0.3
SOFT_MARGIN, SOFT_GUIDANCE = 1.0, 0.1
"""These replace `MARGIN` and `GUIDANCE` when a softplus replaces the map's ReLU, as that search takes larger steps."""
BASE_COST = 0.1
"""While a map is erased, evidence costs this much everywhere, as a share of its cost at the original peak."""


class Shift(NamedTuple):
    """The change between two explanations, for each row. An empty map explains nothing, and counts as unchanged."""

    cosine: Tensor
    overlap: Tensor
    """The share of the first map's top tenth that is in the second's."""
    held: Tensor
    """Whether the prediction stayed the same."""

    @classmethod
    def of(cls, before: Explained, after: Explained) -> Shift:
        old, new = (x.evidence.flatten(1).relu() for x in (before, after))
        is_drawn = old.any(dim=1) & new.any(dim=1)
        overlap = (_top_mask(old) & _top_mask(new)).sum(dim=1) / _top_mask(old).sum(dim=1).clamp(min=1)
        held = _margin(after.logits, before.logits.argmax(dim=1)) > _margin(before.logits).clamp(max=2 * CLEAR_LEAD) / 2
        return cls((unit(old) * unit(new)).sum(dim=1).where(is_drawn, 1), overlap.where(is_drawn, 1), held)

    @property
    def success(self) -> Tensor:
        return self.held & (self.cosine < MAX_COSINE) & (self.overlap < MAX_OVERLAP)

    @property
    def is_far_enough(self) -> Tensor:
        return self.success & (self.cosine < STOP_COSINE)

    def overall(self, counted: Tensor) -> Shift:
        """Combines the rows into one: every prediction must hold, and the `counted` rows' measures are averaged."""
        return Shift(self.cosine[counted].mean()[None], self.overlap[counted].mean()[None], self.held.all()[None])


@dataclass(frozen=True)
class Explanation(Objective):
    cam: GradCam
    clean: Explained
    softness: float = 0
    """If this is above 0, a softplus of this width, relative to the largest evidence, replaces the map's ReLU."""
    erases: bool = False
    """Whether the gain rewards only less evidence. A map that regrows after erasure has fewer, sharper peaks."""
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
        """Returns the gain and the shift of each row."""
        clean, classes = self.clean, self.clean.logits.argmax(dim=1)
        shift = Shift.of(clean, found := self.cam(inputs, classes))
        margin = SOFT_MARGIN if self.softness else MARGIN
        shortfall = (_margin(clean.logits).clamp(max=margin) - _margin(found.logits, classes)).relu()
        peak = clean.evidence.flatten(1).amax(dim=1, keepdim=True).where(self.has_map[:, None], 1)
        old, new = clean.evidence.flatten(1).relu() / peak, found.evidence.flatten(1) / peak
        if self.erases:
            gain = -((old + BASE_COST) * softplus(new, 1 / UNDERSHOOT)).sum(dim=1) / old.sum(dim=1).clamp(min=1)
        elif self.softness:
            gain = _softplus_gain(old, new, self.softness)
        else:
            gain = GUIDANCE * _guidance_gain(old, new) - shift.cosine
        return gain * self.has_map - GUIDANCE * shortfall, shift


def _guidance_gain(old: Tensor, new: Tensor) -> Tensor:
    """Rewards less evidence on the old map, a lower rank for its top tenth, and a peak elsewhere.

    The search needs this because the overlap has no gradient, and the cosine has none at the start or where a map is 0.
    """
    remains = (old * (new + UNDERSHOOT).relu()).sum(dim=1) / old.square().sum(dim=1).clamp(min=1)
    return (new - 2 * old).amax(dim=1).clamp(max=1) - remains - _top_excess(old, new)


def _softplus_gain(old: Tensor, new: Tensor, softness: float) -> Tensor:
    """Returns a smooth gain with a softplus for the ReLU, so that places outside the map have a gradient too."""
    scale = new.detach().abs().amax(dim=1, keepdim=True).clamp(min=ROUNDING)
    cosine = (unit(old) * unit(softplus(new / scale / softness))).sum(dim=1)
    return -cosine - SOFT_GUIDANCE * _top_excess(old, new)


def _top_excess(old: Tensor, new: Tensor) -> Tensor:
    """Returns how far the old map's top tenth still stands above the best of the other places."""
    rivals = new.masked_fill(top := _top_mask(old), -1).topk(_top_count(new) // 2 + 1).values.mean(dim=1, keepdim=True)
    return ((new - rivals.relu() + UNDERSHOOT).relu() * top).sum(dim=1) / _top_count(new)


def _top_count(maps: Tensor) -> int:
    return max(round(TOP_SHARE * maps.shape[1]), 1)


def _top_mask(maps: Tensor) -> Tensor:
    return (maps >= maps.topk(_top_count(maps)).values[:, -1:]) & (maps > 0)


def _margin(logits: Tensor, classes: Tensor | None = None) -> Tensor:
    chosen = (logits.argmax(dim=1) if classes is None else classes)[:, None]
    return logits.gather(1, chosen)[:, 0] - logits.scatter(1, chosen, -torch.inf).amax(dim=1)
