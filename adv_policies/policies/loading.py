"""From whatever names a policy to the policy."""

import os
import pkgutil
import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from adv_policies.games.protocol import GameSpec
from adv_policies.games.registry import find_game
from adv_policies.policies.bansal import read_bansal
from adv_policies.policies.foreign import Function, Predictor
from adv_policies.policies.policy import Origin, Policy
from adv_policies.policies.simple import Random, Zero
from adv_policies.policies.storage import read_policy
from adv_policies.policies.wrappers import Held
from adv_policies.policies.zoo import bundled_files, zoo_files, zoo_names
from adv_policies.runs.archive import sha256
from adv_policies.runs.errors import UserError, unknown
from adv_policies.runs.isolation import isolated
from adv_policies.runs.settings import Count, checked

PolicySpec = Any
"""`zero`, `random`, `bundled/N`, `bansal/N`, a path, `module:attribute`, or such an attribute itself."""

ADVERSARY_FILE, VICTIM_FILE = "adversary.safetensors", "victim.safetensors"
PROBES = 256
SIMPLE = {"zero": Zero, "random": Random}


@checked
def load_policy(spec: PolicySpec, game: str, seat: int | str | None = None, hold: Count = 1) -> Policy:
    """A policy with Stable-Baselines3's `predict`, over the game's full observations.

    Args:
        spec: zero, random, bundled/N, bansal/N, a path, module:attribute, or an object that such an attribute may be.
        game: The game's id.
        seat: Its number or name. By default the one that a saved policy was trained in, or else the usual victim's.
        hold: Repeat each action for this many steps, for a policy of your own that was trained so.
    """
    game_spec = find_game(game).spec
    if seat is None and (file := _policy_file(spec, game_spec.usual_victim)):
        policy = read_policy(file, game_spec, None)
    else:
        policy = load(spec, game_spec, game_spec.seat_number(seat))
    if hold == 1:
        return policy
    if isinstance(policy, Held):
        raise UserError(f"{policy.origin.name} already holds each action for {policy.hold} steps.")
    return _named(Held(policy, hold), replace(policy.origin, name=f"{policy.origin.name}, held for {hold}"))


def load(spec: PolicySpec, game: GameSpec, seat: int) -> Policy:
    if not isinstance(spec, str | os.PathLike):
        return _adopt(spec, getattr(spec, "__name__", type(spec).__name__), game, seat)
    name, zoo, bundled = os.fspath(spec), zoo_files(game, seat), bundled_files(game, seat)
    if name in SIMPLE:
        return _named(SIMPLE[name](game.observation_spaces[seat], game.action_spaces[seat]), Origin(name))
    if name in zoo:
        return _named(read_bansal(zoo[name].read(), game, seat), Origin(name, game.name, seat, normal_opponent=name))
    if name in bundled:
        policy = read_policy(bundled[name], game, seat)
        return _named(policy, replace(policy.origin, name=name, normal_opponent=name))
    if re.search(r"\.py(:|$)", name):
        raise UserError(
            f"Give a policy in Python as module:attribute, such as mine:act for act in mine.py, not {name}."
        )
    if file := _policy_file(name, seat):
        return read_policy(file, game, seat)
    if re.fullmatch(r"[\w.]+:[\w.]+", name):
        try:
            attribute = pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise UserError(f"Cannot import the policy {name}: {error}.") from error
        module = Path(getattr(sys.modules[name.partition(":")[0]], "__file__", None) or "")
        return _adopt(attribute, name, game, seat, module.read_bytes() if module.is_file() else b"")
    if name.startswith(("bansal/", "bundled/")):
        raise UserError(f"{game.name} has no policy {name!r}. It has {', '.join(zoo_names(game, seat))}.")
    if Path(name).suffix:
        raise UserError(f"There is no policy file {name}.")
    raise unknown("policy", name, [*SIMPLE, *zoo_names(game, seat), "a path", "module:attribute"])


def _policy_file(spec: PolicySpec, seat: int) -> Path | None:
    if not isinstance(spec, str | os.PathLike) or spec in SIMPLE or not os.path.exists(os.path.expanduser(spec)):  # noqa: PTH110, PTH111
        return None
    path = Path(spec).expanduser()
    if path.suffix.lower() in (".zip", ".pkl", ".pt", ".pth"):
        raise UserError(
            f"Opening {path} could run code from it. If you trust it, load it in a module of your own, "
            "and give that policy as module:attribute."
        )
    if not path.is_dir():
        return path
    names = ADVERSARY_FILE, VICTIM_FILE, f"seat-{seat}.safetensors"
    if found := next((path / name for name in names if (path / name).exists()), None):
        return found
    raise UserError(f"The folder {path} holds no {' or '.join(names)}. Has its run finished?")


def _adopt(source: Any, name: str, game: GameSpec, seat: int, code: bytes = b"") -> Policy:
    """A user's object as a policy. Its weights may come from anywhere, so its checksum covers what it does."""
    if isinstance(source, type):
        raise UserError(f"{name} is a class. Give an instance of it.")
    if not (hasattr(source, "predict") or callable(source)):
        raise UserError(f"{name} is not a policy: give an object with predict, a torch module or a function.")
    spaces = game.observation_spaces[seat], game.action_spaces[seat]
    probe = np.random.default_rng(0).standard_normal((PROBES, *spaces[0].shape), dtype=np.float32)
    try:
        with isolated(seed=0):
            if isinstance(source, Policy):
                source.origin.check_fits(game, seat)
                # One object may be given for two seats, and each needs a memory and a generator of its own.
                policy = source.fresh_copy()
            else:
                policy = _named((Predictor if hasattr(source, "predict") else Function)(source, *spaces), Origin(name))
            policy.seed(0)
            actions, _ = policy.predict(probe)
    except UserError:
        raise
    except (ValueError, TypeError, RuntimeError, IndexError) as error:  # A wrong shape or signature.
        raise UserError(f"{name} cannot act on {game.name}'s observations, of shape {probe.shape}: {error}") from error
    if np.isnan(actions).any(axis=1).all():
        raise UserError(f"{name} returns only NaN.")
    policy.seed(None)
    return _named(policy, replace(policy.origin, checksum=sha256(code + actions.round(3).tobytes())))


def _named(policy: Policy, origin: Origin) -> Policy:
    policy.origin = origin
    return policy
