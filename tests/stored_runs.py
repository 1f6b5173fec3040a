"""The runs under data/releases, as the calls that wrote them. Each archive was written by the release that it names.

To add a release, run `python stored_runs.py VERSION` in an empty folder, with that release installed.
"""

import shutil
import sys
from pathlib import Path

import adv_policies

TINY = {"envs": 8, "decisions": 4, "hold": 4, "epochs": 2, "actor_layers": "8", "critic_layers": "8"}
SMALL = {"actor_layers": "8", "critic_layers": "8"}
RUNNER = {"game": "YouShallNotPassHumans-v0", "victim": "random", "episodes": 4}
PENNIES = {"game": "own_games:Pennies", "victim": "zero", "episodes": 20}
TICTACTOE = {"game": "classic/tictactoe-v3", "victim": "random", "episodes": 20}

FIRST = {
    "attack": ("attack", RUNNER | {"normal_opponent": "zero", "steps": 200, "overrides": TINY}),
    "score": ("score", RUNNER | {"opponent": "attack"}),
}
THIRD = FIRST | {
    "own-attack": ("attack", PENNIES | {"steps": 600, "overrides": SMALL}),
    "library-attack": ("attack", TICTACTOE | {"steps": 600, "overrides": SMALL}),
    "selfplay": ("selfplay", {"game": TICTACTOE["game"], "episodes": 20, "steps": 1200, "overrides": SMALL}),
    "harden": (
        "harden",
        TICTACTOE
        | {"victim": "selfplay/seat-0.safetensors", "steps": 1200, "attack_steps": 600}
        | {"overrides": {"critic_layers": "8"}, "attack_overrides": SMALL},
    ),
    "audit": ("audit", TICTACTOE | {"steps": 600, "attacks": 1, "videos": 0, "overrides": SMALL}),
}
CART = {"game": "CartPole-v1", "victim": "random", "episodes": 10}
FIFTH = THIRD | {
    "observation-attack": ("attack", CART | {"eps": 0.1, "steps": 600, "overrides": SMALL}),
    "sweep": ("sweep", {"command": "score", "keys": CART, "grid": {"seed": [0, 1]}, "jobs": 1}),
}
RELEASES = {"0.1.0": FIRST, "0.3.0": THIRD, "0.5.0": FIFTH}


def run(name, command, keys):
    return getattr(adv_policies, command)(**keys, out=name)


if __name__ == "__main__":
    for name, call in RELEASES[sys.argv[1]].items():
        run(name, *call)
    for file in Path().rglob("events.out.*"):  # Their names give away the machine's.
        file.unlink()
    shutil.make_archive(f"../{sys.argv[1]}", "xztar", owner="root", group="root")
