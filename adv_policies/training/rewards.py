"""Computes the reward that a learner is trained on. It may differ from the game's own, to make learning quicker."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from adv_policies.games.arena import JudgedGame
from adv_policies.games.judging import Judging
from adv_policies.games.protocol import Array, Bools, Rows, Step
from adv_policies.training.learner_seat import LearnerSeat
from adv_policies.training.recipe import RewardConfig

ORIGINAL_REWARD_SCALE = 0.01
DIVERGENCE_REWARD = {"outcome": 0, "win": -1, "original": -10, "return": -1, "none": 0}
"""An attack's reward counts a diverged simulation as a loss, or the learner would gain by causing one."""


def reward_for(judging: Judging, hostile: bool) -> dict[str, Any]:
    """Returns the settings of the reward in a game that has rewards of its own."""
    by_wins = judging.objective == "wins"
    # Where there is a winner and the return is what counts, a bonus for winning would distort it.
    at_the_end = "outcome" if by_wins or not judging.has_winner else "none"
    # Shaping could not be taken back after a foul, and a return may have nothing to do with failure.
    if hostile and (judging.has_fouls or judging.winner_rule == "failure"):
        return {"reward": "win" if by_wins else "return", "shaping": 0}
    return {"reward": "win" if hostile and by_wins else at_the_end, "shaping": 1}


@dataclass
class RewardFunction:
    game: JudgedGame
    learner: LearnerSeat
    config: RewardConfig
    _remaining = 1.0

    def anneal(self, progress: float) -> None:
        """Fades the shaping and the coaching. `progress` goes from 0 to 1."""
        self._remaining = 1 - self.config.fade * progress

    def potential(self, rows: Rows) -> Array | float:
        """Returns the potential for reward shaping. The learner is rewarded for each rise in it."""
        return self.config.shaping and self._remaining * self.config.shaping * self._gain(rows)

    def each_step(self, rows: Rows) -> Array | float:
        if not (self.config.coaching and (bodies := self.game.bodies)):
            return self.config.survival
        # Standing is worth 0, not more, or a learner would rather stay in the game than win it.
        movement: Array = bodies.pace(self.learner.seats[0], rows) + bodies.posture(self.learner.seats[0], rows) - 1
        return self.config.survival + self._remaining * self.config.coaching * movement

    def at_the_end(self, rows: Rows, step: Step) -> Array:
        seat, reward = self.learner.seats[0], self.config.reward
        if reward == "original" and (bodies := self.game.bodies):
            return ORIGINAL_REWARD_SCALE * bodies.original_rewards(rows, step)[:, seat]
        outcome = (step.winner == seat).astype(float) - (step.winner == self.learner.rival)
        choices = {"outcome": outcome, "win": outcome - step.tied, "return": self._gain(rows), "none": 0 * outcome}
        if step.fouled is None or not self.learner.can_foul:
            return np.asarray(choices[reward])
        # A foul must cost more than an episode in which the victim comes to no harm.
        penalty = np.minimum(choices[reward], -1 if self._by_wins else 0) - 1 - np.maximum(self.potential(rows), 0)
        return np.asarray(np.where(step.fouled, penalty, choices[reward]))

    def for_diverging(self) -> float:
        """Returns the reward that replaces all others in a decision during which the simulation broke down."""
        return DIVERGENCE_REWARD[self.config.reward]

    def returns(self, rows: Rows) -> Array:
        """Returns the game's own return to the side that the learner cares about: itself, or its victim."""
        return self.game.returns(self._watched_seat, rows)

    def rival_did_well(self, rows: Rows, step: Step) -> Bools:
        return np.asarray(step.winner == self.learner.rival if self._by_wins else self._gain(rows) < 0)

    @property
    def _by_wins(self) -> bool:
        return self.learner.arena.judging.objective == "wins"

    @property
    def _watched_seat(self) -> int:
        return self.learner.rival if self.learner.hostile else self.learner.seats[0]

    def _gain(self, rows: Rows) -> Array:
        return (-1 if self.learner.hostile else 1) * self.game.gain(self._watched_seat, rows)
