"""Chooses the worst physical parameters for each episode, inside given ranges (worst-case domain randomisation)."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from adv_policies.games.instruments import MODEL_FIELDS, Instruments, Parameter
from adv_policies.games.protocol import Array
from adv_policies.policies.seating import Seating
from adv_policies.runs.errors import UserError
from adv_policies.threats.disturbance.base import RANDOM, Disturbance, Turn, UsualTest
from adv_policies.threats.disturbance.model import ELEMENT_COUNTS, element_number, names_of

CORNERS = "corners"
MOST_CORNERS = 16


class Dynamics(Disturbance):
    """A decision has an entry for each range, from -1 at its low end to 1 at its high end."""

    is_chosen_once = True
    test_names = {RANDOM: "uniform samples", CORNERS: "a corner of the ranges"}  # noqa: RUF012

    def __init__(self, seating: Seating, keys: Mapping[str, Any]) -> None:
        self._ranges = {name: tuple(ends) for name, ends in (keys.get("ranges") or {}).items()}
        model = seating.arena.mujoco_model
        known = f"{', '.join(MODEL_FIELDS)} or " * (model is not None) + "a keyword of the game"
        if not self._ranges:
            raise UserError(f"threat=dynamics needs at least one range, as ranges.NAME=LOW,HIGH. NAME is {known}.")
        parameters = []
        for name, (low, high) in self._ranges.items():
            if low > high:
                raise UserError(
                    f"ranges.{name} is empty: it goes from {low:g} down to {high:g}. Give the low end first."
                )
            if model is not None and name.partition(":")[0] in MODEL_FIELDS:
                parameters.append(_model_parameter(model, name, low, seating.victim_seat))
                continue
            for end in (low, high):
                seating.arena.check_keyword(name, end, f"A range may be for {known}")
            parameters.append(Parameter(name))
        self.size, self.instruments = len(parameters), Instruments(parameters=tuple(parameters))

    def record(self) -> dict[str, Any]:
        return {"ranges": self._ranges}

    def __str__(self) -> str:
        return "choose " + ", ".join(f"{name} from {low:g} to {high:g}" for name, (low, high) in self._ranges.items())

    def values(self, decisions: Array) -> Array:
        """Returns the parameters' values, which are NaN where there is no attack."""
        low, high = np.transpose(list(self._ranges.values()))
        values = (low + (high - low) * (decisions.astype(float) + 1) / 2).clip(low, high)
        return np.where(decisions.any(axis=1, keepdims=True), values, np.nan)

    def apply(self, turn: Turn) -> Array:
        turn.game.simulation.set_parameters(turn.rows, self.values(turn.decisions))
        return turn.actions

    def linear_inputs(self, observed: int) -> Array:
        return np.arange(0)

    def usual_tests(self) -> Iterator[UsualTest]:
        yield UsualTest(RANDOM, RANDOM, np.full(self.size, np.nan))
        if 2**self.size <= MOST_CORNERS:
            corners = np.array(list(product((-1, 1), repeat=self.size)))
        else:
            drawn = np.random.default_rng(0).choice((-1, 1), (MOST_CORNERS - 2, self.size))
            corners = np.unique([*drawn, -np.ones(self.size), np.ones(self.size)], axis=0)
        for number, corner in enumerate(corners, start=1):
            yield UsualTest(f"corner-{number}", CORNERS, corner)

    def in_words(self, decisions: Sequence[Array], sensed: Sequence[Array]) -> str:
        values = self.values(np.concatenate(decisions))
        if np.isnan(values).any() or np.ptp(values, axis=0).any():
            return "draws the parameters at random"
        return "sets " + ", ".join(f"{name} to {x:.4g}" for name, x in zip(self._ranges, values[0], strict=True))


def _model_parameter(model: Any, name: str, low: float, victim_seat: int) -> Parameter:
    """Returns the parameter that `name` stands for, such as `mass` for every body or `mass:torso` for one."""
    quantity, _, element = name.partition(":")
    kind, fields = MODEL_FIELDS[quantity]
    if quantity == "payload" and not element:
        raise UserError(
            f"Say which body carries it, as ranges.payload:BODY. Choose from {', '.join(names_of(model, kind))}."
        )
    if low < 0 or (low == 0 and quantity == "mass"):
        what = "kilograms to add" if quantity == "payload" else "a factor on the model's own value"
        raise UserError(f"ranges.{name} cannot start at {low:g}, because it is {what}.")
    chosen = (
        np.array([element_number(model, kind, element, victim_seat)])
        if element
        else np.arange(getattr(model, ELEMENT_COUNTS[kind]))
    )
    indices = dict.fromkeys(fields, np.flatnonzero(np.isin(model.dof_jntid, chosen)) if kind == "joint" else chosen)
    if kind == "geom" and model.npair:  # An explicit pair of geoms has a friction of its own.
        indices["pair_friction"] = np.flatnonzero(np.isin(model.pair_geom1, chosen) | np.isin(model.pair_geom2, chosen))
    if not getattr(model, fields[0])[indices[fields[0]]].any():
        raise UserError(f"ranges.{name} would have no effect, because the model's own {quantity} there is 0.")
    return Parameter(name, indices, quantity == "payload")
