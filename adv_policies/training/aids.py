"""What a learner is paid, and the changes to a game that make it quicker to learn."""

from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from adv_policies.games.mujoco.base import MujocoGame, win_or_loss
from adv_policies.games.protocol import NOBODY, Rows, Step
from adv_policies.runs.settings import Count, Weight

Reward = Literal["outcome", "win", "original", "return", "none"]
"""At the end: +1, -1 or 0; the same with -1 for a tie; a hundredth of what Bansal et al. paid; the final gain; or 0."""


class Aids(BaseModel):
    """The defaults leave the game as it is."""

    model_config = ConfigDict(frozen=True)

    hold: Count = 1
    """Turns for which each of the learner's decisions stands."""
    reward: Reward = "outcome"
    shaping: Weight = 0
    """Also pay this much for each gain in the learner's lead."""
    survival: Weight = 0
    """Also pay this much for each step that the episode lasts."""
    end_early: bool = False
    """End an episode once its winner is all but certain."""
    coaching: Weight = 0
    """Also pay this much in each step for moving the right way at full pace, and charge as much for sagging."""
    stay_up: bool = False
    """A learner that falls has lost."""
    alone: bool = False
    """The other player is a ghost."""
    dummy: bool = False
    """The other player does nothing."""
    servo: bool = False
    """A decision is a pose to pull towards, and not a torque."""

    def decided(self, game: MujocoGame, seat: int, rows: Rows, step: Step) -> Step:
        """`step`, with the episodes ended that training need not finish."""
        winner = step.winner
        if self.end_early:
            winner = np.where(step.done, winner, game.foregone_winner(rows))
        if self.stay_up:
            winner = np.where(~step.done & (winner == NOBODY) & (game.posture(seat, rows) == 0), 1 - seat, winner)
        return step._replace(
            rewards=win_or_loss(winner), winner=winner, terminated=step.terminated | (winner != NOBODY)
        )
