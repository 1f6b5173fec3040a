"""Applies a threat model's forces and parameters to a batch of one of the built-in games."""

from typing import Any

import numpy as np

from adv_policies.games.instruments import Instruments
from adv_policies.games.protocol import Array, Rows


class BatchSimulation:
    """Implements `instruments.Simulation`."""

    def __init__(self, batch: Any, model: Any, instruments: Instruments) -> None:
        self._batch, self._instruments, self._bodies = batch, instruments, list(instruments.bodies)
        self._original = {field: getattr(model, field).copy() for field in instruments.fields}
        self._states = [batch.bind(name) for name in ("xpos", "xmat", "cvel") if self._bodies]
        self._forces = batch.bind("xfrc_applied") if self._bodies else None

    def push(self, rows: Rows, forces: Array) -> None:
        assert self._forces is not None
        self._forces[rows[:, None], self._bodies, :3] = (
            forces  # Both players act at every step, so it is written again.
        )

    def read_bodies(self, rows: Rows) -> Array:
        return np.concatenate([state[rows][:, self._bodies] for state in self._states], axis=2)

    def set_parameters(self, rows: Rows, values: Array) -> None:
        for row, chosen in zip(rows, values.tolist(), strict=True):
            for field, array in self._instruments.changed(self._original, chosen).items():
                self._batch.expand(field)[row] = array
        if "body_mass" in self._original:
            self._batch.set_const(rows)

    def forces(self, row: int) -> dict[int, Array]:
        return {body: np.array(self._forces[row, body, :3]) for body in self._bodies if self._forces is not None}
