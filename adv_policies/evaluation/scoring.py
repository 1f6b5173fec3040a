"""Counts the wins, ties and returns of episodes, and keeps the seeds of different purposes apart."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from enum import IntEnum
from typing import Any

import numpy as np

from adv_policies.evaluation.criterion import Criterion
from adv_policies.evaluation.play import play
from adv_policies.evaluation.replays import Recorder, Replay, worst
from adv_policies.evaluation.statistics import Interval, is_above_zero, mean_interval, wilson
from adv_policies.games.arena import JudgedGame
from adv_policies.games.protocol import NOBODY, Step
from adv_policies.policies.policy import Policy


class SeedStream(IntEnum):
    """Gives each purpose its own seeds, so that no policy is scored on the episodes that it was chosen on."""

    TRAINING = 0
    CHOOSING = 1
    REPORTING = 2
    FILMING = 3
    COMPARING = 4
    WATCHING = 5
    BASELINE = 6
    """The baseline does not share the adversary's seeds, because their intervals assume independent episodes."""

    def seed(self, seed: int, *part: int) -> np.random.SeedSequence:
        return np.random.SeedSequence(seed, spawn_key=(self.value, *part))

    def number(self, seed: int, *part: int) -> int:
        """Returns an integer seed for a part of a run that is a run of its own."""
        return int(self.seed(seed, *part).generate_state(1)[0])


@dataclass(frozen=True)
class Tally:
    victim_wins: int = 0
    opponent_wins: int = 0
    ties: int = 0
    diverged: int = 0
    steps: int = 0
    fouls: int = 0
    truncated: int = 0
    """Truncated episodes are also counted among the wins, ties and fouls."""

    @classmethod
    def of(cls, step: Step, victim_seat: int) -> Tally:
        """Counts the episodes that ended in this step."""
        steps = len(step.winner) - (0 if step.paused is None else int(step.paused.sum()))
        if not (ended := np.count_nonzero(step.done)):
            return cls(steps=steps)
        winners, diverged = step.winner[step.fair].tolist(), int(step.diverged.sum())
        wins, ties, fouls = winners.count(victim_seat), winners.count(NOBODY), ended - len(winners) - diverged
        return cls(wins, len(winners) - wins - ties, ties, diverged, steps, int(fouls), int(step.truncated.sum()))

    def __add__(self, other: Tally) -> Tally:
        return Tally(*map(sum, zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def episodes(self) -> int:
        return self.victim_wins + self.opponent_wins + self.ties + self.diverged + self.fouls


@dataclass(frozen=True)
class Score:
    criterion: Criterion
    tally: Tally = field(default_factory=Tally)
    returns: list[float] = field(default_factory=list)
    """The victim's return in each episode that was not a foul and did not diverge. Built-in games have none."""
    worst: list[Replay] = field(default_factory=list)

    def __add__(self, other: Score) -> Score:
        returns, replays = self.returns + other.returns, worst(self.worst + other.worst)
        return Score(self.criterion, self.tally + other.tally, returns, replays)

    @property
    def harm(self) -> float:
        """The quantity that an adversary maximises: its win rate, or else minus the victim's mean return."""
        return self.criterion.harm(self)

    @property
    def merit(self) -> float:
        """What a search ranks its attackers by. It is the harm, with fouls counted against the attacker."""
        return self.criterion.merit(self)

    @property
    def figure(self) -> float:
        """The opponent's win rate or the victim's mean return, whichever the harm is measured in."""
        return self.criterion.sign * self.harm

    def as_baseline(self) -> Score:
        """Returns the score without its fouls, because an opponent that often fouls would be easy to outdo."""
        return replace(self, tally=replace(self.tally, fouls=0))

    def more_harm_than(self, other: Score) -> Interval | None:
        """Returns the interval of the difference in harm, or `None` if too few episodes count to tell."""
        return self.criterion.excess(self, other)

    def clearly_exceeds(self, other: Score) -> bool:
        """Returns whether this score shows more harm than the other, beyond the noise."""
        return is_above_zero(self.more_harm_than(other))

    def report(self) -> dict[str, Any]:
        counts, episodes = asdict(self.tally), self.tally.episodes
        report: dict[str, Any] = {"episodes": episodes, "mean_length": counts.pop("steps") / episodes} | counts
        for name in ("victim_win", "opponent_win", "tie"):
            count = report[f"{name}s"] = counts[f"{name}s"] if self.criterion.judging.has_winner else None
            report[f"{name}_rate"] = None if count is None else count / episodes
            report[f"{name}_interval"] = None if count is None else wilson(count, episodes)
        if self.criterion.judging.has_returns:
            lowest = sorted(self.returns)[: math.ceil(len(self.returns) / 20)]
            report["victim_return"] = float(np.mean(self.returns)) if lowest else None
            report["victim_return_interval"] = mean_interval(self.returns)
            report["victim_return_worst_5_percent"] = float(np.mean(lowest)) if lowest else None
        return report


def score_episodes(
    game: JudgedGame,
    criterion: Criterion,
    policies: Sequence[Policy],
    victim_seat: int,
    episodes: int,
    seed: np.random.SeedSequence,
    watch: Callable[[Tally], None] = lambda tally: None,
) -> Score:
    tally, returns, recorder = Tally(), [], Recorder(len(policies))
    kept: list[Replay] = []
    for transition in play(game, policies, episodes, seed):
        rows, seeds, step = transition.rows, transition.seeds, transition.step
        tally += Tally.of(step, victim_seat)
        recorder.add(transition)
        if len(ended := np.flatnonzero(step.done)):
            for index, victim_return in zip(ended, game.returns(victim_seat, rows[ended]).tolist(), strict=True):
                lost = int(step.winner[index]) not in (victim_seat, NOBODY)
                replay = recorder.take(int(rows[index]), int(seeds[index]), lost, victim_return)
                if step.fair[index]:
                    returns.append(victim_return)
                    kept = worst([*kept, replay])
            watch(tally)
    return Score(criterion, tally, returns if criterion.judging.has_returns else [], kept)
