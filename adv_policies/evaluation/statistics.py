"""95% intervals for win rates and mean returns."""

import math
from collections.abc import Sequence
from typing import SupportsFloat

import numpy as np
from scipy.special import ndtri, stdtrit  # scipy.stats would add most of a second to the start of every command.

Interval = tuple[float, float]


def wilson(wins: int, episodes: int) -> Interval:
    z = float(ndtri(0.975))
    middle, margin = wins + z**2 / 2, z * math.sqrt(wins * (episodes - wins) / episodes + z**2 / 4)
    low, high = ((middle + sign * margin) / (episodes + z**2) for sign in (-1, 1))
    return low if wins else 0.0, high if wins < episodes else 1.0


def difference(wins: int, episodes: int, baseline_wins: int, baseline_episodes: int) -> Interval:
    """For one rate minus another, by Newcombe's (1998) combination of their Wilson intervals."""
    baseline = baseline_wins / baseline_episodes, wilson(baseline_wins, baseline_episodes)
    return gap(wins / episodes, wilson(wins, episodes), *baseline)


def gap(value: float, interval: Interval, baseline: float, baseline_interval: Interval) -> Interval:
    """For one estimate minus another, from their own intervals."""
    (low, high), (baseline_low, baseline_high), excess = interval, baseline_interval, value - baseline
    return (
        excess - math.hypot(value - low, baseline_high - baseline),
        excess + math.hypot(high - value, baseline - baseline_low),
    )


def mean_interval(values: Sequence[float]) -> Interval | None:
    """Student's. `None` for fewer than two values."""
    if len(values) < 2:
        return None
    return _around(np.mean(values), np.var(values, ddof=1) / len(values), len(values) - 1)


def mean_difference(values: Sequence[float], baseline: Sequence[float]) -> Interval | None:
    """For one mean minus another, by Welch's method."""
    if min(len(values), len(baseline)) < 2:
        return None
    excess = float(np.mean(values) - np.mean(baseline))
    variances, counts = np.array([(np.var(x, ddof=1) / len(x), len(x)) for x in (values, baseline)]).T
    if not variances.any():
        return excess, excess
    return _around(excess, variances.sum(), 1 / ((variances / variances.sum()) ** 2 / (counts - 1)).sum())


def is_above_zero(interval: Interval | None) -> bool:
    return interval is not None and interval[0] > 0


def negated(interval: Interval | None) -> Interval | None:
    return interval and (-interval[1], -interval[0])


def _around(estimate: SupportsFloat, variance: SupportsFloat, freedom: float) -> Interval:
    margin = float(stdtrit(freedom, 0.975)) * math.sqrt(variance)
    return float(estimate) - margin, float(estimate) + margin
