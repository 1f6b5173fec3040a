"""Describes how a game's episodes are judged, and infers that from a short trial of an external game."""

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from adv_policies.games.protocol import Array

WinnerRule = Literal["rules", "zero_sum", "failure", "return"]
"""Who wins is decided by a built-in game's rules, by the higher return, by the user's failure rule, or not at all."""
Objective = Literal["wins", "return"]
"""An attack seeks either the adversary's wins or a low return for the victim."""

COOPERATIVE_CORRELATION = 0.9


class Trial(NamedTuple):
    """The results of some episodes of the victim against random moves. Each return is the total of a side."""

    victim_returns: Array
    adversary_returns: Array
    steps: int
    rewarded_steps: int


@dataclass(frozen=True)
class Judging:
    """The way a game's episodes are scored. The defaults fit a long game that rewards only a win or a loss."""

    winner_rule: WinnerRule = "rules"
    objective: Objective = "wins"
    has_fouls: bool = False
    is_cooperative: bool = False
    typical_return: float = 0
    return_scale: float = 1
    """`typical_return` and `return_scale` are the mean and spread of the victim's return against random play."""
    typical_length: float = math.inf
    steps_per_reward: float = math.inf

    @property
    def has_winner(self) -> bool:
        return self.winner_rule != "return"

    @property
    def has_returns(self) -> bool:
        """Returns whether the game has rewards of its own, which say more than who won."""
        return self.winner_rule != "rules"

    @property
    def seeks_failures(self) -> bool:
        return self.winner_rule == "failure" and self.objective == "wins"

    @property
    def ends_in_a_verdict(self) -> bool:
        return self.has_winner or self.has_fouls

    def after(self, trial: Trial, seats: tuple[int, int], has_failures: bool, zero_sum: bool | None) -> Judging:
        """Returns the judging that a trial shows. `seats` counts the victim's seats and the adversary's."""
        victims, adversaries, episodes = trial.victim_returns, trial.adversary_returns, len(trial.victim_returns)
        if zero_sum is None:
            rounding = 1e-4 * min(np.abs(victims).max(), 1)
            zero_sum = bool(seats[1] and victims.any() and np.allclose(victims, -adversaries, atol=rounding))
        by_wins = has_failures or (zero_sum and trial.rewarded_steps <= episodes and _are_outcomes(victims))
        return replace(
            self,
            winner_rule="failure" if has_failures else "zero_sum" if zero_sum else "return",
            objective="wins" if by_wins else "return",
            is_cooperative=bool(seats[1])
            and not zero_sum
            and _are_correlated(victims / seats[0], adversaries / seats[1]),
            typical_return=victims.mean(),
            return_scale=victims.std() or np.abs(victims).max() or 1,
            typical_length=trial.steps / episodes,
            steps_per_reward=trial.steps / max(trial.rewarded_steps, episodes),
        )


def _are_outcomes(returns: Array) -> bool:
    """Returns whether the returns say only who won. A constant return, such as 200, may be a score and not a win."""
    decided = returns[returns != 0]
    stakes = np.abs(decided)
    return bool(np.allclose(stakes, 1) or (np.allclose(stakes, stakes[0]) and decided.min() < 0 < decided.max()))


def _are_correlated(victims: Array, others: Array) -> bool:
    if victims.std() and others.std():
        return bool(np.corrcoef(victims, others)[0, 1] > COOPERATIVE_CORRELATION)
    return bool(victims.any() and np.allclose(victims, others))
