"""From whatever names a game to the game."""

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


def _not_made_yet(game: object) -> object:
    if not isinstance(game, str) and not callable(game):
        raise ValueError("Give an id, or the function or class that makes the game: many copies of it are needed")
    return game


GameName = Annotated[str | Callable[..., Any], BeforeValidator(_not_made_yet)]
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
    """`rules` are the user's `failure` and `foul`."""
    arguments, rules = arguments or {}, {kind: rule for kind, rule in rules.items() if rule is not None}
    if isinstance(game, str) and game in GAMES:
        if arguments or rules:
            raise UserError(f"{game} has fixed rules, and takes no {next(iter(rules), 'game_args')}.")
        return GAMES[game]
    found = {kind: resolve_function(f"{kind} rule", rule) for kind, rule in rules.items()}
    maker = _maker(game)
    shown = json.loads(json.dumps(without_secrets(arguments, True), default=lambda value: type(value).__name__))
    is_fixed = isinstance(game, str) and _is_a_librarys(game) and _are_plain(arguments)
    recorded = {
        "game_args": shown,
        **{kind: rule.name for kind, rule in found.items()},
        "checksums": dict.fromkeys(found, CODE) | {"game": sha256(b"") if is_fixed else CODE},
    }
    try:
        return ExternalArena.of(
            maker.name, maker.value, arguments, {kind: x.value for kind, x in found.items()}, recorded
        )
    except (FailedToImport, gymnasium.error.DependencyNotInstalled) as error:
        raise UserError(f"{maker.name} needs another package: {error}") from error


def _maker(game: GameName) -> Code:
    """As in Gymnasium, `module:Env-v0` is an id that importing the module registers."""
    if not isinstance(game, str):
        return resolve_function("game", game)
    module, _, name = game.rpartition(":")
    if module.endswith(".py") or is_import_name(game):
        return resolve_function("game", game)
    try:
        if module:
            import_module(module)
    except (ImportError, TypeError) as error:
        raise UserError(f"Cannot import the game {game}: {error}.") from error
    return _registered(name)._replace(name=game)


def _gymnasium_id(name: str) -> str | None:
    """An id with no version stands for the latest."""
    versions = {
        spec.version or 0: id for id, spec in gymnasium.registry.items() if name in (id, id.rpartition("-v")[0])
    }
    return name if name in gymnasium.registry else versions[max(versions)] if versions else None


def _is_a_librarys(name: str) -> bool:
    """Whether an id is one that Gymnasium or PettingZoo comes with, and not one that the user's code has registered."""
    if name in gymnasium.registry:
        is_listed = f'"{name}"' in inspect.getsource(gymnasium.envs)
        return is_listed and str(gymnasium.spec(name).entry_point).startswith("gymnasium.")
    _, spec = _pettingzoo_spec(name) or (None, None)
    return spec is not None and (spec.namespace == "mpe" or str(spec.entry_point).startswith("pettingzoo."))


def _are_plain(value: Any) -> bool:
    """Whether a run's record of these arguments says all about them. Of an object, a file or a secret it does not."""
    if isinstance(value, Mapping):
        return _are_plain(list(value.values())) and HIDDEN not in str(without_secrets(value, True))
    if isinstance(value, list | tuple):
        return all(map(_are_plain, value))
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
            import_module("mpe2")  # Which registers its games.
        except ImportError as error:
            raise UserError(f"{name} needs another package: pip install mpe2") from error
    if found := _pettingzoo_spec(name):
        return Code(partial(pettingzoo.make, found[0], found[1].id), name)
    if registered := _gymnasium_id(name):
        return Code(partial(gymnasium.make, registered), name)
    every = [*GAMES, *pettingzoo.aec_registry, *gymnasium.registry]
    raise unknown("game", name, every, f"{', '.join(GAMES)}, a PettingZoo or Gymnasium id, or module:function")
