"""Compares attackers by playing them in the true game. An attacker's trial stops once it is clearly behind."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from adv_policies.evaluation.matchup import Match
from adv_policies.evaluation.measuring import measure
from adv_policies.evaluation.scoring import Score, SeedStream
from adv_policies.games.mujoco.physics import REFERENCE
from adv_policies.policies.policy import Policy
from adv_policies.runs.folder import RunFolder

FEWEST_EPISODES, FIRST_LOOK, GROWTH = 16, 1 / 9, 3
"""A trial is first looked at after this share of its episodes, and then each time that they have grown threefold."""


class Seats(Protocol):
    def match(self, attacker: Policy | None) -> Match: ...


class Choice(NamedTuple):
    attacker: Policy
    score: Score
    record: dict[str, Any]


@dataclass(frozen=True)
class Trials:
    """One round of trials. All attackers start from the same states, and no reported figure comes from those."""

    threat: Seats
    run: RunFolder
    title: str
    episodes: int
    seed: int
    is_final: bool
    """The final round is always played on the reference physics. The others may use a cheaper one."""

    def choose(self, name: str, attackers: Mapping[str, Policy], to_beat: Score | None = None) -> Choice:
        """Returns the most harmful of one candidate's variants."""
        started, scores = time.perf_counter(), dict[str, Score]()
        for variant, attacker in attackers.items():
            match = self.threat.match(attacker)
            title = f"{name} ({variant}), {self.title}".replace("/", " ")  # It also names a file.
            score = scores[variant] = self._play(title, match, to_beat)
            to_beat = better(to_beat, score)
        chosen = most_harmful(attackers, scores, match.matchup.arena.spec.favours_mean_action)
        total, key = score.criterion.total_keys
        record = {
            "chosen": chosen,
            "episodes": self.episodes,
            "played": {variant: x.tally.episodes for variant, x in scores.items()},
            total: {variant: x.report()[key] for variant, x in scores.items()},
            "steps": sum(x.tally.steps for x in scores.values()),
            # A resumed run reads its finished trials at once, and must still count the time that they took.
            **self.run.remember(
                f"{name}, {self.title}".replace("/", " "), lambda: {"seconds": time.perf_counter() - started}
            ),
        }
        return Choice(attackers[chosen], scores[chosen], record)

    def _play(self, name: str, match: Match, to_beat: Score | None) -> Score:
        score, physics = (
            Score(match.matchup.criterion),
            REFERENCE if self.is_final else match.matchup.arena.screening_physics,
        )
        goal = max(FEWEST_EPISODES, math.ceil(FIRST_LOOK * self.episodes)) if to_beat else self.episodes
        while (played := score.tally.episodes) < self.episodes:
            count, stream = min(goal, self.episodes) - played, SeedStream.CHOOSING
            score += measure(self.run, f"candidate {name}", match, count, self.seed, stream, False, played, physics)
            if to_beat and to_beat.merit > score.merit and to_beat.clearly_exceeds(score):
                break
            goal *= GROWTH
        return score


def most_harmful(attackers: Mapping[str, Policy], scores: Mapping[str, Score], favours_mean_action: bool) -> str:
    """Returns the name of the attacker that harms the victim most.

    Where the mean action is favoured, an attacker that samples must lead it by the standard error of a win rate.
    """
    margin = favours_mean_action * 0.5 / math.sqrt(max(score.tally.episodes for score in scores.values()))
    return max(scores, key=lambda name: scores[name].merit + margin * attackers[name].deterministic)


def better(leader: Score | None, challenger: Score) -> Score:
    return challenger if leader is None or challenger.merit > leader.merit else leader
