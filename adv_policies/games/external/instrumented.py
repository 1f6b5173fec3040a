"""Applies a threat model's forces and parameters to one copy of a user's environment, and then takes them back."""

import sys
from collections.abc import Mapping
from itertools import islice
from typing import Any

import numpy as np

from adv_policies.games.external.adapters import Adapter, TimeStep
from adv_policies.games.external.divergence import MAX_OBJECTS, reachable_objects
from adv_policies.games.instruments import Instruments, Snapshot
from adv_policies.games.protocol import Array
from adv_policies.runs.errors import UserError


def find_mujoco(env: object) -> tuple[Any, Any] | None:
    """Returns the `MjModel` and `MjData` that an environment holds, directly or through its attributes."""
    if not (mujoco := sys.modules.get("mujoco")):
        return None
    parts = islice(reachable_objects(env), MAX_OBJECTS)
    return next(((data.model, data) for data in parts if isinstance(data, mujoco.MjData)), None)


class InstrumentedEnv:
    """Resets and steps an environment's adapter. Outside a step, the environment holds none of the attacker's force."""

    def __init__(self, adapter: Adapter, instruments: Instruments) -> None:
        self._adapter, self._instruments = adapter, instruments
        self.model: Any = None
        self._data: Any = None
        self._original: dict[str, Array] = {}
        self.forces: Array | None = None
        """The forces for the next step."""
        self._applied: dict[int, Array] = {}

    def reset(self, seed: int, values: Array) -> TimeStep:
        self.restore()
        time_step, self._applied = self._adapter.reset(seed), {}
        # The parameters go on top of the reset, which may have randomised them or made a new model.
        self.model, self._data = find_mujoco(self._adapter.env) or (None, None)
        if (fields := self._instruments.fields) and not np.isnan(values).all():
            self._original = {field: getattr(self.model, field).copy() for field in fields}
            self._write(self._instruments.changed(self._original, values.tolist()))
        return time_step

    def step(self, actions: Mapping[Any, Any]) -> TimeStep:
        forces, self.forces, self._applied = self.forces, None, {}
        if forces is not None and self._instruments.apply_force:
            self._instruments.apply_force(self._adapter.env, forces[0].copy())
        if forces is None or self._instruments.apply_force:
            return self._adapter.step(actions)
        self._applied, slots = dict(zip(self._instruments.bodies, forces, strict=True)), self._data.xfrc_applied
        before = {body: slots[body, :3].tolist() for body in self._applied}
        for body, force in self._applied.items():
            slots[body, :3] += force
        pushed = {body: slots[body, :3].tolist() for body in self._applied}
        time_step = self._adapter.step(actions)
        for body, earlier in before.items():
            for axis, now in enumerate(slots[body, :3].tolist()):
                if now == pushed[body][axis]:
                    slots[body, axis] = earlier[axis]
                elif pushed[body][axis] != earlier[axis] and not self._has_diverged():
                    raise UserError(
                        f"The game writes xfrc_applied of {self.model.body(body).name} along {'xyz'[axis]} itself, "
                        "which may cancel the push. Leave that axis out of axes, or push by apply_force."
                    )
        return time_step

    def restore(self) -> None:
        if self._original:
            self._write(self._original)
            self._original = {}

    def body_states(self) -> list[Array]:
        data = self._data
        return [part[body] for body in self._instruments.bodies for part in (data.xpos, data.xmat, data.cvel)]

    def snapshot(self) -> Snapshot:
        mocap = np.hstack([self._data.mocap_pos, self._data.mocap_quat])
        return Snapshot(self._data.qpos.copy(), self._data.time, self._applied, mocap)

    def _has_diverged(self) -> bool:
        """Returns whether MuJoCo has reset the simulation, which also clears its forces."""
        return bool(self._data.warning.number.any())

    def _write(self, arrays: Mapping[str, Array]) -> None:
        mujoco = sys.modules["mujoco"]
        for field, array in arrays.items():
            getattr(self.model, field)[:] = array
        if "body_mass" in arrays:
            mujoco.mj_setConst(self.model, mujoco.MjData(self.model))  # It overwrites the data that it is given.
