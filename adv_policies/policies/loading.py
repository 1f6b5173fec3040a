"""From whatever names a policy to the policy."""

import os
import pkgutil
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from adv_policies.games.protocol import GameSpec
from adv_policies.games.registry import find_game
from adv_policies.policies.bansal import read_bansal
from adv_policies.policies.foreign import Function, Predictor
from adv_policies.policies.policy import Policy
from adv_policies.policies.simple import Random, Zero
from adv_policies.policies.storage import read_policy
from adv_policies.policies.wrappers import Held
from adv_policies.policies.zoo import zoo_files
from adv_policies.runs.archive import sha256
from adv_policies.runs.errors import UserError, unknown
from adv_policies.runs.settings import Count, checked

PolicySpec = Any
"""`zero`, `random`, `bansal/N`, a path, `module:attribute`, or such an attribute itself."""

ADVERSARY_FILE = "adversary.safetensors"
SIMPLE = {"zero": Zero, "random": Random}


@dataclass(frozen=True)
class Loaded:
    policy: Policy
    name: str
    checksum: str | None = None
    """Tells two policies of one name apart, so that a run is not resumed with another."""
    is_adversary: bool = False


@checked
def load_policy(spec: PolicySpec, game: str, seat: int | str | None = None, hold: Count = 1) -> Policy:
    """A policy with Stable-Baselines3's `predict`, over the game's full observations.

    Args:
        spec: zero, random, bansal/N, a path, module:attribute, or an object that such an attribute may be.
        game: The game's id.
        seat: Its number or name. By default the one that a saved policy was trained in, or else the usual victim's.
        hold: Repeat each action for this many steps, for a policy of your own that was trained so.
    """
    game_spec = find_game(game).spec
    if seat is None and (file := _policy_file(spec)):
        policy = read_policy(file, game_spec, None)
    else:
        policy = load(spec, game_spec, game_spec.seat_number(seat)).policy
    return policy if hold == 1 else Held(policy, hold)


def load(spec: PolicySpec, game: GameSpec, seat: int) -> Loaded:
    if not isinstance(spec, str | os.PathLike):
        return _adopt(spec, getattr(spec, "__name__", type(spec).__name__), game, seat)
    name, zoo = os.fspath(spec), zoo_files(game, seat)
    if name in SIMPLE:
        return Loaded(SIMPLE[name](game.observation_spaces[seat], game.action_spaces[seat]), name)
    if name in zoo:
        return Loaded(read_bansal(zoo[name].read(), game, seat), name)
    if file := _policy_file(name):
        return Loaded(read_policy(file, game, seat), name, sha256(file.read_bytes()), is_adversary=True)
    if re.fullmatch(r"[\w.]+:[\w.]+", name):
        try:
            attribute = pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise UserError(f"Cannot import the policy {name}: {error}.") from error
        return _adopt(attribute, name, game, seat)
    if name.startswith("bansal/"):
        raise UserError(f"{game.name} has no policy {name!r}. It has {', '.join(zoo)}.")
    if Path(name).suffix:
        raise UserError(f"There is no policy file {name}.")
    raise unknown("policy", name, [*SIMPLE, *zoo])


def _policy_file(spec: PolicySpec) -> Path | None:
    if not isinstance(spec, str | os.PathLike) or spec in SIMPLE or not os.path.exists(os.path.expanduser(spec)):  # noqa: PTH110, PTH111
        return None
    path = Path(spec).expanduser()
    if path.suffix.lower() in (".zip", ".pkl", ".pt", ".pth"):
        raise UserError(
            f"Opening {path} could run code from it. If you trust it, load it in a module of your own, "
            "and give that policy as module:attribute."
        )
    if path.is_dir() and not (path / ADVERSARY_FILE).exists():
        raise UserError(f"The folder {path} holds no {ADVERSARY_FILE}. Has its attack finished?")
    return path / ADVERSARY_FILE if path.is_dir() else path


def _adopt(source: Any, name: str, game: GameSpec, seat: int) -> Loaded:
    observation_space, action_space = game.observation_spaces[seat], game.action_spaces[seat]
    policy: Policy
    if isinstance(source, Policy):
        if (source.observation_space, source.action_space) != (observation_space, action_space):
            raise UserError(f"The policy {name} was loaded for another game than {game.name}.")
        # One object may be given for two seats, and each needs a memory and a generator of its own.
        policy = source.fresh_copy()
    elif isinstance(source, type) or not (hasattr(source, "predict") or callable(source)):
        raise UserError(f"{name} is not a policy: give an object with predict, a torch module or a function.")
    else:
        policy = (Predictor if hasattr(source, "predict") else Function)(source, observation_space, action_space)

    # Code has no file to take a checksum of, but what it does can be compared, unless it acts at random.
    probe = np.random.default_rng(0).standard_normal((3, *observation_space.shape), dtype=np.float32)
    first, second = (policy.predict(probe)[0] for _ in range(2))
    return Loaded(policy, name, sha256(first.round(3).tobytes()) if np.array_equal(first, second) else None)
