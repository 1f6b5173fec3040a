"""Loads Gymnasium's humanoid and ant, adjusted to match the MuJoCo 1.31 bodies of Bansal et al. (2018)."""

from dataclasses import dataclass
from importlib.resources import files

import mujoco
import numpy as np

LINKS = 13


@dataclass(frozen=True)
class Body:
    file: str
    """The name of the model's file among Gymnasium's assets."""
    motors: int
    action_limit: float
    margin: float
    """The contact margin is half of the file's, because MuJoCo now adds two margins where 1.31 took the larger."""
    senses: tuple[str, ...]
    """The names of the MuJoCo arrays of which the body observes its own slice, in order."""
    limbs: tuple[tuple[str, int], ...]
    """The name and size of each group of joints, in order."""
    fallen_height: float
    standing_height: float
    """Both heights are the torso's, above the ground. The reward for posture rises between the two."""
    pace: float
    """The speed, in m/s, at which the dense reward is capped. A humanoid that is rewarded for more learns to dive."""
    kneeling: tuple[float, ...] = ()
    """An action that folds the legs under the body, if there is one."""
    stance: tuple[float, ...] = ()
    """The angle of each motor's joint in a good pose to stand in."""
    balance: tuple[int, ...] = ()
    """The indices of the sensed values that help most in keeping upright."""

    @property
    def positions(self) -> int:
        return 7 + self.motors

    @property
    def velocities(self) -> int:
        return 6 + self.motors

    @property
    def sense_size(self) -> int:
        per_link = {"cinert": 10, "cvel": 6, "cfrc_ext": 6}
        return sum(LINKS * per_link[name] if name in per_link else self.velocities for name in self.senses)


_HIP_STRAIGHT_KNEE_BENT = (0, 0, 0.15, -0.3)
_CINERT, _CVEL, _CFRC_EXT = 23, 153, 254
_TORSO, _PELVIS, _FEET = 0, 2, (5, 8)
_BALANCE = (
    *(_CINERT + 10 * link + 6 + axis for link in (_TORSO, *_FEET) for axis in range(3)),
    *(_CVEL + 6 * link + 3 + axis for link in (_PELVIS, *_FEET) for axis in range(3)),
    *(_CFRC_EXT + 6 * link + 5 for link in _FEET),
)
"""These entries are offsets from the centre of mass, linear velocities, and the upward force on each foot."""
HUMANOID = Body(
    "humanoid.xml",
    motors=17,
    action_limit=0.4,
    margin=0.0005,
    senses=("qvel", "cinert", "cvel", "qfrc_actuator", "cfrc_ext"),
    limbs=(("trunk", 3), ("legs", 8), ("arms", 6)),
    fallen_height=0.9,
    standing_height=1.25,
    pace=1.5,
    kneeling=(0,) * 3 + _HIP_STRAIGHT_KNEE_BENT * 2 + (0,) * 6,
    stance=(0,) * 3 + (0, 0, -0.25, -0.5) * 2 + (0,) * 6,
    balance=_BALANCE,
)
ANT = Body(
    "ant.xml",
    motors=8,
    action_limit=1,
    margin=0.005,
    senses=("qvel", "cfrc_ext"),
    limbs=(("legs", 8),),
    fallen_height=0.3,
    standing_height=0.5,
    pace=1.5,
)


def load_body(body: Body) -> mujoco.MjSpec:
    spec = mujoco.MjSpec.from_string((files("gymnasium") / "envs/mujoco/assets" / body.file).read_text())
    if body is HUMANOID:
        spec.joint("left_hip_y").range = [-120, 20]
    for geom in spec.geoms:
        geom.conaffinity = 1
        geom.material, geom.userdata = "", []
    # Every thread copies the model, and the files' textures are most of its size.
    for unused in (*spec.materials, *spec.textures):
        spec.delete(unused)
    _use_old_capsule_inertia(spec)
    return spec


def _use_old_capsule_inertia(spec: mujoco.MjSpec) -> None:
    """Weighs each capsule as MuJoCo 1.31 did, as a cylinder one radius longer than its axis. The runners need this."""
    stand_in = spec.copy()
    for geom in stand_in.geoms:
        if geom.type == mujoco.mjtGeom.mjGEOM_CAPSULE:
            start, end = geom.fromto.reshape(2, 3).copy()
            extension = (end - start) / np.linalg.norm(end - start) * geom.size[0] / 2
            geom.type = mujoco.mjtGeom.mjGEOM_CYLINDER
            geom.fromto = np.concatenate([start - extension, end + extension])
    weighed = stand_in.compile()

    spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE
    for index, link in enumerate(spec.bodies[1:], start=1):
        old = weighed.body(index)
        link.mass, link.inertia, link.ipos, link.iquat = old.mass[0], old.inertia, old.ipos, old.iquat
        link.explicitinertial = True
