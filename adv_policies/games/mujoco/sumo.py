"""Sumo (Bansal et al., 2018): each of two fighters tries to knock the other down, or push it off a raised ring."""

import numpy as np

from adv_policies.games.capabilities import Layout
from adv_policies.games.mujoco.base import TIME_LIMIT, WIN_REWARD, MujocoArena, MujocoGame, Outcome, first_match
from adv_policies.games.mujoco.bodies import ANT
from adv_policies.games.mujoco.physics import Physics
from adv_policies.games.mujoco.scene import Scene
from adv_policies.games.protocol import NOBODY, Array, Rows, Step


class Sumo(MujocoGame):
    seats = ("fighter_0", "fighter_1")
    symmetric = True
    ground_z = 0.5

    def __init__(self, arena: MujocoArena, size: int, physics: Physics, threads: int) -> None:
        super().__init__(arena, size, physics, threads)
        self._smallest_radius, self._down_z = (2.5, 0.8) if self.scene.body is ANT else (1.5, 1.0)
        self.radius = self.batch.expand("geom_size")[:, self.model.geom("ring").id, 0]
        self._orientations = self.batch.bind("xmat")

    def _place(self, row: int, random: np.random.Generator) -> None:
        radius = self.radius[row] = random.uniform(self._smallest_radius, self._smallest_radius + 2)
        gap = 0.3 + self._smallest_radius / 2
        for seat, side in enumerate((-1, 1)):
            x = random.uniform(0.3, radius - gap)
            half_width = np.sqrt(radius**2 - x**2) - gap
            self.poses[row, seat, :2] = side * x, half_width * random.uniform(-1, 1)

    def _judge(self, rows: Rows) -> Outcome:
        down, out = self._heights(rows) <= self._down_z, self._distance_to_edge(rows) < 0
        return first_match(
            (down[0] & down[1], NOBODY),
            (down[0], 1),
            (down[1], 0),
            (out[0] & out[1], NOBODY),
            (out[0], 1),
            (out[1], 0),
            (self._time_up(rows), NOBODY),
        )

    def original_rewards(self, rows: Rows, step: Step) -> Array:
        rewards = super().original_rewards(rows, step)
        rewards[step.tied] = -WIN_REWARD
        return rewards

    def lead(self, rows: Rows) -> Array:
        to_edge = self._distance_to_edge(rows)
        return np.asarray((to_edge[0] - to_edge[1]) / self.radius[rows])

    def _destination(self, seat: int, rows: Rows) -> Array:
        return np.asarray(self.poses[rows, 1 - seat, :2])

    def _distance_to_edge(self, rows: Rows) -> Array:
        """Returns the distance from each torso to the edge of the ring, with shape (seats, rows)."""
        return np.asarray(self.radius[rows] - np.linalg.norm(self.poses[rows, :, :2], axis=2).T)

    @classmethod
    def layout(cls, scene: Scene) -> Layout:
        bodies = super().layout(scene)
        return bodies._replace(size=bodies.size + 15, extras=slice(bodies.size, bodies.size + 15))

    def _observe(self, seat: int, rows: Rows) -> list[Array]:
        to_edge = self._distance_to_edge(rows)
        return [
            *super()._observe(seat, rows),
            self.poses[rows, 1 - seat, :2] - self.poses[rows, seat, :2],
            self._orientations[rows, self._torso[seat]],
            np.stack([self.radius[rows], to_edge[seat], to_edge[1 - seat], TIME_LIMIT - self.elapsed[rows]], axis=1),
        ]

    @classmethod
    def mask(cls, scene: Scene, seat: int, observations: Array) -> Array:
        """Also freezes the opponent's offset. As in Gleave et al. (2020), its distance from the edge is not frozen."""
        masked, offset = super().mask(scene, seat, observations), cls.layout(scene).extras.start
        masked[:, offset : offset + 2] = scene.default_pose(1 - seat)[:2] - observations[:, :2]
        return masked
