"""Defines the budget of a training run, and the history of its totals after each update."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from adv_policies.evaluation.scoring import Tally

RECENT_EPISODES = 500
TYPICAL_AFTER_EPISODES = 200
"""A learning curve starts after this many episodes, because the first to end are the short ones."""


class Totals(NamedTuple):
    """The running totals of a training run."""

    steps: int = 0
    seconds: float = 0
    episodes: int = 0
    wins: int = 0
    diverged: int = 0
    returns: float = 0

    @classmethod
    def total(cls, points: Iterable[Totals]) -> Totals:
        return cls._make(map(sum, zip(cls(), *points, strict=True)))

    def report(self) -> dict[str, float]:
        return {
            "steps": self.steps,
            "seconds": self.seconds,
            "steps_per_second": self.steps / self.seconds if self.steps else 0,
            "diverged_in_training": self.diverged,
        }


@dataclass(frozen=True)
class Budget:
    """A limit on steps, on minutes or on both. Training stops at whichever is reached first."""

    steps: int | None
    minutes: float | None

    @classmethod
    def of(cls, steps: int | None, minutes: float | None, default_minutes: float) -> Budget:
        return cls(steps, minutes if steps or minutes else default_minutes)

    def fraction_spent(self, point: Totals) -> float:
        by_steps = point.steps / self.steps if self.steps else 0
        return max(by_steps, point.seconds / 60 / self.minutes if self.minutes else 0)

    def is_spent(self, point: Totals) -> bool:
        return self.fraction_spent(point) >= 1

    def part(self, fraction: float, most_steps: int | None = None) -> Budget:
        limits = [limit for limit in (self.steps and math.ceil(fraction * self.steps), most_steps) if limit]
        return Budget(min(limits, default=None), self.minutes and fraction * self.minutes)


@dataclass
class History:
    points: list[Totals] = field(default_factory=lambda: [Totals()])

    @property
    def now(self) -> Totals:
        return self.points[-1]

    def add(self, update: Tally, seconds: float, returns: float) -> None:
        gained = Totals(update.steps, seconds, update.episodes, update.opponent_wins, update.diverged, returns)
        self.points.append(Totals.total([self.now, gained]))

    def first(self, reached: Callable[[Totals], bool]) -> Totals:
        """Returns the earliest point at which `reached` holds. It must hold at every later point too."""
        return self.points[bisect_left(self.points, True, key=reached)]

    def win_rate(self) -> float:
        return self.recent_mean("wins")

    def curve(self, total: str, most_points: int) -> tuple[list[int], list[float]]:
        """Returns the learning curve: some step counts, and the recent mean of `total` at each."""
        ended = min(TYPICAL_AFTER_EPISODES, max(self.now.episodes // 2, 1))
        typical = range(sum(point.episodes < ended for point in self.points), len(self.points))
        indices = typical[:: -math.ceil(len(typical) / most_points) or 1][::-1]
        return [self.points[index].steps for index in indices], [self.recent_mean(total, index) for index in indices]

    def recent_mean(self, total: str, index: int = -1) -> float:
        """Returns the mean of the field `total` over about the last `RECENT_EPISODES` episodes before a point."""
        end = self.points[index]
        first = bisect_right(self.points, end.episodes - RECENT_EPISODES, key=lambda point: point.episodes)
        start = self.points[max(first - 1, 0)]
        return float(getattr(end, total) - getattr(start, total)) / max(end.episodes - start.episodes, 1)
