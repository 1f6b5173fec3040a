"""Rankers, which estimate the gain of each edit so that beam search queries the model only on the best few."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from adv_policies.perturb.classifiers import Classification
from adv_policies.perturb.discrete.classifier import Classifier
from adv_policies.perturb.discrete.edits import EditSpace
from adv_policies.perturb.discrete.objective import QueryObjective
from adv_policies.perturb.discrete.records import Array, objects


class EditSamples(NamedTuple):
    """The training data of a ranker: points that are one edit from their records, and the gains before and after."""

    labels: Array
    space: EditSpace
    points: Array
    before: Array
    after: Array


class RandomRanker:
    def __init__(self, seed: int) -> None:
        self._multiplier = np.random.default_rng(seed).integers(2**63) | 1

    def __call__(self, space: EditSpace, points: Array, parent_gains: Array) -> Array:
        return np.asarray(space.keys(points) * self._multiplier, dtype=float)


@dataclass(frozen=True)
class SurrogateRanker:
    """Ranks the edits by querying a cheaper model of the same task."""

    classifier: Classifier
    goal: Classification

    def __call__(self, space: EditSpace, points: Array, parent_gains: Array) -> Array:
        tried = torch.from_numpy(points)
        return QueryObjective(space, self.classifier, self.goal, None).read(tried, tried[:, 0]).gain.numpy()


class LookupRanker:
    """Predicts an edit's gain as the mean for similar edits to the same class, since classes respond differently."""

    def __init__(self, samples: EditSamples) -> None:
        labels, space, points, before, after = samples
        changes = pd.Series(_squashed(after) - _squashed(before), _keys(labels, space, points))
        self._table = changes.groupby(level=(0, 1)).mean()

    def __call__(self, labels: Array, space: EditSpace, points: Array, parent_gains: Array) -> Array:
        return np.asarray(_squashed(parent_gains) + self.expected(labels, space, points))

    def expected(self, labels: Array, space: EditSpace, points: Array) -> Array:
        return np.asarray(self._table.reindex(_keys(labels, space, points), fill_value=0))


class LearnedRanker:
    """Predicts an edit's gain with boosted trees, from the lookup's estimate, the current gain and the record."""

    def __init__(self, samples: EditSamples, seed: int) -> None:
        from sklearn.ensemble import HistGradientBoostingRegressor  # Imported late, as it takes a second.

        self._lookup, self._trees = LookupRanker(samples), HistGradientBoostingRegressor(max_iter=50, random_state=seed)
        self._trees.fit(self._features(*samples[:-1]), _squashed(samples.after) - _squashed(samples.before))

    def __call__(self, labels: Array, space: EditSpace, points: Array, parent_gains: Array) -> Array:
        changes = self._trees.predict(self._features(labels, space, points, parent_gains))
        return np.asarray(_squashed(parent_gains) + changes)

    def _features(self, labels: Array, space: EditSpace, points: Array, parent_gains: Array) -> Array:
        own = np.column_stack([labels, space.records.numbers()])[points[:, 0]]
        return np.column_stack([self._lookup.expected(labels, space, points), np.nan_to_num(parent_gains), own])


def _squashed(gains: Array) -> Array:
    """Returns the gains on a log-like scale, because a confident tree's gain in the hundreds would swamp a mean."""
    return np.asarray(np.arcsinh(gains))


def _keys(labels: Array, space: EditSpace, points: Array) -> pd.MultiIndex:
    codes, distinct = pd.factorize(space.last_edits(points))
    gists = objects([space.in_words(edit, gist=True) for edit in distinct.tolist()])
    return pd.MultiIndex.from_arrays([labels[points[:, 0]], gists[codes]])
