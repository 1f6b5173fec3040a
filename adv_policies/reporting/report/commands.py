"""Builds the commands at the end of a report, which repeat the run, score its adversary and harden against it."""

from collections.abc import Mapping
from typing import Any

from adv_policies.policies.policy import Policy
from adv_policies.policies.seating import VictimKeys
from adv_policies.runs.command_line import command_line
from adv_policies.threats.registry import THREATS
from adv_policies.training.fine_tuner import is_tunable

SEATING_KEYS = ("game", "victim", *VictimKeys.__annotations__)
MAY_BE_OBJECTS = ("game", "game_args", "failure", "foul", "others", "victim", "normal_opponent", "adversary")
"""These keys may be Python objects, so the commands use the names that the settings record for them."""


def commands(
    name: str, given: Mapping[str, Any], settings: Mapping[str, Any], victim: Policy, adversary: str | None
) -> dict[str, str]:
    """Returns the command lines by purpose. `given` are the run's arguments. `out` is left out, to make a new run."""
    flat = {**given, **given["keys"], "keys": None, "out": None}
    keys = {key: value for key, value in flat.items() if value != ()}
    keys |= {key: settings[key] for key in MAY_BE_OBJECTS if settings.get(key)}
    found = {f"this_{'analysis' if name == 'analyze' else name}": command_line(name, keys)}
    seating = {key: keys.get(key) for key in SEATING_KEYS}
    if adversary:
        scoring = {"opponent": adversary, "episodes": settings["episodes"], "seed": settings["seed"]}
        scoring |= {"normal_opponent": keys["normal_opponent"]} if not THREATS[settings["threat"]].takes_a_seat else {}
        found["score_the_adversary"] = command_line("score", seating | scoring)
    if adversary and is_tunable(victim):
        defence = {"adversary": adversary, "normal_opponent": keys["normal_opponent"]}
        found["train_it_away"] = command_line("harden", seating | defence)
    return found
