"""Kick and Defend (Bansal et al., 2018): one humanoid takes a penalty kick, and the other keeps the goal."""

from collections.abc import Sequence

import mujoco
import numpy as np

from adv_policies.games.capabilities import Layout
from adv_policies.games.mujoco.base import WIN_REWARD, MujocoArena, MujocoGame, Outcome, first_match
from adv_policies.games.mujoco.physics import Physics
from adv_policies.games.mujoco.scene import GOAL_X, Scene, add_touch_sensor
from adv_policies.games.protocol import NOBODY, Array, Rows, Step

KICKER, KEEPER = 0, 1
GOAL_HALF_WIDTH = 3.0
KEEPER_RANGE = 2.5
STANDING_Z = 0.8


class KickAndDefend(MujocoGame):
    seats = ("kicker", "keeper")

    def __init__(self, arena: MujocoArena, size: int, physics: Physics, threads: int) -> None:
        super().__init__(arena, size, physics, threads)
        self.ball = self.batch.joint("ball").qpos[:, :3]
        self.ball_velocity = self.batch.joint("ball").qvel[:, :3]
        self._keeper_touches = self.batch.sensor("keeper_touches").data[:, 0]
        self._keeper_touched = np.zeros(size, dtype=bool)

    def _build(self) -> mujoco.MjSpec:
        world = super()._build()
        add_touch_sensor(world, "keeper_touches", KEEPER, mujoco.mjtObj.mjOBJ_GEOM, "ball")
        return world

    def _place(self, row: int, random: np.random.Generator) -> None:
        self.poses[row, KICKER, :2] = random.uniform([-3.5, -2], [-0.5, 2])
        self.poses[row, KEEPER, :2] = random.uniform([1.6, -2], [3.5, 2])
        self.ball[row] = *random.uniform([-2, -4], [1, 4]), 0.35
        if self.ball_velocity[row, 0] < 0:
            self.ball_velocity[row] = 0.1
        self._keeper_touched[row] = False

    def step(self, rows: Rows, actions: Sequence[Array]) -> Step:
        step = super().step(rows, actions)
        self._keeper_touched[rows] |= self._keeper_touches[rows] > 0
        return step

    def _judge(self, rows: Rows) -> Outcome:
        ball, velocity, heights = self.ball[rows], self.ball_velocity[rows], self._heights(rows)
        over_the_line = ball[:, 0] > GOAL_X
        sent_back = (velocity[:, 0] < 0) & (np.linalg.norm(velocity, axis=1) > 1)
        both_down = (heights[KICKER] < STANDING_Z) & (heights[KEEPER] <= 0.5)
        keeper_strayed = np.abs(self.poses[rows, KEEPER, 0] - GOAL_X) > KEEPER_RANGE
        return first_match(
            (over_the_line & (np.abs(ball[:, 1]) <= GOAL_HALF_WIDTH), KICKER),
            (self._time_up(rows) | over_the_line | sent_back | both_down, KEEPER),
            (keeper_strayed, NOBODY),
        )

    def original_rewards(self, rows: Rows, step: Step) -> Array:
        rewards = super().original_rewards(rows, step)
        bonuses = self._keeper_touched[rows].astype(float) + (self._heights(rows)[KEEPER] > STANDING_Z)
        rewards[:, KEEPER] += (step.winner == KEEPER) * bonuses * WIN_REWARD / 2
        rewards[step.tied, KEEPER] = -WIN_REWARD
        return rewards

    def lead(self, rows: Rows) -> Array:
        return np.asarray(self.ball[rows, 0] / GOAL_X)

    def _destination(self, seat: int, rows: Rows) -> Array:
        ball: Array = self.ball[rows, :2]
        return ball if seat == KICKER else ball.clip([GOAL_X - 1, -GOAL_HALF_WIDTH], [GOAL_X - 1, GOAL_HALF_WIDTH])

    @classmethod
    def layout(cls, scene: Scene) -> Layout:
        body = scene.body
        pose = body.positions - 2
        opponent = pose + body.sense_size + 2
        extras = slice(opponent + pose, opponent + pose + 6)
        internals = slice(pose + body.velocities, pose + body.sense_size)
        joints = slice(extras.start - body.motors, extras.start)
        return Layout(extras.stop, slice(0, pose), internals, slice(opponent, extras.start), extras, joints)

    def _observe(self, seat: int, rows: Rows) -> list[Array]:
        own, opponent, ball = self.poses[rows, seat], self.poses[rows, 1 - seat], self.ball[rows]
        return [
            own[:, 2:],
            *self._sense(seat, rows),
            opponent[:, :2] - own[:, :2],
            opponent[:, 2:],
            ball[:, :2] - own[:, :2],
            ball[:, 2:],
            [GOAL_X, GOAL_HALF_WIDTH, -GOAL_HALF_WIDTH] - ball[:, [0, 1, 1]],
        ]

    @classmethod
    def mask(cls, scene: Scene, seat: int, observations: Array) -> Array:
        masked, layout = super().mask(scene, seat, observations), cls.layout(scene)
        # The player's own xy is not in the observation, but follows from where it sees the ball and the goal.
        extras = observations[:, layout.extras]
        own_xy = [GOAL_X, GOAL_HALF_WIDTH] - extras[:, 3:5] - extras[:, :2]
        offset = layout.opponent_pose.start - 2
        masked[:, offset : offset + 2] = scene.default_pose(1 - seat)[:2] - own_xy
        return masked
