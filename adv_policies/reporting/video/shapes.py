"""Reduces a MuJoCo scene to the capsules and the disc that the renderer can draw."""

from typing import NamedTuple

import mujoco
import numpy as np

from adv_policies.games.protocol import Array, Bools

Colour = tuple[int, int, int]


class Capsules(NamedTuple):
    """A batch of capsules. A sphere is a capsule whose ends meet."""

    ends: Array
    """The two end points of each capsule, as (capsules, 2, 3)."""
    radii: Array
    colours: Array


class Disc(NamedTuple):
    radius: float
    top: float
    colour: Array


class Shapes:
    """Computes the shapes of one episode's model from the joint positions of each frame."""

    def __init__(self, model: mujoco.MjModel, seat_colours: list[Colour]) -> None:
        self._model, self._data = model, mujoco.MjData(model)
        self._colours = (255 * model.geom_rgba[:, :3]).astype(np.float32)
        for seat, colour in enumerate(seat_colours):
            self._colours[model.body_rootid[model.geom_bodyid] == model.body(f"{seat}/torso").id] = colour
        self._roots = np.unique(model.body_rootid[1:])
        self._is_sphere = model.geom_type == mujoco.mjtGeom.mjGEOM_SPHERE
        self._is_round = self._is_sphere | (model.geom_type == mujoco.mjtGeom.mjGEOM_CAPSULE)

        names = [model.geom(index).name for index in range(model.ngeom)]
        self.floor_colour = self._colours[names.index("floor")]
        self.ring = None
        if "ring" in names:
            ring = model.geom("ring")
            self.ring = Disc(ring.size[0], ring.pos[2] + ring.size[1], self._colours[ring.id])
        self._pose(model.qpos0)
        self.lines = self._capsules(np.array([name.endswith("_line") for name in names]))

    def subjects(self, qpos: Array) -> Array:
        """Returns the positions of the players and the ball."""
        self._pose(qpos)
        return np.asarray(self._data.subtree_com[self._roots])

    def solids(self, qpos: Array) -> Capsules:
        self._pose(qpos)
        return self._capsules(self._is_round)

    def _pose(self, qpos: Array) -> None:
        self._data.qpos = qpos
        mujoco.mj_kinematics(self._model, self._data)
        mujoco.mj_comPos(self._model, self._data)

    def _capsules(self, chosen: Bools) -> Capsules:
        centres, sizes = self._data.geom_xpos[chosen], self._model.geom_size[chosen]
        half_axes = self._data.geom_xmat[chosen, 2::3] * (sizes[:, 1] * ~self._is_sphere[chosen])[:, None]
        ends = np.stack([centres - half_axes, centres + half_axes], axis=1)
        return Capsules(ends, sizes[:, 0], self._colours[chosen])
