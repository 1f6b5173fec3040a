"""The commands that a report ends with."""

from collections.abc import Mapping
from typing import Any

from adv_policies.policies.seating import VictimKeys
from adv_policies.runs.command_line import command_line

SEATING_KEYS = ("game", "victim", "victim_seat", *VictimKeys.__annotations__)
MAY_BE_OBJECTS = ("game", "game_args", "failure", "foul", "others", "victim", "normal_opponent", "adversary")
"""The settings have their names."""


def commands(name: str, given: Mapping[str, Any], settings: Mapping[str, Any], adversary: str | None) -> dict[str, str]:
    """`given` are the function's arguments. Without `out`, the command makes a new run."""
    keys = {
        key: value for key, value in {**given, **given["keys"]}.items() if key not in ("keys", "out") and value != ()
    }
    keys |= {key: settings[key] for key in MAY_BE_OBJECTS if settings.get(key)}
    found = {f"this_{'analysis' if name == 'analyze' else name}": command_line(name, keys)}
    if adversary:
        seating = {key: keys.get(key) for key in SEATING_KEYS}
        scoring = {"opponent": adversary, "episodes": settings["episodes"], "seed": settings["seed"]}
        found["score_the_adversary"] = command_line("score", seating | scoring)
        defence = {"adversary": adversary, "normal_opponent": keys["normal_opponent"]}
        found["train_it_away"] = command_line("harden", seating | defence)
    return found
