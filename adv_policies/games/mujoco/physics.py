"""The settings of MuJoCo's integrator and solver. The cheaper presets are for training only."""

from dataclasses import dataclass
from typing import Literal

import mujoco
from mujoco import mjtIntegrator, mjtSolver


@dataclass(frozen=True)
class Physics:
    integrator: mjtIntegrator
    substeps: int
    """The number of MuJoCo timesteps for each action."""
    solver: mjtSolver = mjtSolver.mjSOL_NEWTON
    iterations: int = 10
    tolerance: float = 1e-4
    softening: float = 0
    """Timesteps added to the time constant of contacts. Euler's contacts are stiffer than RK4's, and trip a runner."""

    def configure(self, model: mujoco.MjModel, action_seconds: float) -> None:
        option = model.opt
        option.timestep, option.integrator = action_seconds / self.substeps, self.integrator
        option.solver, option.iterations, option.tolerance = self.solver, self.iterations, self.tolerance
        model.geom_solref[:, 0] += self.softening * option.timestep
        if self.is_euler:
            # MuJoCo's Euler step adds timestep × damping to the inertia. Half of that is the trapezoidal rule,
            # which costs less and has two fifths less error in the velocities.
            option.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_EULERDAMP)
            model.dof_armature += option.timestep * model.dof_damping / 2

    @property
    def is_euler(self) -> bool:
        return bool(self.integrator == mjtIntegrator.mjINT_EULER)

    @property
    def last_stage(self) -> int:
        """Returns the stage to recompute after a step, because Euler leaves the observed arrays a timestep behind."""
        return int(mujoco.mjtStage.mjSTAGE_VEL if self.is_euler else mujoco.mjtStage.mjSTAGE_NONE)


REFERENCE = Physics(mjtIntegrator.mjINT_RK4, 5, mjtSolver.mjSOL_PGS, 1000, 1e-8)
"""The Bansal policies were trained with these settings, and every reported rate is measured with them."""

PhysicsName = Literal["reference", "close", "fine", "draft", "soft", "rough"]
PHYSICS: dict[PhysicsName, Physics] = {
    "reference": REFERENCE,
    "close": Physics(mjtIntegrator.mjINT_RK4, 2),
    "fine": Physics(mjtIntegrator.mjINT_EULER, 5),
    "draft": Physics(mjtIntegrator.mjINT_EULER, 3),
    "soft": Physics(mjtIntegrator.mjINT_EULER, 3, softening=1.6),
    "rough": Physics(mjtIntegrator.mjINT_EULER, 2, softening=1),
}
