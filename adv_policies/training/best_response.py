"""The one training routine: PPO in one seat against a frozen policy, within a budget, with checkpoints."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

from adv_policies.analysis.scoring import Purpose, Tally
from adv_policies.games.mujoco.physics import PHYSICS
from adv_policies.policies.matchup import Matchup
from adv_policies.policies.wrappers import Held
from adv_policies.runs.archive import Arrays, Format, from_under, under
from adv_policies.runs.isolation import isolated
from adv_policies.training.history import RECENT_EPISODES, Budget, History, Point
from adv_policies.training.learner import Learner
from adv_policies.training.recipes import Stage
from adv_policies.training.seat import SeatVecEnv

CHECKPOINT = Format("checkpoint", 1)
SECONDS_BETWEEN_CHECKPOINTS = 10
COLLAPSE = 0.05
"""A fall in the training win rate beyond its noise, after which the earlier adversary is worth trying."""

Watcher = Callable[[History, dict[str, float]], None]
"""Told of each update, with PPO's diagnostics."""


class BestResponse:
    """Starts from `checkpoint` if that file is there."""

    def __init__(self, matchup: Matchup, stages: Sequence[Stage], budget: Budget, seed: int, checkpoint: Path) -> None:
        self._matchup, self._stages, self._budget, self._seed, self._file = matchup, stages, budget, seed, checkpoint
        self.history = History()
        self._last: Arrays = {}
        self._best: Arrays = {}
        """The learner when its win rate in the last stage was highest."""
        self._best_win_rate = 0.0
        if checkpoint.exists():
            header, arrays = CHECKPOINT.read(checkpoint)
            self.history = History([Point(*point) for point in header["history"]])
            self._last, self._best = from_under("last", arrays), from_under("best", arrays)
            self._best_win_rate = header["best_win_rate"]

    def train(self, watch: Watcher) -> None:
        start = self.history.points[0]
        with isolated(self._seed):
            for stage in self._stages:
                end = self._end_of(stage)
                if not end.is_spent(self.history.now):
                    self._train(stage, start, end, watch)
                start = next(point for point in self.history.points if end.is_spent(point))

    def candidates(self) -> dict[str, Held]:
        """The adversaries to choose from, by what each is."""
        with isolated(self._seed):
            learner = self._learner(self._stage_reached())
            found = {"last, mean action": learner.policy(True), "last, sampling": learner.policy(False)}
            if self._best and self._best_win_rate > self.history.win_rate() + COLLAPSE:
                learner.restore(self._best)
                found |= {"best, mean action": learner.policy(True), "best, sampling": learner.policy(False)}
        return found

    def _stage_reached(self) -> Stage:
        """The one that the last update was in. A very small budget may end before the last stage starts."""
        return next(stage for stage in self._stages if not self._end_of(stage).is_spent(self.history.points[-2]))

    def _end_of(self, stage: Stage) -> Budget:
        return self._budget.part(stage.until, stage.until_step)

    def _train(self, stage: Stage, start: Point, end: Budget, watch: Watcher) -> None:
        clock = saved = time.monotonic()
        learner, episodes_before = self._learner(stage), self.history.now.episodes
        while not end.is_spent(self.history.now):
            learner.seat.tally = Tally()
            then, now = end.fraction_spent(start), end.fraction_spent(self.history.now)
            diagnostics = learner.update(progress=(now - then) / (1 - then))
            before, clock = clock, time.monotonic()
            self.history.add(learner.seat.tally, clock - before)
            self._last = learner.state()
            comparable = stage.until == 1 and self.history.now.episodes - episodes_before >= RECENT_EPISODES
            if comparable and (win_rate := self.history.win_rate()) > self._best_win_rate:
                self._best, self._best_win_rate = self._last, win_rate
            if clock - saved >= SECONDS_BETWEEN_CHECKPOINTS or end.is_spent(self.history.now):
                saved = clock
                self._save()
            watch(self.history, diagnostics)

    def _learner(self, stage: Stage) -> Learner:
        seat_seed, ppo_seed = Purpose.TRAINING.seed(self._seed, len(self.history.points)).generate_state(2).tolist()
        recipe = stage.recipe
        seat = SeatVecEnv(self._matchup, recipe.envs, PHYSICS[recipe.physics], recipe, seat_seed)
        learner = Learner(seat, recipe, ppo_seed)
        if self._last:
            learner.restore(self._last)
        return learner

    def _save(self) -> None:
        header = {"history": self.history.points, "best_win_rate": self._best_win_rate}
        CHECKPOINT.write(self._file, header, under("last", self._last) | under("best", self._best))
