"""From whatever names a policy to the policy."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field
from stable_baselines3.common.base_class import BaseAlgorithm

from adv_policies.games.arena import Arena
from adv_policies.games.registry import GameName, find_game
from adv_policies.policies import sb3
from adv_policies.policies.bansal import read_bansal
from adv_policies.policies.fitting import describe
from adv_policies.policies.foreign import Function, Predictor
from adv_policies.policies.onnx_file import Onnx
from adv_policies.policies.policy import Origin, Policy
from adv_policies.policies.sb3_files import refusal
from adv_policies.policies.simple import Random, Zero
from adv_policies.policies.storage import read_policy
from adv_policies.policies.wrappers import Held
from adv_policies.policies.zoo import bundled_files, zoo_files, zoo_names
from adv_policies.runs.archive import sha256
from adv_policies.runs.errors import UserError, unknown
from adv_policies.runs.isolation import isolated
from adv_policies.runs.naming import CODE, is_import_name, resolve, weights_checksum
from adv_policies.runs.settings import Count, checked, split_commas

PolicySpec = Any
"""`zero`, `random`, `bundled/N`, `bansal/N`, a path, `module:attribute`, or such an attribute itself."""


def _as_list(given: object) -> object:
    return split_commas(given) if isinstance(given, str | list | tuple) else [given]


PolicySpecs = Annotated[tuple[PolicySpec, ...], Field(max_length=32), BeforeValidator(_as_list)]

ADVERSARY_FILE, VICTIM_FILE = "adversary.safetensors", "victim.safetensors"
SIMPLE = {"zero": Zero, "random": Random}


@checked
def load_policy(
    spec: PolicySpec,
    game: GameName,
    seat: int | str | None = None,
    hold: Count = 1,
    *,
    game_args: dict[str, Any] | None = None,
    statistics: str | Path | None = None,
    deterministic: bool | None = None,
) -> Policy:
    """A policy with Stable-Baselines3's `predict`, over the game's full observations.

    Args:
        spec: zero, random, bundled/N, bansal/N, a path, module:attribute, or an object that such an attribute may be.
        game: The game's id, or your own game.
        seat: Its number or name. By default the one that a saved policy was trained in, or else the usual victim's.
        hold: Repeat each action for this many steps, for a policy of your own that was trained so.
        game_args: Keyword arguments of your own game.
        statistics: An SB3 model's `VecNormalize` file, or none. By default it is found beside the model.
        deterministic: Whether it takes its best action or samples, unless `predict` is told otherwise.
    """
    arena = find_game(game, game_args)
    policy = load(spec, arena, None if seat is None else arena.spec.seat_number(seat), statistics, deterministic)
    if hold == 1:
        return policy
    if isinstance(policy, Held):
        raise UserError(f"{policy.origin.name} already holds each action for {policy.hold} steps.")
    return _named(Held(policy, hold), replace(policy.origin, name=f"{policy.origin.name}, held for {hold}"))


def load(
    spec: PolicySpec,
    arena: Arena,
    seat: int | None,
    statistics: str | Path | None = None,
    deterministic: bool | None = None,
) -> Policy:
    """With no `seat`, one of our files takes the seat that it was trained in, and all else the usual victim's."""
    policy = _load(spec, arena, seat, None if statistics is None else str(statistics))
    if statistics is not None and policy.origin.statistics is None:
        raise UserError(f"statistics is for Stable-Baselines3 models, and {policy.origin.name} is not one.")
    if deterministic is not None:
        if not policy.sampling_is_ours:
            raise UserError(f"{policy.origin.name} returns actions of its own choosing, so leave deterministic out.")
        policy.deterministic = deterministic
    return policy


def _load(spec: PolicySpec, arena: Arena, wanted_seat: int | None, statistics: str | None) -> Policy:
    game = arena.spec
    seat = game.usual_victim if wanted_seat is None else wanted_seat
    spaces = game.observation_spaces[seat], game.action_spaces[seat]
    if isinstance(spec, list | tuple):
        raise UserError(f"One policy is wanted here, not a list of {len(spec)}.")
    if not isinstance(spec, str | os.PathLike):
        return _from_code(spec, arena, seat, statistics)
    name, zoo, bundled = os.fspath(spec), zoo_files(game, seat), bundled_files(game, seat)
    if name in SIMPLE:
        return _named(SIMPLE[name](*spaces), Origin(name))
    if name in zoo:
        return _named(read_bansal(zoo[name].read(), game, seat), Origin(name, game.name, seat, normal_opponent=name))
    if name in bundled:
        policy = read_policy(bundled[name], game, seat)
        return _named(policy, replace(policy.origin, name=name, normal_opponent=name))
    if ".py:" in name or name.endswith(".py"):
        return _from_code(name, arena, seat, statistics)
    if file := _policy_file(name, seat):
        if file.suffix.lower() == ".zip":
            example, _ = arena.examples(seat)
            return _tried(lambda: sb3.from_zip(file, spaces, example, statistics), str(file), arena, seat, file)
        if file.suffix.lower() == ".onnx":
            return _tried(lambda: _named(Onnx(file, *spaces), Origin(str(file))), str(file), arena, seat, file)
        return read_policy(file, game, wanted_seat)
    if is_import_name(name):
        return _from_code(name, arena, seat, statistics)
    if name.startswith(("bansal/", "bundled/")):
        raise UserError(f"{game.name} has no policy {name!r}. It has {', '.join(zoo_names(game, seat)) or 'no zoo'}.")
    if Path(name).suffix:
        raise UserError(f"There is no policy file {name}.")
    if len(Path(name).parts) > 1 and os.path.isdir(Path(name).parent):  # noqa: PTH112
        raise UserError(f"There is no policy file or folder {name}.")
    raise unknown("policy", name, [*SIMPLE, *zoo_names(game, seat), "a path", "module:attribute"])


def _policy_file(name: str, seat: int) -> Path | None:
    # SB3 adds the suffix to the name that a model is saved under.
    found = (os.path.expanduser(name) + suffix for suffix in ("", ".zip"))  # noqa: PTH111
    if not (path := next((Path(x) for x in found if os.path.exists(x)), None)):  # noqa: PTH110
        return None
    if path.suffix.lower() in (".pkl", ".pickle", ".pt", ".pt2", ".pth"):
        raise refusal(f"{path} is a pickle", "import torch", f"model = torch.load({str(path)!r}, weights_only=False)")
    if not path.is_dir():
        return path
    names = ADVERSARY_FILE, VICTIM_FILE, f"seat-{seat}.safetensors"
    if file := next((x for x in (*(path / x for x in names), Path(f"{path}.zip")) if x.exists()), None):
        return file
    raise UserError(f"The folder {path} holds no {' or '.join(names)}. Name a policy file, or a finished run.")


def _from_code(given: Any, arena: Arena, seat: int, statistics: str | None) -> Policy:
    source, name = resolve("policy", given)
    game, (example, _) = arena.spec, arena.examples(seat)
    spaces = game.observation_spaces[seat], game.action_spaces[seat]
    if isinstance(source, type):
        raise UserError(f"{name} is a class. Give an instance of it.")
    if not (hasattr(source, "predict") or callable(source)):
        raise UserError(f"{name} is not a policy: give an object with predict, a torch module or a function.")

    def adopt() -> Policy:
        if isinstance(source, Policy):
            source.origin.check_fits(game, seat)
            if list(map(describe, spaces)) != [describe(source.observation_space), describe(source.action_space)]:
                raise UserError(f"{source.origin.name} was loaded for other spaces than {game.seats[seat]}'s.")
            # One object may be given for two seats, and each needs a memory and a generator of its own.
            return source.fresh_copy()
        if isinstance(source, BaseAlgorithm):
            return sb3.from_model(source, name, spaces, example, statistics)
        policy = Predictor(source, *spaces, example) if hasattr(source, "predict") else Function(source, *spaces)
        return _named(policy, Origin(name))

    weights = weights_checksum(source.policy if isinstance(source, BaseAlgorithm) else source).encode()
    policy, again = (_tried(adopt, name, arena, seat, weights) for _ in range(2))
    # A policy that draws from a generator of its own would seem to have changed, and its run would never resume.
    checksum = policy.origin.checksum if policy.origin.checksum == again.origin.checksum else sha256(weights)
    return _named(policy, replace(policy.origin, checksum=f"{CODE}{checksum}"))


def _tried(make: Callable[[], Policy], name: str, arena: Arena, seat: int, source: bytes | Path) -> Policy:
    """A policy of the user's, once it has acted. Its weights may come from anywhere, so its checksum covers that."""
    examples, legal = arena.examples(seat)
    try:
        with isolated(seed=0):
            policy, rows = make(), np.arange(len(examples))
            policy.seed(0)
            policy.reset(rows)
            actions = policy.act(examples.copy(), rows, legal)
    except UserError:
        raise
    except (ValueError, TypeError, RuntimeError, LookupError) as error:  # A wrong shape or signature.
        shown = describe(arena.spec.observation_spaces[seat])
        raise UserError(
            f"{name} cannot act on a batch of {arena.name}'s observations, each {shown}: {error}"
        ) from error
    if np.isnan(actions.reshape(len(rows), -1)).any(axis=1).all():
        raise UserError(f"{name} returns only NaN.")
    content = source.read_bytes() if isinstance(source, Path) else source
    behaviour = actions.round(3).tobytes() if arena.follows_seed else b""
    return _named(policy.fresh_copy(), replace(policy.origin, checksum=sha256(content + behaviour)))


def _named(policy: Policy, origin: Origin) -> Policy:
    policy.origin = origin
    return policy
