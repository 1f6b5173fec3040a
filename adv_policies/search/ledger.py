"""Keeps the accounts of a search: what its candidates have spent, what is left, and how long a trial may be."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from adv_policies.evaluation.measuring import side_episodes
from adv_policies.search.result import Entry
from adv_policies.search.trials import FEWEST_EPISODES
from adv_policies.training.history import Budget, Totals

FASTEST_TRAINING = 25_000
"""A limit on minutes is converted to steps at the rate of the first trials, up to this many steps a second."""
TRIAL_SHARE, FINAL_TRIAL_SHARE, MOST_TRIAL_EPISODES = 0.003, 0.0075, 10_000
"""The part of the budget that one attacker's trial gets, before the final round and in it."""
FINALISTS, LEAST_FOR_TRAINING = 3, 0.5


@dataclass
class Ledger:
    budget: Budget
    entries: Collection[Entry]
    """A live view of the candidates that have entered."""
    counts_trials: bool
    episodes: int
    """How many episodes the winner will be scored on."""
    steps: float = 0
    """The budget in steps. For a limit on minutes it is an estimate."""

    @property
    def spent(self) -> Totals:
        return Totals.total(x.spent if self.counts_trials else x.training for x in self.entries)

    def estimate_steps(self) -> float:
        played = self._trials()
        rate = min(played.steps / played.seconds, FASTEST_TRAINING) if played.steps else FASTEST_TRAINING / 2
        return min(self.budget.steps or math.inf, 60 * rate * (self.budget.minutes or math.inf))

    def available(self) -> float:
        """Returns the part of the budget that is left for training, once the final trials are set aside."""
        trained = self.budget.fraction_spent(Totals.total(x.training for x in self.entries))
        if not self.counts_trials:
            return max(1 - trained, 1e-9)
        played = self._trials()
        final = FINALISTS * self.final_episodes() * played.steps / max(played.episodes, 1) / self.steps
        return max(1 - self.budget.fraction_spent(self.spent) - final, LEAST_FOR_TRAINING - trained, 1e-9)

    def round_episodes(self, training: Totals) -> int:
        """Returns the length of a learner's trial. It grows with the budget, as better learners differ by less."""
        return self._episodes(TRIAL_SHARE, training, min(side_episodes(self.episodes), 2 * FEWEST_EPISODES))

    def final_episodes(self) -> int:
        return self._episodes(FINAL_TRIAL_SHARE, self._trials(), side_episodes(self.episodes))

    def _episodes(self, share: float, played: Totals, fewest: int) -> int:
        if not self.counts_trials:
            return side_episodes(self.episodes)
        return max(fewest, min(int(share * self.steps * played.episodes / max(played.steps, 1)), MOST_TRIAL_EPISODES))

    def _trials(self) -> Totals:
        return Totals.total(entry.trials for entry in self.entries)
