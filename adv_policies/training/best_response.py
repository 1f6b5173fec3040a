"""Trains a best response: PPO on one side of a game against frozen policies, in stages, within a budget."""

import math
from collections.abc import Sequence
from typing import Any

from adv_policies.evaluation.criterion import Criterion
from adv_policies.evaluation.scoring import SeedStream, Tally
from adv_policies.policies.wrappers import ActionRepeat
from adv_policies.runs.archive import Arrays, from_under, under
from adv_policies.runs.isolation import isolated
from adv_policies.training.fine_tuner import FineTuner
from adv_policies.training.history import RECENT_EPISODES, Budget, History, Totals
from adv_policies.training.learner import Learner
from adv_policies.training.learner_seat import LearnerSeat
from adv_policies.training.loop import Lap, Training
from adv_policies.training.recipe import Stage
from adv_policies.training.seat_env import SeatVecEnv

NEARLY_SPENT = 0.99
COLLAPSE = 0.05
"""If the training win rate ends this far below its peak, the policy from the peak is tried too."""


class BestResponse(Training):
    """Trains a new policy, or fine-tunes a copy of `start`."""

    def __init__(
        self, side: LearnerSeat, stages: Sequence[Stage], budget: Budget, seed: int, start: ActionRepeat | None = None
    ) -> None:
        self.side, self._stages, self.seed, self._budget, self._start = side, stages, seed, budget, start
        self._ends = [budget.part(stage.until, stage.until_step) for stage in stages]
        self.history = History()
        self._last: Arrays = {}
        self._best: Arrays = {}
        """The learner's state when its win rate in the last stage was highest."""
        self._best_win_rate = 0.0
        self._current: tuple[int, Learner] | None = None

    @property
    def spent(self) -> Totals:
        return self.history.now

    @property
    def fraction_spent(self) -> float:
        # However small the budget, it must not all go to the critic, and leave the policy as it was.
        actor_is_untrained = (
            self._stages[self._last_stage].recipe.ppo.critic_only and not self._stages[-1].recipe.ppo.critic_only
        )
        return min(self._budget.fraction_spent(self.spent), NEARLY_SPENT if actor_is_untrained else math.inf)

    def update(self, lap: Lap) -> dict[str, float]:
        stage = self._stage_after(self.spent)
        learner, end = self._learner(stage), self._ends[stage]
        start = self.history.first(lambda point: self._stage_after(point) >= stage)
        at_start, now = end.fraction_spent(start), end.fraction_spent(self.spent)
        learner.env.tally, learner.env.returns = Tally(), 0
        diagnostics = learner.update(progress=(now - at_start) / (1 - at_start) if at_start < 1 else 0)
        self.history.add(learner.env.tally, lap(), learner.env.returns)
        self._last, win_rate = learner.state(), self.history.win_rate()
        comparable = self._stages[stage].until == 1 and self.spent.episodes - start.episodes >= RECENT_EPISODES
        if comparable and win_rate > self._best_win_rate:
            self._best, self._best_win_rate = self._last, win_rate
        if self.side.arena.judging.has_winner:
            diagnostics["rollout/win_rate"] = win_rate
        return diagnostics | {"rollout/return": self.history.recent_mean("returns")}

    def describe(self) -> str:
        return describe_recent(self.history, self.side)

    def policy(self, deterministic: bool) -> ActionRepeat:
        """Returns the current policy."""
        with isolated(self.seed):
            return self._learner(self._last_stage).policy(deterministic)

    def candidates(self, is_over: bool = True) -> dict[str, ActionRepeat]:
        """Returns the policies to choose from, each under a description."""
        found = {"last, mean action": self.policy(True)}
        if not is_over and self.side.arena.spec.favours_mean_action:
            return found
        found["last, sampling"] = self.policy(False)
        if is_over and self._best and self._best_win_rate > self.history.win_rate() + COLLAPSE:
            with isolated(self.seed):
                best = self._new_learner(self._stages[-1], self._best)
            found |= {"best, mean action": best.policy(True), "best, sampling": best.policy(False)}
        return found

    def state(self) -> tuple[dict[str, Any], Arrays]:
        header: dict[str, Any] = {"history": self.history.points, "best_win_rate": self._best_win_rate}
        if pool := self.side.pool:
            header["pool"] = pool.win_rates()
        return header, under("last", self._last) | under("best", self._best)

    def restore(self, header: dict[str, Any], arrays: Arrays) -> None:
        self.history = History([Totals(*point) for point in header["history"]])
        self._last, self._best = from_under("last", arrays), from_under("best", arrays)
        self._best_win_rate, self._current = header["best_win_rate"], None
        if pool := self.side.pool:
            pool.restore(header.get("pool", {}))

    @property
    def _last_stage(self) -> int:
        """The stage of the latest update. A very small budget may end before the final stage starts."""
        return self._stage_after(self.history.points[-2:][0])

    def _stage_after(self, point: Totals) -> int:
        return next((stage for stage, end in enumerate(self._ends) if not end.is_spent(point)), len(self._ends) - 1)

    def _learner(self, stage: int) -> Learner:
        if self._current is None or self._current[0] != stage:
            self._current = stage, self._new_learner(self._stages[stage], self._last)
        return self._current[1]

    def _new_learner(self, stage: Stage, state: Arrays) -> Learner:
        seat_seed, ppo_seed = SeedStream.TRAINING.seed(self.seed, len(self.history.points)).generate_state(2).tolist()
        recipe = stage.recipe
        env = SeatVecEnv(self.side, recipe.ppo.envs, recipe, seat_seed)
        learner = FineTuner(env, recipe, ppo_seed, self._start) if self._start else Learner(env, recipe, ppo_seed)
        if state:
            learner.restore(state)
        return learner


def describe_recent(history: History, side: LearnerSeat) -> str:
    """Returns the recent win rate or return, for a progress bar."""
    criterion = Criterion.of(side.arena.judging)
    figure = criterion.shown(history.recent_mean(criterion.total_keys[0]))
    return f"{'win rate' if criterion.is_rate else 'return'} {figure} in training"
