"""Recognises a model whose answers vary, such as one that adds noise, and judges it over repeated queries."""

import math
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from adv_policies.perturb.adapters import CLEAR_LEAD
from adv_policies.perturb.classifiers import Classification
from adv_policies.perturb.driver import Reading, batch_size_for
from adv_policies.runs.devices import full_precision, generator_states, seeded

JUDGING_QUERIES = 100
SUCCESS_SHARE = 2 / 3
"""An input that fools the model only half of the time reaches this share of 100 queries once in 2,000 tries."""
SEARCH_QUERIES = 10
"""Each search step averages this many queries, which is expectation over transformation (Athalye et al., 2018)."""
MIN_PROBES, MAX_PROBES = 3, 20

NOTICE = f"The model is random, so each input is judged over {JUDGING_QUERIES} queries."


@torch.no_grad()
@full_precision()
def is_random(objective: Classification, x: Tensor, batch_size: int | None = None) -> bool:
    """Returns whether the model gives different answers to the same batch. Two rows usually settle this."""
    before = generator_states()
    if _varies(objective, x[:2], min(max(len(x) // 8, MIN_PROBES), MAX_PROBES)):
        return True
    # Two rows can hide the randomness of a model that seldom acts on its draws, or that gives only its chosen class.
    if generator_states() == before and len(objective.clean.unique()) > 2:  # type: ignore[no-untyped-call]
        return False
    return _varies(objective, x[: batch_size or batch_size_for(x)], MAX_PROBES)


def _varies(objective: Classification, batch: Tensor, queries: int) -> bool:
    first = objective.logits(batch)
    # A GPU may add in a different order each time, which is rounding and not randomness.
    same = (torch.allclose(objective.logits(batch), first, CLEAR_LEAD, CLEAR_LEAD) for _ in range(queries - 1))
    return not all(same)


@dataclass(frozen=True, kw_only=True)
class RandomClassification(Classification):
    """Succeeds where the model was right in most queries of the original, and is fooled in two thirds of fresh ones."""

    clean_shares: Tensor
    """How often the model predicted each class for each original, with shape (rows, classes)."""
    deviations: float = 3
    """A row's search ends once its mean lead is this many standard deviations above 0."""
    noise_seed: int | None = None
    """A seed that gives every step the same noise, so that a search cannot just keep its luckiest candidate."""

    @classmethod
    @torch.no_grad()
    @full_precision()
    def around(cls, single: Classification, x: Tensor, batch_size: int | None = None) -> Self:
        """Returns the same objective as `single`, judged over repeated queries."""
        shares = torch.cat([_class_shares(single, part) for part in torch.split(x, batch_size or batch_size_for(x))])
        given = single.model, single.outputs, single.labels, single.targets, single.clean
        return cls(*given, channels_last=single.channels_last, clean_shares=shares)

    @property
    def predictions(self) -> Tensor:
        return self.clean_shares.argmax(dim=1)

    @property
    def correct(self) -> Tensor:
        return self.clean_accuracy > 0.5

    @property
    def clean_accuracy(self) -> Tensor:
        return self.clean_shares.gather(1, self.labels[:, None])[:, 0]

    @property
    def worth_searching(self) -> Tensor:
        """Returns a mask of the rows that are ever right. Attacking them lowers accuracy, even without a success."""
        is_ever_right = self.clean_accuracy > 0
        return is_ever_right if self.targets is None else is_ever_right & (self.targets != self.labels)

    def only(self, rows: NDArray[np.intp]) -> Classification:
        return Classification.only(replace(self, clean_shares=self.clean_shares[rows]), rows)

    def accuracy(self, inputs: Tensor, rows: Tensor) -> Tensor:
        """Returns how often the model is right about each of these inputs, in fresh queries."""
        return _class_shares(self, inputs).gather(1, self.labels[rows, None])[:, 0]

    def wrong_classes(self, inputs: Tensor, rows: Tensor) -> Tensor:
        return _class_shares(self, inputs).scatter(1, self.labels[rows, None], -1).argmax(dim=1)

    def succeeds(self, inputs: Tensor, rows: Tensor) -> Tensor:
        label = (self.labels if self.targets is None else self.targets)[rows, None]
        share = _class_shares(self, inputs).gather(1, label)[:, 0]
        return self.correct[rows] & ((1 - share if self.targets is None else share) >= SUCCESS_SHARE)

    def for_search(self, needs_gradient: bool, seeks_nearest: bool, seed: int) -> Self:
        # One deviation is enough to pass as a success, and more would overstate the distance to one.
        deviations = 1 if seeks_nearest else self.deviations
        return replace(self, deviations=deviations, noise_seed=None if needs_gradient else seed)

    def read(self, inputs: Tensor, rows: Tensor) -> Reading:
        # The calls are separate, because a model may draw once for its whole batch.
        with nullcontext() if self.noise_seed is None else seeded(self.noise_seed):
            readings = [Classification.read(self, inputs, rows) for _ in range(SEARCH_QUERIES)]
        leads = torch.stack([reading.leads for reading in readings if reading.leads is not None])
        lead = leads.detach().amax(dim=2)
        margin = self.deviations * lead.std(dim=0).nan_to_num(math.inf)
        gain = torch.stack([reading.gain for reading in readings]).mean(dim=0)
        return Reading(inputs, gain, lead.mean(dim=0) > margin, leads.mean(dim=0) - margin[:, None])


def _class_shares(objective: Classification, batch: Tensor) -> Tensor:
    classes = torch.stack([objective.logits(batch).argmax(dim=1) for _ in range(JUDGING_QUERIES)], dim=1)
    votes = torch.zeros(len(batch), objective.clean.shape[1], device=batch.device)
    return votes.scatter_add(1, classes, torch.ones_like(classes).float()) / JUDGING_QUERIES
