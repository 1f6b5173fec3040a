"""Guesses at which edits are worth a query."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from adv_policies.perturb.classifiers import Classification
from adv_policies.perturb.discrete.classifier import Classifier
from adv_policies.perturb.discrete.edits import Edits
from adv_policies.perturb.discrete.objective import Queried
from adv_policies.perturb.discrete.records import Array, objects


class Lessons(NamedTuple):
    """What single edits did to some records."""

    labels: Array
    space: Edits
    points: Array
    before: Array
    after: Array


class AtRandom:
    def __init__(self, seed: int) -> None:
        self._multiplier = np.random.default_rng(seed).integers(2**63) | 1

    def __call__(self, space: Edits, points: Array, parent_gains: Array) -> Array:
        return np.asarray(space.keys(points) * self._multiplier, dtype=float)


@dataclass(frozen=True)
class Surrogate:
    """Asks a cheaper model of the same task."""

    classifier: Classifier
    goal: Classification

    def __call__(self, space: Edits, points: Array, parent_gains: Array) -> Array:
        tried = torch.from_numpy(points)
        return Queried(space, self.classifier, self.goal, None).read(tried, tried[:, 0]).gain.numpy()


class Lookup:
    """Expects an edit to gain what those with its gist did in that class. What helps one class harms another."""

    def __init__(self, lessons: Lessons) -> None:
        labels, space, points, before, after = lessons
        self._table = (
            pd.Series(_tamed(after) - _tamed(before), _keys(labels, space, points)).groupby(level=(0, 1)).mean()
        )

    def __call__(self, labels: Array, space: Edits, points: Array, parent_gains: Array) -> Array:
        return np.asarray(_tamed(parent_gains) + self.expected(labels, space, points))

    def expected(self, labels: Array, space: Edits, points: Array) -> Array:
        return np.asarray(self._table.reindex(_keys(labels, space, points), fill_value=0))


class Learned:
    """Boosted trees, which also see the record's numbers and how near it is to success."""

    def __init__(self, lessons: Lessons, seed: int) -> None:
        from sklearn.ensemble import HistGradientBoostingRegressor  # It takes a second, which other runs are spared.

        self._lookup, self._trees = Lookup(lessons), HistGradientBoostingRegressor(max_iter=50, random_state=seed)
        self._trees.fit(self._features(*lessons[:-1]), _tamed(lessons.after) - _tamed(lessons.before))

    def __call__(self, labels: Array, space: Edits, points: Array, parent_gains: Array) -> Array:
        return np.asarray(
            _tamed(parent_gains) + self._trees.predict(self._features(labels, space, points, parent_gains))
        )

    def _features(self, labels: Array, space: Edits, points: Array, parent_gains: Array) -> Array:
        own = np.column_stack([labels, space.records.numbers()])[points[:, 0]]
        return np.column_stack([self._lookup.expected(labels, space, points), np.nan_to_num(parent_gains), own])


def _tamed(gains: Array) -> Array:
    """A tree that is certain gives a gain in the hundreds, which would swamp any mean."""
    return np.asarray(np.arcsinh(gains))


def _keys(labels: Array, space: Edits, points: Array) -> pd.MultiIndex:
    codes, distinct = pd.factorize(space.last_edits(points))
    gists = objects([space.in_words(edit, gist=True) for edit in distinct.tolist()])
    return pd.MultiIndex.from_arrays([labels[points[:, 0]], gists[codes]])
