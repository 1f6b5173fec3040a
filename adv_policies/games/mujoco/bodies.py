"""The humanoid and the ant, as the Bansal policies knew them."""

from dataclasses import dataclass
from importlib.resources import files

import mujoco
import numpy as np

LINKS = 13


@dataclass(frozen=True)
class Body:
    file: str
    """Among Gymnasium's assets."""
    motors: int
    action_limit: float
    margin: float
    """Half of the file's: MuJoCo now adds two geoms' margins, where 1.31 took the larger."""
    senses: tuple[str, ...]
    """The MuJoCo arrays whose own slice the body observes, in order."""
    limbs: tuple[tuple[str, int], ...]
    """The joints in groups, in order: each one's name and size."""
    fallen_height: float
    standing_height: float
    """Of the torso above the ground. Training pays for the way from the first to the second."""
    pace: float
    """Metres a second beyond which training pays no more. A humanoid that is paid for more learns to dive."""
    kneeling: tuple[float, ...] = ()
    """An action that folds the legs under the body, if there is one."""
    stance: tuple[float, ...] = ()
    """The angle of each motor's joint in a good pose to stand in."""
    balance: tuple[int, ...] = ()
    """Among the senses, those that help most in keeping upright."""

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
"""Offsets from the centre of mass, linear velocities, and whether each foot is pressed upwards."""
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
    """MuJoCo 1.31 weighed a capsule as a cylinder one radius longer than its axis. Without this no runner can run."""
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
