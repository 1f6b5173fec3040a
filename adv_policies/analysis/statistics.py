"""95% intervals for win rates and mean returns."""

import math
import warnings
from collections.abc import Sequence

import numpy as np
from scipy.stats import binomtest, t, ttest_ind

Interval = tuple[float, float]


def wilson(wins: int, episodes: int) -> Interval:
    low, high = binomtest(wins, episodes).proportion_ci(method="wilson")
    return float(low), float(high)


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
    mean, margin = np.mean(values), t.ppf(0.975, len(values) - 1) * np.std(values, ddof=1) / math.sqrt(len(values))
    return float(mean - margin), float(mean + margin)


def mean_difference(values: Sequence[float], baseline: Sequence[float]) -> Interval | None:
    """For one mean minus another, by Welch's method."""
    if min(len(values), len(baseline)) < 2:
        return None
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Of returns that are all equal.
        low, high = ttest_ind(values, baseline, equal_var=False).confidence_interval()
    excess = float(np.mean(values) - np.mean(baseline))
    return (float(low), float(high)) if low < high else (excess, excess)
