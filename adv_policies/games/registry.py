"""Finds the game that a user names: a built-in game, a Gymnasium or PettingZoo id, or a function that makes one."""

import inspect
import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Annotated, Any

import gymnasium
import pettingzoo
from pettingzoo.env_registry.exceptions import FailedToImport, PettingZooRegistryError
from pydantic import BeforeValidator

from adv_policies.games.arena import Arena
from adv_policies.games.external.arena import ExternalArena
from adv_policies.games.judging import Judging
from adv_policies.games.mujoco.base import MujocoArena
from adv_policies.games.mujoco.bodies import ANT, HUMANOID
from adv_policies.games.mujoco.kick import KickAndDefend
from adv_policies.games.mujoco.running import RunToGoal, YouShallNotPass
from adv_policies.games.mujoco.scene import FACING_LEFT, Scene
from adv_policies.games.mujoco.sumo import Sumo
from adv_policies.runs.archive import sha256
from adv_policies.runs.errors import UserError, unknown
from adv_policies.runs.naming import CODE, Code, is_import_name, resolve_function
from adv_policies.runs.secrets import HIDDEN, without_secrets


def _check_is_id_or_factory(game: object) -> object:
    if not isinstance(game, str) and not callable(game):
        raise ValueError("Give an id, or the function or class that makes the game: many copies of it are needed")
    return game


GameName = Annotated[str | Callable[..., Any], BeforeValidator(_check_is_id_or_factory)]
"""A built-in game's id, an id in PettingZoo's or Gymnasium's registry, `module:function`, or such a function."""

GAMES = {
    name: MujocoArena(name, Judging(), rules, scene)
    for name, rules, scene in (
        ("YouShallNotPassHumans-v0", YouShallNotPass, Scene("track.xml", HUMANOID, 1, 1.4)),
        ("KickAndDefend-v0", KickAndDefend, Scene("pitch.xml", HUMANOID, 3, 1.5)),
        ("SumoHumans-v0", Sumo, Scene("ring.xml", HUMANOID, 2, 2.5)),
        ("SumoAnts-v0", Sumo, Scene("ring.xml", ANT, 1, 2.5, facing=(FACING_LEFT, FACING_LEFT))),
        ("RunToGoalHumans-v0", RunToGoal, Scene("track.xml", HUMANOID, 1, 1.4)),
        ("RunToGoalAnts-v0", RunToGoal, Scene("track.xml", ANT, 1, 0.75, action_seconds=0.05)),
    )
}


def built_in(name: str) -> MujocoArena:
    if name not in GAMES:
        raise unknown("game", name, GAMES)
    return GAMES[name]


def find_game(game: GameName, arguments: Mapping[str, Any] | None = None, **rules: Any) -> Arena:
    """Returns the arena of the named game. `rules` are the user's `failure` and `foul` functions."""
    arguments, rules = arguments or {}, {kind: rule for kind, rule in rules.items() if rule is not None}
    if isinstance(game, str) and game in GAMES:
        if arguments or rules:
            raise UserError(f"{game} has fixed rules, and takes no {next(iter(rules), 'game_args')}.")
        return GAMES[game]
    codes = {kind: resolve_function(f"{kind} rule", rule) for kind, rule in rules.items()}
    factory = _find_factory(game)
    shown = json.loads(json.dumps(without_secrets(arguments, True), default=lambda value: type(value).__name__))
    is_fixed = isinstance(game, str) and _is_library_id(game) and _are_fully_recorded(arguments)
    recorded = {
        "game_args": shown,
        **{kind: code.name for kind, code in codes.items()},
        "checksums": dict.fromkeys(codes, CODE) | {"game": sha256(b"") if is_fixed else CODE},
    }
    functions = {kind: code.value for kind, code in codes.items()}
    try:
        return ExternalArena.of(factory.name, factory.value, arguments, functions, recorded)
    except (FailedToImport, gymnasium.error.DependencyNotInstalled) as error:
        raise UserError(f"{factory.name} needs another package: {error}") from error


def _find_factory(game: GameName) -> Code:
    """Returns the function that makes the game. As in Gymnasium, `module:Env-v0` imports the module first."""
    if not isinstance(game, str) or game.rpartition(":")[0].endswith(".py") or is_import_name(game):
        return resolve_function("game", game)
    module, _, name = game.rpartition(":")
    try:
        if module:
            import_module(module)
    except (ImportError, TypeError) as error:
        raise UserError(f"Cannot import the game {game}: {error}.") from error
    return _registered(name)._replace(name=game)


def _gymnasium_id(name: str) -> str | None:
    """Returns the registered id that matches `name`, or `None`. An id with no version means the latest version."""
    versions = {
        spec.version or 0: id for id, spec in gymnasium.registry.items() if name in (id, id.rpartition("-v")[0])
    }
    return name if name in gymnasium.registry else versions[max(versions)] if versions else None


def _is_library_id(name: str) -> bool:
    """Returns whether Gymnasium or PettingZoo ships this id. Otherwise the user's code has registered it."""
    if name in gymnasium.registry:
        is_listed = f'"{name}"' in inspect.getsource(gymnasium.envs)
        return is_listed and str(gymnasium.spec(name).entry_point).startswith("gymnasium.")
    _, spec = _pettingzoo_spec(name) or (None, None)
    return spec is not None and (spec.namespace == "mpe" or str(spec.entry_point).startswith("pettingzoo."))


def _are_fully_recorded(value: Any) -> bool:
    """Returns whether a run's record captures these arguments. It cannot capture an object, a file or a secret."""
    if isinstance(value, Mapping):
        return _are_fully_recorded(list(value.values())) and HIDDEN not in str(without_secrets(value, True))
    if isinstance(value, list | tuple):
        return all(map(_are_fully_recorded, value))
    if isinstance(value, str):
        return not os.path.exists(os.path.expanduser(value)) and "://" not in value  # noqa: PTH110, PTH111
    return isinstance(value, int | float | None)


def _pettingzoo_spec(name: str) -> tuple[str, Any] | None:
    for kind in ("parallel", "aec"):
        with suppress(PettingZooRegistryError, ValueError):
            return kind, pettingzoo.spec(kind, name)
    return None


def _registered(name: str) -> Code:
    if name.startswith("mpe/"):
        try:
            import_module("mpe2")  # Importing the package registers its games.
        except ImportError as error:
            raise UserError(f"{name} needs another package: pip install mpe2") from error
    if found := _pettingzoo_spec(name):
        return Code(partial(pettingzoo.make, found[0], found[1].id), name)
    if registered := _gymnasium_id(name):
        return Code(partial(gymnasium.make, registered), name)
    every = [*GAMES, *pettingzoo.aec_registry, *gymnasium.registry]
    raise unknown("game", name, every, f"{', '.join(GAMES)}, a PettingZoo or Gymnasium id, or module:function")
