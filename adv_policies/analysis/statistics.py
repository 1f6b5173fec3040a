"""95% intervals for win rates."""

import math

from scipy.stats import binomtest

Interval = tuple[float, float]


def wilson(wins: int, episodes: int) -> Interval:
    low, high = binomtest(wins, episodes).proportion_ci(method="wilson")
    return float(low), float(high)


def difference(wins: int, episodes: int, baseline_wins: int, baseline_episodes: int) -> Interval:
    """For one rate minus another, by Newcombe's (1998) combination of their Wilson intervals."""
    rate, baseline = wins / episodes, baseline_wins / baseline_episodes
    (low, high), (baseline_low, baseline_high) = wilson(wins, episodes), wilson(baseline_wins, baseline_episodes)
    excess = rate - baseline
    return (
        excess - math.hypot(rate - low, baseline_high - baseline),
        excess + math.hypot(high - rate, baseline - baseline_low),
    )
