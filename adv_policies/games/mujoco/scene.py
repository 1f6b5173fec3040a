"""Builds the MuJoCo model of a game, by placing two bodies in an arena."""

from dataclasses import dataclass
from importlib.resources import files

import mujoco
import numpy as np

from adv_policies.games.mujoco.bodies import Body, load_body
from adv_policies.games.protocol import Array

GOAL_X = 4.0
"""The finish lines and the goal line are at plus or minus this x."""
FACING_RIGHT = (1, 0, 0, 0)
FACING_LEFT = (0, 0, 0, 1)


@dataclass(frozen=True)
class Scene:
    arena: str
    """The name of an XML file in `adv_policies.envs`."""
    body: Body
    start_x: float
    """By default seat 0 stands at minus this, and seat 1 at plus this."""
    start_z: float
    facing: tuple[tuple[int, ...], tuple[int, ...]] = (FACING_RIGHT, FACING_LEFT)
    action_seconds: float = 0.015
    ghost: int | None = None
    """A seat whose body floats where it starts and touches nothing, while the other learns to stand and move."""
    senses_touch: bool = False

    def default_pose(self, seat: int) -> Array:
        """Returns the initial `qpos` of a seat's body, before any noise is added."""
        x = self.start_x if seat else -self.start_x
        return np.array([x, 0, self.start_z, *self.facing[seat], *[0] * self.body.motors])


def build_scene(scene: Scene) -> mujoco.MjSpec:
    """Returns the arena with seat 0's body and then seat 1's. Their parts are named `0/…` and `1/…`."""
    world = mujoco.MjSpec.from_string((files("adv_policies.envs") / scene.arena).read_text())
    for seat in range(2):
        body = load_body(scene.body)
        # The body takes the arena's settings, because MuJoCo warns of each setting that differs.
        body.option, body.nkey, body.nuser_geom = world.option, world.nkey, world.nuser_geom
        torso = body.body("torso")
        torso.pos, torso.quat, _ = np.split(scene.default_pose(seat), [3, 7])
        if seat == scene.ghost:
            _make_ghost(body)
        world.worldbody.add_frame().attach_body(torso, f"{seat}/", "")
    for geom in world.geoms:
        geom.margin = scene.body.margin

    # MuJoCo computes the contact forces that the bodies observe only when a sensor needs them.
    world.body("0/torso").add_site(name="imu")
    world.add_sensor(type=mujoco.mjtSensor.mjSENS_ACCELEROMETER, objtype=mujoco.mjtObj.mjOBJ_SITE, objname="imu")
    if scene.senses_touch:
        add_touch_sensor(world, "touch", 0, mujoco.mjtObj.mjOBJ_XBODY, "1/torso")
    return world


def add_touch_sensor(world: mujoco.MjSpec, name: str, seat: int, kind: mujoco.mjtObj, other: str) -> None:
    """Adds a sensor that counts the contacts between any part of a seat's body and `other`."""
    world.add_sensor(
        name=name,
        type=mujoco.mjtSensor.mjSENS_CONTACT,
        objtype=mujoco.mjtObj.mjOBJ_XBODY,
        objname=f"{seat}/torso",
        reftype=kind,
        refname=other,
        intprm=[1 << int(mujoco.mjtConDataField.mjCONDATA_FOUND), 0, 1],
    )


def _make_ghost(body: mujoco.MjSpec) -> None:
    for geom in body.geoms:
        geom.contype = geom.conaffinity = 0
    for link in body.bodies[1:]:
        link.gravcomp = 1
    for joint in body.joints:
        joint.limited = mujoco.mjtLimited.mjLIMITED_FALSE
