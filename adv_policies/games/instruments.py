"""Lets a threat model reach into a game's simulation: to push a body, to read its motion, and to change parameters."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from adv_policies.games.protocol import Array, Rows

BODY_STATE = 18
"""A body's state is MuJoCo's `xpos`, `xmat` and `cvel`, one after another."""

MODEL_FIELDS = {
    "mass": ("body", ("body_mass", "body_inertia")),
    "payload": ("body", ("body_mass", "body_inertia")),
    "friction": ("geom", ("geom_friction",)),
    "damping": ("joint", ("dof_damping",)),
    "motor": ("actuator", ("actuator_gainprm", "actuator_biasprm", "actuator_forcerange")),
}
"""For each parameter of a MuJoCo model, the kind of element that has it, and the arrays that it scales."""


class Parameter(NamedTuple):
    """A keyword of the game if it has no `fields`, and otherwise a factor on some entries of a MuJoCo model."""

    name: str
    fields: Mapping[str, Array] = {}
    """The indices to scale, by the name of the model's array."""
    is_payload: bool = False
    """Whether the value is a mass in kilograms that is added, and not a factor."""


@dataclass(frozen=True)
class Instruments:
    """What a threat model will use of a simulation. It is sent to each worker process with the game."""

    bodies: tuple[int, ...] = ()
    apply_force: Callable[..., Any] | None = None
    """The user's own way to apply a force, in place of MuJoCo's."""
    parameters: tuple[Parameter, ...] = ()

    @property
    def fields(self) -> list[str]:
        return sorted({field for parameter in self.parameters for field in parameter.fields})

    def keywords(self, values: Array) -> dict[str, float]:
        pairs = zip(self.parameters, values.tolist(), strict=True)
        return {x.name: value for x, value in pairs if not x.fields and not np.isnan(value)}

    def changed(self, original: Mapping[str, Array], values: Sequence[float]) -> dict[str, Array]:
        """Returns the model's arrays with the parameters set to these values. NaN leaves a parameter as it is."""
        arrays = {field: np.array(array) for field, array in original.items()}
        # A payload is added last, so that a factor on the masses does not multiply it.
        for parameter, value in sorted(zip(self.parameters, values, strict=True), key=lambda x: x[0].is_payload):
            factor: Any = value
            if parameter.is_payload:
                factor = 1 + value / arrays["body_mass"][parameter.fields["body_mass"]].sum()
            for field, indices in parameter.fields.items() if not np.isnan(value) else ():
                arrays[field][indices] *= factor
        return arrays


class Simulation(Protocol):
    """The instruments of a batch of games. `JudgedGame.simulation` returns it."""

    def push(self, rows: Rows, forces: Array) -> None:
        """Applies forces in the world's frame, of shape (rows, bodies, 3), for the next step and no longer."""

    def read_bodies(self, rows: Rows) -> Array:
        """Returns the state of each body, with shape (rows, bodies, `BODY_STATE`)."""

    def set_parameters(self, rows: Rows, values: Array) -> None:
        """Sets the parameters, of shape (rows, parameters), for the episodes that start at the next reset."""


class Snapshot(NamedTuple):
    """What is needed to draw one step of a MuJoCo game."""

    qpos: Array
    time: float
    forces: Mapping[int, Array]
    """The force that a threat model applied to each body in that step."""
    mocap: Array | None = None
    """The position and orientation of each body that the game moves by hand."""
