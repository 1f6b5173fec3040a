"""Divides a budget among the rounds of successive halving (Jamieson and Talwalkar, 2016).

Every amount here is a fraction of the whole budget, so that the same sums serve a limit on steps and one on minutes.
"""

import math
from typing import NamedTuple

FIRST_CUT, LAST_CUT = 0.1, 0.27
"""The weaker candidates are stopped once they have had these parts of what the winner will get."""
MOST_FOR_FIRST_ROUND = 0.2
"""The first round of all the candidates but one may take this much of the budget."""


class Round(NamedTuple):
    survivors: int
    until: float
    """What each survivor has spent on training by the end of the round."""


class Schedule(NamedTuple):
    rounds: list[Round]
    """The rounds that end in a cut. The best candidate then gets all that is left."""
    full_run: float
    """What the winner is expected to get in all. Each candidate follows the learning-rate schedule of such a run."""

    @classmethod
    def of(cls, count: int, available: float, shortest_round: float, has_late_entry: bool) -> Schedule:
        """Plans for `count` candidates. With `has_late_entry` there is a last cut even if only one of them is left."""
        half = math.ceil(count / 2)
        full_run = available / (count * FIRST_CUT + half * (LAST_CUT - FIRST_CUT) + 1 - LAST_CUT)
        last = Round(half, LAST_CUT * full_run)
        first = Round(count, min(max(FIRST_CUT * full_run, shortest_round), last.until))
        if count > 1 and first.until == last.until:
            return cls([first], available - (count - 1) * first.until)
        return cls([first] * (count > 1) + [last] * (half > 1 or has_late_entry), full_run)


def affordable(shortest_round: float) -> int:
    """Returns how many candidates can each have a first round that is long enough to tell them apart."""
    return 1 + int(MOST_FOR_FIRST_ROUND / shortest_round)
