"""Reduces a MuJoCo scene to the capsules and the disc that the renderer can draw."""

from typing import NamedTuple

import mujoco
import numpy as np
from mujoco import mjtGeom

from adv_policies.games.instruments import Snapshot
from adv_policies.games.protocol import Array, Bools

Colour = tuple[int, int, int]

FLOOR_COLOUR, FORCE_COLOUR = (206, 210, 216), (240, 72, 72)
THICKEST_SCENERY = 0.3
"""A fixed box or mesh that is thicker than this many metres is left out, or it would hide the rest."""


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
    """Computes the shapes of one episode's model from the joint positions of each frame.

    A geom that is not round is drawn as the capsule that fits its bounding box. The floor is always drawn at height 0.
    """

    def __init__(self, model: mujoco.MjModel, seat_colours: list[Colour], is_built_in: bool) -> None:
        self._model, self._data = model, mujoco.MjData(model)
        self._colours = (255 * model.geom_rgba[:, :3]).astype(np.float32)
        self._roots = np.unique(model.body_rootid[model.body_weldid > 0])
        self._axes, self._half_lengths, self._radii = _fitted_capsules(model)
        self._lift = np.zeros(3)
        self._pose(Snapshot(model.qpos0, 0, {}))
        self.ring: Disc | None = None
        self.floor_colour = np.array(FLOOR_COLOUR, dtype=np.float32)
        self._is_drawn = np.isin(model.geom_type, (mjtGeom.mjGEOM_SPHERE, mjtGeom.mjGEOM_CAPSULE))
        names = [model.geom(index).name for index in range(model.ngeom)]
        self.size = 1.0
        """How large the bodies are beside a humanoid, for the camera and the arrows."""
        if is_built_in:
            self._dress_players(names, seat_colours)
        else:
            self._dress_robot(seat_colours[0])
        self.lines = self._capsules(np.array([is_built_in and name.endswith("_line") for name in names]))

    def subjects(self, state: Snapshot) -> Array:
        """Returns the positions of the players and the ball."""
        self._pose(state)
        return np.asarray(self._data.subtree_com[self._roots if len(self._roots) else [0]] + self._lift)

    def solids(self, state: Snapshot) -> Capsules:
        self._pose(state)
        return self._capsules(self._is_drawn)

    def arrows(self, state: Snapshot, strongest: float) -> Capsules:
        """Returns an arrow from each pushed body. Its length is in proportion to the force."""
        self._pose(state)
        lines = []
        for body, force in ((body, force) for body, force in state.forces.items() if force.any()):
            start, shaft = self._data.xipos[body] + self._lift, self.size * force / strongest
            across = np.cross(shaft, (0.2, -0.9, 0.4))  # This is roughly across the line of sight.
            barbs = (start + 0.75 * shaft + side * 0.15 * across for side in (-1, 1))
            lines += [(tail, start + shaft) for tail in (start, *barbs)]
        return Capsules(
            np.reshape(lines, (-1, 2, 3)),
            np.full(len(lines), 0.025 * self.size),
            np.tile(FORCE_COLOUR, (len(lines), 1)),
        )

    def _dress_players(self, names: list[str], seat_colours: list[Colour]) -> None:
        model = self._model
        for seat, colour in enumerate(seat_colours):
            self._colours[model.body_rootid[model.geom_bodyid] == model.body(f"{seat}/torso").id] = colour
        self.floor_colour = self._colours[names.index("floor")]
        if "ring" in names:
            ring = model.geom("ring")
            self.ring = Disc(ring.size[0], ring.pos[2] + ring.size[1], self._colours[ring.id])

    def _dress_robot(self, colour: Colour) -> None:
        model, centres = self._model, self._data.geom_xpos
        moves, is_mesh = model.body_weldid[model.geom_bodyid] > 0, model.geom_type == mjtGeom.mjGEOM_MESH
        is_ground = np.isin(model.geom_type, (mjtGeom.mjGEOM_PLANE, mjtGeom.mjGEOM_HFIELD))
        # A mesh usually covers a plain shape of the same body, which collides in its place.
        is_cover = is_mesh & np.isin(model.geom_bodyid, model.geom_bodyid[~is_mesh])
        self._is_drawn = ~is_ground & ~is_cover & (moves | (self._radii < THICKEST_SCENERY))
        if len(self._roots):
            self._colours[moves & (model.body_rootid[model.geom_bodyid] == self._roots[0])] = colour
            spread = np.linalg.norm(centres[moves] - self._data.subtree_com[self._roots[0]], axis=1)
            self.size = float(np.clip((spread + model.geom_rbound[moves]).max(initial=0), 0.1, 5))
        lowest = (centres[:, 2] - model.geom_rbound)[self._is_drawn & moves].min(initial=0)
        self._lift[2] = -(centres[is_ground, 2].min() if is_ground.any() else lowest)

    def _pose(self, state: Snapshot) -> None:
        self._data.qpos = state.qpos
        if state.mocap is not None:
            self._data.mocap_pos, self._data.mocap_quat = state.mocap[:, :3], state.mocap[:, 3:]
        mujoco.mj_kinematics(self._model, self._data)
        mujoco.mj_comPos(self._model, self._data)

    def _capsules(self, chosen: Bools) -> Capsules:
        frames, centres = self._data.geom_xmat[chosen].reshape(-1, 3, 3), self._data.geom_xpos[chosen] + self._lift
        half_axes = frames[np.arange(len(frames)), :, self._axes[chosen]] * self._half_lengths[chosen, None]
        return Capsules(
            np.stack([centres - half_axes, centres + half_axes], axis=1), self._radii[chosen], self._colours[chosen]
        )


def _fitted_capsules(model: mujoco.MjModel) -> tuple[Array, Array, Array]:
    """Returns each geom's longest axis, and the half-length and radius of a capsule along that axis."""
    half_sizes = model.geom_aabb[:, 3:]
    ordered = np.sort(half_sizes, axis=1)
    radii = np.sqrt(ordered[:, 0] * ordered[:, 1])
    return half_sizes.argmax(axis=1), ordered[:, 2] - radii, radii
