"""Finds a game's MuJoCo model, and the bodies, geoms, joints and actuators that a user names in it."""

from typing import Any

from adv_policies.games.arena import Arena
from adv_policies.runs.errors import UserError

ELEMENT_COUNTS = {"body": "nbody", "geom": "ngeom", "joint": "njnt", "actuator": "nu"}


def mujoco_model(arena: Arena, advice: str) -> Any:
    if (model := arena.mujoco_model) is None:
        raise UserError(f"{arena.name} holds no MuJoCo model. {advice}.")
    return model


def names_of(model: Any, kind: str) -> list[str]:
    """Returns the names of the model's elements of one kind. The world is not among the bodies."""
    names = (
        getattr(model, kind)(number).name for number in range(kind == "body", getattr(model, ELEMENT_COUNTS[kind]))
    )
    return list(filter(None, names))


def element_number(model: Any, kind: str, name: str, victim_seat: int) -> int:
    """Returns the number of a named element. In a built-in game, a name with no seat before it is the victim's."""
    names = names_of(model, kind)
    if not (found := next((x for x in (name, f"{victim_seat}/{name}") if x in names), None)):
        raise UserError(f"The model has no {kind} {name!r}. It has {', '.join(names) or 'none with a name'}.")
    return int(getattr(model, kind)(found).id)
