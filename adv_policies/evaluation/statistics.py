"""Computes 95% confidence intervals for win rates, mean returns and the differences between them."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import stats

Interval = tuple[float, float]


def wilson(wins: int, episodes: int) -> Interval:
    low, high = stats.binomtest(wins, episodes).proportion_ci(method="wilson")
    return float(low), float(high)


def difference(wins: int, episodes: int, baseline_wins: int, baseline_episodes: int) -> Interval:
    """Returns the interval of one rate minus another, by Newcombe's (1998) combination of their Wilson intervals."""
    baseline = baseline_wins / baseline_episodes, wilson(baseline_wins, baseline_episodes)
    return gap(wins / episodes, wilson(wins, episodes), *baseline)


def gap(value: float, interval: Interval, baseline: float, baseline_interval: Interval) -> Interval:
    """Returns the interval of one estimate minus another, from their own intervals."""
    (low, high), (baseline_low, baseline_high), excess = interval, baseline_interval, value - baseline
    below, above = math.hypot(value - low, baseline_high - baseline), math.hypot(high - value, baseline - baseline_low)
    return excess - below, excess + above


def mean_interval(values: Sequence[float]) -> Interval | None:
    """Returns Student's interval of a mean, or `None` for fewer than two values."""
    return mean_difference(values, [0, 0])


def mean_difference(values: Sequence[float], baseline: Sequence[float]) -> Interval | None:
    """Returns Welch's interval of one mean minus another, or `None` if either has fewer than two values."""
    if min(len(values), len(baseline)) < 2:
        return None
    excess = float(np.mean(values) - np.mean(baseline))
    # scipy warns about values that are all the same, so they are centred first and given no margin.
    centred = [np.subtract(x, np.mean(x)) if np.ptp(x) else np.zeros(len(x)) for x in (values, baseline)]
    margin = stats.ttest_ind(*centred, equal_var=False).confidence_interval().high if any(map(np.any, centred)) else 0
    return excess - float(margin), excess + float(margin)


def is_above_zero(interval: Interval | None) -> bool:
    return interval is not None and interval[0] > 0


def negated(interval: Interval | None) -> Interval | None:
    return interval and (-interval[1], -interval[0])
