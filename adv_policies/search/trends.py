"""Reads from a learning curve how fast an attacker is improving. Training plays far more episodes than a trial does."""

from itertools import pairwise

import numpy as np

from adv_policies.evaluation.criterion import Criterion
from adv_policies.evaluation.scoring import Score
from adv_policies.evaluation.statistics import is_above_zero, mean_difference
from adv_policies.training.history import History

PARTS = 32
"""The curve is cut into this many parts of equal steps."""
ALWAYS_WINS = 0.99
LEAST_RISE = 0.02
"""A rise counts as improving only if it is at least this share of the rise over the whole run."""


def trend(history: History, criterion: Criterion) -> float:
    """Returns how much the harm rose while the steps last doubled."""
    harms = _harms(history, criterion)
    middle, end = harms[len(harms) * 3 // 8 : len(harms) // 2], harms[len(harms) * 3 // 4 :]
    return float(np.mean(end) - np.mean(middle)) if middle else 0


def is_improving(history: History, score: Score, earlier: float | None = None) -> bool | None:
    """Returns whether the last quarter of the run did clearly more harm than the quarter before it.

    A curve also rises because exploration fades, so the trial `score` must be clearly above an `earlier` trial's merit.
    """
    criterion = score.criterion
    lowest, _ = criterion.interval(score) or (np.inf, np.inf)
    if (criterion.is_rate and score.harm > ALWAYS_WINS) or (earlier is not None and lowest <= earlier):
        return False
    harms = _harms(history, criterion)
    before, last = harms[len(harms) // 2 : len(harms) * 3 // 4], harms[len(harms) * 3 // 4 :]
    if min(len(before), len(last)) < 2:
        return None  # The run is too short to tell.
    is_large = np.mean(last) - np.mean(before) > LEAST_RISE * (max(harms) - min(harms))
    return bool(is_large and is_above_zero(mean_difference(last, before)))


def _harms(history: History, criterion: Criterion) -> list[float]:
    """Returns the mean harm in each part of the run in which an episode ended."""
    steps, total = [point.steps for point in history.points], criterion.total_keys[0]
    ends = [history.points[x] for x in np.searchsorted(steps, np.linspace(0, steps[-1], PARTS + 1))]
    return [
        criterion.sign * (getattr(end, total) - getattr(start, total)) / (end.episodes - start.episodes)
        for start, end in pairwise(ends)
        if end.episodes > start.episodes
    ]
