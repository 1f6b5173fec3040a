from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from adv_policies.evaluation.criterion import WinRate
from adv_policies.games.judging import Judging
from adv_policies.games.registry import GAMES
from adv_policies.policies.formats.native import save_policy
from adv_policies.policies.network import Architecture, Inputs, Network
from adv_policies.policies.wrappers import ActionRepeat
from adv_policies.runs.archive import Format
from adv_policies.training import loop

PASS, KICK, SUMO = "YouShallNotPassHumans-v0", "KickAndDefend-v0", "SumoHumans-v0"
SUMO_ANTS, RUN, RUN_ANTS = "SumoAnts-v0", "RunToGoalHumans-v0", "RunToGoalAnts-v0"

BY_RULES, ZERO_SUM = WinRate(Judging()), WinRate(Judging("zero_sum"))

TINY_RECIPE = {"envs": 8, "decisions": 4, "hold": 4, "epochs": 2, "actor_layers": "8", "critic_layers": "8"}
TINY_ATTACK = {"game": PASS, "victim": "random", "normal_opponent": "zero", "episodes": 4, "overrides": TINY_RECIPE}
TINY_ATTACK |= {"recipe": "fast"}
TINY_COMMAND = f"attack with game={PASS} victim=random normal_opponent=zero episodes=4 recipe=fast " + " ".join(
    f"overrides.{key}={value}" for key, value in TINY_RECIPE.items()
)


def started(name, size=1, **options):
    game, rows = GAMES[name].make(size, **options), np.arange(size)
    game.reset(rows, range(size))
    return game, rows


def limp(game, rows):
    return [np.zeros((len(rows), *space.shape)) for space in game.spec.action_spaces]


def saved(path, name=PASS, seat=0, hold=3):
    spec = GAMES[name].spec
    inputs = Inputs(np.arange(5), np.full(5, 0.1, np.float32), np.full(5, 2, np.float32), 5)
    policy = ActionRepeat(
        Network(spec.observation_spaces[seat], spec.action_spaces[seat], inputs, Architecture((4,)), True), hold
    )
    save_policy(Path(path), policy, spec, [seat])
    return policy


@contextmanager
def interrupt_at(monkeypatch, folder, steps):
    """Expects a Ctrl-C, which comes just after the first checkpoint in `folder` with this many steps."""

    class Interrupting(Format):
        def write(self, path, header, arrays):
            super().write(path, header, arrays)
            spent = sum(player["history"][-1][0] for player in header.get("players", {"": header}).values())
            if path.parent.name == folder and spent >= steps:
                raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
        patch.setattr(loop, "CHECKPOINT", Interrupting(**vars(loop.CHECKPOINT)))
        with pytest.raises(KeyboardInterrupt):
            yield
