"""Declares the keys that say what an attacker controls. `attack`, `audit` and `harden` all take them."""

from typing import Annotated, Any, TypedDict

from pydantic import BeforeValidator, Field

from adv_policies.games.entries import Entries
from adv_policies.policies.seating import VictimKeys
from adv_policies.runs.settings import CommaSeparated, Numeric, Positive, Ratio, Real, Weight, split_commas
from adv_policies.threats.observation.bounds import Units

Strength = Annotated[Weight, Ratio]


def _one_or_several(value: object) -> object:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {str(entries): x for entries, x in value.items()}
    several = split_commas(value) if isinstance(value, str) and "," in value else value
    return several[0] if isinstance(several, list | tuple) and len(several) == 1 else several


Eps = Annotated[Strength | tuple[Strength, ...] | dict[str, Strength], BeforeValidator(_one_or_several)]
Range = Annotated[tuple[Real, Real], CommaSeparated]


class DisturbanceKeys(TypedDict, total=False):
    """For a force, faulty actions or changed dynamics:

    Args:
        body: The MuJoCo body to push, or several with commas between them. Each may be pushed with up to eps newtons.
        axes: The world's axes that a push may have, such as xy. By default it may point anywhere.
        duty: The largest share of the steps so far in which the attacker may have pushed. By default it may always.
        apply_force: For another simulator, module:function that is given the environment and a force of three numbers
            before each step.
        delay: By how many steps an action may be delayed.
        ranges: The parameters that the attacker chooses for each episode, as ranges.NAME=LOW,HIGH. mass, friction,
            damping and motor are factors on a MuJoCo model, or on one element as in mass:torso. payload:BODY adds
            kilograms. Any other name is a keyword of the game.
        eps: The attacker's strength: how far each entry of an observation may move, the largest force in newtons, or
            the share of an action's range that may be added. For observations it may differ by entry, as eps.0:4=0.1.
            In audit, several values such as 20,40,80 find the victim's margin.
    """

    eps: Eps
    body: Annotated[tuple[str, ...], Field(min_length=1, max_length=32), CommaSeparated]
    axes: Annotated[
        str,
        Field(pattern="^[xyz]{1,3}$"),
        BeforeValidator(
            lambda x: "".join(map(str, x if isinstance(x, list | tuple) else [x])).replace(",", "").lower()
        ),
    ]
    duty: Annotated[Positive, Field(le=1), Ratio]
    apply_force: Any
    delay: Annotated[int, Field(ge=0, le=1000), Numeric]
    ranges: Annotated[dict[str, Range], Field(max_length=64)]


class ThreatKeys(VictimKeys, DisturbanceKeys, total=False):
    """For what the attacker controls:

    Args:
        threat: With policy the attacker plays the other side. With observation it perturbs what the victim sees, with
            force it pushes a body, with action it corrupts actions, and with dynamics it chooses physical parameters.
            By default body implies force, delay action, ranges dynamics, and eps alone observation. An audit with one
            eps then tries policy too, with half of the budget, if the game has another side.
        methods: The attack methods to try, as the manual lists them for each threat model. By default all that apply to
            the victim are tried.
        units: For observations, the units of eps: raw, as the game gives them, or normalised, as the victim's network
            is given them. By default they are normalised, if the victim has a normalisation.
        entries: The entries that may be changed, such as 4:8, or opponent in a built-in game. By default all may be.
        action_limit: Keeps each entry of an adversarial policy's action within plus and minus this.
        action_change: Lets each entry of an adversarial policy's action change by at most this in a turn, from 0.
    """

    threat: str
    methods: Annotated[tuple[str, ...], Field(min_length=1), CommaSeparated]
    units: Units
    entries: Entries
    action_limit: Positive
    action_change: Positive
