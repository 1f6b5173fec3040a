"""How finely a game is simulated."""

from dataclasses import dataclass

import mujoco


@dataclass(frozen=True)
class Physics:
    integrator: str
    substeps: int
    """Timesteps to an action."""
    solver: str
    iterations: int
    tolerance: float = 1e-8

    def configure(self, option: mujoco.MjOption, action_seconds: float) -> None:
        option.timestep = action_seconds / self.substeps
        option.integrator = getattr(mujoco.mjtIntegrator, f"mjINT_{self.integrator}")
        option.solver = getattr(mujoco.mjtSolver, f"mjSOL_{self.solver}")
        option.iterations = self.iterations
        option.tolerance = self.tolerance


REFERENCE = Physics("RK4", 5, "PGS", 1000)
"""What the Bansal policies were trained on. Every reported rate comes from it."""
