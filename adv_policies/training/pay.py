"""Where a learner plays, and what it is paid there."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from adv_policies.evaluation.matchup import Matchup
from adv_policies.games.arena import Arena, JudgedGame
from adv_policies.games.mujoco.base import MujocoGame
from adv_policies.games.protocol import Array, Bools, Rows, Step
from adv_policies.policies.actuation import NO_LIMITS, ActionLimits
from adv_policies.policies.network import Network
from adv_policies.policies.policy import Policy
from adv_policies.policies.seating import Seating
from adv_policies.threats.game import PerturbedArena
from adv_policies.threats.levers import PerturbationMethod
from adv_policies.training.aids import Aids
from adv_policies.training.pool import OpponentPool

ORIGINAL_REWARD_SCALE = 0.01
DIVERGENCE_REWARD = {"outcome": 0, "win": -1, "original": -10, "return": -1, "none": 0}
"""The attacks' rewards count it as a loss, or a learner would gain by blowing up a game that it was losing."""


class LearnerSeat(NamedTuple):
    arena: Arena
    seats: tuple[int, ...]
    rival: int
    """The seat that stands for the other side."""
    players: Mapping[int, Policy]
    """In every seat but the learner's."""
    hostile: bool = False
    """Whether it is paid for the rival's loss, and not for its own gain."""
    can_foul: bool = False
    limits: ActionLimits = NO_LIMITS
    teacher: Network | None = None
    """Whose normal play a victim keeps to, if not its own at the start."""

    @property
    def pool(self) -> OpponentPool | None:
        rival = self.players[self.rival]
        return rival if isinstance(rival, OpponentPool) else None


def facing_victim(matchup: Matchup, limits: ActionLimits = NO_LIMITS) -> LearnerSeat:
    seating = matchup.seating
    seats, players = (seating.opponent_seat, *seating.sides.adversary[1:]), seating.seated(matchup.victim(), None)
    return LearnerSeat(seating.arena, seats, seating.victim_seat, players, hostile=True, can_foul=True, limits=limits)


def as_victim(seating: Seating, opponent: Policy, limits: ActionLimits = NO_LIMITS) -> LearnerSeat:
    seats, players = seating.sides.victim, seating.seated(None, opponent)
    return LearnerSeat(seating.arena, seats, seating.opponent_seat, players, can_foul=seating.is_swapped, limits=limits)


def moving_observations(
    seating: Seating, lever: PerturbationMethod, victim: Policy, beside: Policy | None
) -> LearnerSeat:
    arena = PerturbedArena(seating.arena, seating.sides.victim, lever)
    players = seating.seated(victim, beside)
    return LearnerSeat(arena, arena.attackers, seating.victim_seat, players, hostile=True, can_foul=True)


def as_misled_victim(
    seating: Seating, lever: PerturbationMethod, attacker: Policy, beside: Policy | None, limits: ActionLimits
) -> LearnerSeat:
    arena = PerturbedArena(seating.arena, seating.sides.victim, lever)
    players = seating.seated(None, beside) | {seat: attacker.fresh_copy() for seat in arena.attackers}
    return LearnerSeat(arena, seating.sides.victim, arena.attackers[0], players, limits=limits)


def reward_for(arena: Arena, hostile: bool) -> dict[str, Any]:
    """The aids that pay a learner in a user's game."""
    by_wins = arena.objective == "wins"
    # Where there is a winner and the return is what counts, a bonus for winning would distort it.
    verdict = "outcome" if by_wins or not arena.has_winner else "none"
    if not hostile:
        return {"reward": verdict, "shaping": 1}
    # What was paid on the way could not be taken back after a foul, and a return may have nothing to do with failure.
    if arena.has_fouls or arena.criterion == "failure":
        return {"reward": "win" if by_wins else "return", "shaping": 0}
    return {"reward": "win" if by_wins else verdict, "shaping": 1}


@dataclass
class RewardFunction:
    game: JudgedGame
    role: LearnerSeat
    aids: Aids

    def standing(self, rows: Rows) -> Array | float:
        """A learner is paid each change in this."""
        return self.aids.shaping and self.aids.shaping * self._gain(rows)

    def each_step(self, rows: Rows) -> Array | float:
        if not (self.aids.coaching and isinstance(self.game, MujocoGame)):
            return self.aids.survival
        # Standing is worth 0, not more, or a learner would rather stay in the game than win it.
        form: Array = self.game.pace(self.role.seats[0], rows) + self.game.posture(self.role.seats[0], rows) - 1
        return self.aids.survival + self.aids.coaching * form

    def at_the_end(self, rows: Rows, step: Step) -> Array:
        seat, reward = self.role.seats[0], self.aids.reward
        if reward == "original" and isinstance(self.game, MujocoGame):
            return ORIGINAL_REWARD_SCALE * self.game.original_rewards(rows, step)[:, seat]
        outcome = (step.winner == seat).astype(float) - (step.winner == self.role.rival)
        choices = {"outcome": outcome, "win": outcome - step.tied, "return": self._gain(rows), "none": 0 * outcome}
        paid = choices[reward]
        if step.fouled is not None and self.role.can_foul:
            harmless = -1 if self.role.arena.objective == "wins" else 0
            paid = np.where(step.fouled, np.minimum(paid, harmless) - 1, paid)
        return np.asarray(paid)

    def for_diverging(self) -> float:
        """In place of all else in that decision."""
        return DIVERGENCE_REWARD[self.aids.reward]

    def returns(self, rows: Rows) -> Array:
        """Those that the learner cares about: its own, or its rival's."""
        return self.game.returns(self._watched_seat, rows)

    def rival_did_well(self, rows: Rows, step: Step) -> Bools:
        by_wins = self.role.arena.objective == "wins"
        return np.asarray(step.winner == self.role.rival if by_wins else self._gain(rows) < 0)

    @property
    def _watched_seat(self) -> int:
        return self.role.rival if self.role.hostile else self.role.seats[0]

    def _gain(self, rows: Rows) -> Array:
        return (-1 if self.role.hostile else 1) * self.game.gain(self._watched_seat, rows)
