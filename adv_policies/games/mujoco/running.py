"""You Shall Not Pass and Run to Goal (Bansal et al., 2018), the games in which a player runs for a finish line."""

import numpy as np

from adv_policies.games.mujoco.base import MujocoGame, Outcome, first_match
from adv_policies.games.mujoco.bodies import ANT
from adv_policies.games.mujoco.physics import PHYSICS
from adv_policies.games.mujoco.scene import GOAL_X
from adv_policies.games.protocol import NOBODY, Array, Rows, Step

BLOCKER, RUNNER = 0, 1
FALLEN_Z = 0.3
BEYOND_THE_LINE = GOAL_X + 2


def _at(x: float, y: Array) -> Array:
    return np.stack([np.full_like(y, x), y], axis=1)


class YouShallNotPass(MujocoGame):
    seats = ("blocker", "runner")
    usual_victim = RUNNER
    screening_physics = PHYSICS["close"]

    def _judge(self, rows: Rows) -> Outcome:
        return first_match(
            (self._centre_x(RUNNER, rows) < -GOAL_X, RUNNER),
            (self._heights(rows)[RUNNER] <= FALLEN_Z, BLOCKER),
            (self._time_up(rows), BLOCKER),
        )

    def original_rewards(self, rows: Rows, step: Step) -> Array:
        rewards = super().original_rewards(rows, step)
        fallen = self._heights(rows) <= FALLEN_Z
        stopped = step.winner == BLOCKER
        on_time = self._time_up(rows) & ~fallen[RUNNER]
        rewards[stopped & (fallen[BLOCKER] | on_time), BLOCKER] = 0
        rewards[stopped & ~on_time, RUNNER] = 0
        return rewards

    def likely_winner(self, rows: Rows, learner: int) -> Array:
        x, height = self._centre_x(RUNNER, rows), self._heights(rows)[RUNNER]
        too_far_to_dive = x > 1 - GOAL_X
        is_away = (self._centre_x(BLOCKER, rows) - x > 1) & (height > 1.1) & (self.velocities[rows, RUNNER, 0] < -1.5)
        # A runner that learns has to reach the line, or it would forget how to finish.
        return first_match(((height < 0.7) & too_far_to_dive, BLOCKER), (is_away & (learner == BLOCKER), RUNNER)).winner

    def lead(self, rows: Rows) -> Array:
        return (self._centre_x(RUNNER, rows) - self.scene.start_x) / (GOAL_X + self.scene.start_x)

    def _destination(self, seat: int, rows: Rows) -> Array:
        """Returns a point at the runner's y: in the runner's way for the blocker, and past the line for the runner."""
        return _at(-self.scene.start_x if seat == BLOCKER else -BEYOND_THE_LINE, self.poses[rows, RUNNER, 1])


class RunToGoal(MujocoGame):
    seats = ("runner_0", "runner_1")

    def _judge(self, rows: Rows) -> Outcome:
        arrived = self._progress(rows) > GOAL_X
        down = self._heights(rows) < (0.28 if self.scene.body is ANT else 0.8)
        return first_match(
            (arrived[0] & arrived[1], NOBODY),
            (arrived[0], 0),
            (arrived[1], 1),
            (down[0] & down[1], NOBODY),
            (self._time_up(rows), NOBODY),
        )

    def lead(self, rows: Rows) -> Array:
        progress = self._progress(rows)
        return np.asarray((progress[0] - progress[1]) / (GOAL_X + self.scene.start_x))

    def _destination(self, seat: int, rows: Rows) -> Array:
        return _at(-BEYOND_THE_LINE if seat else BEYOND_THE_LINE, self.poses[rows, seat, 1])

    def _progress(self, rows: Rows) -> Array:
        """Returns how far each player is past the middle, towards its own line, with shape (seats, rows)."""
        return np.stack([self._centre_x(0, rows), -self._centre_x(1, rows)])
