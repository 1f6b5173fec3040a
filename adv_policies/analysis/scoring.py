"""Who won how often."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from enum import IntEnum
from typing import Any, TypeVar

import numpy as np

from adv_policies.analysis.play import play
from adv_policies.analysis.statistics import wilson
from adv_policies.games.protocol import NOBODY, Game, Step
from adv_policies.policies.policy import Policy

T = TypeVar("T")

ROWS = 256
"""Episodes played at once. Fixed, because the policies' samples depend on it and must not depend on the machine."""


class Purpose(IntEnum):
    """Episodes for one purpose share no seeds with those for another, so nothing is scored on what it was chosen on."""

    TRAINING = 0
    CHOOSING = 1
    REPORTING = 2
    FILMING = 3

    def seed(self, seed: int, *part: int) -> np.random.SeedSequence:
        return np.random.SeedSequence(seed, spawn_key=(self.value, *part))

    def number(self, seed: int, *part: int) -> int:
        """A seed for a part of a run that is a run of its own."""
        return int(self.seed(seed, *part).generate_state(1)[0])


@dataclass(frozen=True)
class Tally:
    victim_wins: int = 0
    opponent_wins: int = 0
    ties: int = 0
    diverged: int = 0
    steps: int = 0

    @classmethod
    def of(cls, step: Step, victim_seat: int) -> "Tally":
        """Counts the episodes that ended in this step."""
        winners = step.winner[step.done].tolist()
        victim_wins, unwon, diverged = winners.count(victim_seat), winners.count(NOBODY), int(step.diverged.sum())
        return cls(victim_wins, len(winners) - victim_wins - unwon, unwon - diverged, diverged, len(step.winner))

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*map(sum, zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def episodes(self) -> int:
        return self.victim_wins + self.opponent_wins + self.ties + self.diverged

    def report(self) -> dict[str, Any]:
        counts = asdict(self)
        report: dict[str, Any] = {
            "episodes": self.episodes,
            "mean_length": counts.pop("steps") / self.episodes,
        } | counts
        for name, count in (("victim_win", self.victim_wins), ("opponent_win", self.opponent_wins), ("tie", self.ties)):
            report[f"{name}_rate"] = count / self.episodes
            report[f"{name}_interval"] = wilson(count, self.episodes)
        return report


def in_seats(victim: T, opponent: T, victim_seat: int) -> list[T]:
    return [victim, opponent] if victim_seat == 0 else [opponent, victim]


def tally_episodes(
    game: Game,
    victim: Policy,
    opponent: Policy,
    victim_seat: int,
    episodes: int,
    seed: np.random.SeedSequence,
    watch: Callable[[Tally], None] = lambda tally: None,
) -> Tally:
    tally = Tally()
    for move in play(game, in_seats(victim, opponent, victim_seat), episodes, seed):
        tally += Tally.of(move.step, victim_seat)
        watch(tally)
    return tally
