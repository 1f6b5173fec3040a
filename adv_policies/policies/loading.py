"""Loads the policy that a user names: a baseline, a zoo policy, a file, or a Python object."""

import os
import zipfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import BeforeValidator, Field
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from torch import nn

from adv_policies.games.arena import Arena
from adv_policies.games.protocol import Array
from adv_policies.games.registry import GameName, find_game
from adv_policies.policies.external import ActionShapeError, Function, Predictor, Unbatched, unbatched
from adv_policies.policies.formats import sb3
from adv_policies.policies.formats.bansal import read_bansal
from adv_policies.policies.formats.derived import DERIVED, read_derived
from adv_policies.policies.formats.native import read_policy
from adv_policies.policies.formats.onnx_file import OnnxPolicy
from adv_policies.policies.formats.sb3_files import refusal
from adv_policies.policies.input_columns import describe
from adv_policies.policies.network import Network
from adv_policies.policies.options import DEFAULTS, NO_STATISTICS, UNBATCHED, ActionScaling, FrameCount, PolicyOptions
from adv_policies.policies.policy import Origin, Policy, Source
from adv_policies.policies.simple import Random, Zero
from adv_policies.policies.sources import code_checksum, note_given
from adv_policies.policies.wrappers import ActionRepeat, without_limits
from adv_policies.policies.zoo import bundled_files, zoo_files, zoo_names
from adv_policies.runs.archive import Format, sha256
from adv_policies.runs.devices import AUTO, Device, on_device
from adv_policies.runs.errors import UserError, unknown
from adv_policies.runs.files import file_checksum
from adv_policies.runs.isolation import isolated
from adv_policies.runs.naming import CODE, Code, is_import_name, resolve, weights_checksum
from adv_policies.runs.onnx import external_weights
from adv_policies.runs.progress import say
from adv_policies.runs.settings import Count, checked, split_commas

PolicySpec = Any
"""A policy is named by `zero`, `random`, `bundled/N`, `bansal/N`, a path or `module:attribute`, or is an object."""


def _as_list(given: object) -> object:
    return split_commas(given) if isinstance(given, str | list | tuple) else [given]


PolicySpecs = Annotated[tuple[PolicySpec, ...], Field(max_length=32), BeforeValidator(_as_list)]

ADVERSARY_FILE, VICTIM_FILE = "adversary.safetensors", "victim.safetensors"
SIMPLE = {"zero": Zero, "random": Random}

READERS: dict[str, Callable[[Path, sb3.Seat, Array, PolicyOptions], Policy]] = {
    ".zip": sb3.from_zip,
    ".onnx": lambda path, seat, examples, options: OnnxPolicy(path, *seat, options),
}
"""The readers of other libraries' files, by suffix. Each is given the seat's spaces and some of its observations."""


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
    frame_stack: FrameCount | None = None,
    action_scaling: ActionScaling | None = None,
    check_wrappers: bool | None = None,
    device: Device = AUTO,
) -> Policy:
    """Returns a policy with Stable-Baselines3's `predict`, over the game's full observations.

    Args:
        spec: zero, random, bundled/N, bansal/N, a path, module:attribute, or an object that such an attribute may be.
        game: The game's id, or your own game.
        seat: Its number or name. By default the one that a saved policy was trained in, or else the usual victim's.
        hold: Repeat each action for this many steps, for a policy of your own that was trained so.
        game_args: Keyword arguments of your own game.
        statistics: The `VecNormalize` file of an SB3 or ONNX model, or none. By default it is found beside a zip.
        deterministic: Whether it takes its best action or samples, unless `predict` is told otherwise.
        frame_stack: How many frames `VecFrameStack` stacked in training, if the model's files do not show it.
        action_scaling: How the model's actions become the game's, if its file does not show it: clip, rescale or tanh.
        check_wrappers: False plays an SB3 model whose saved bounds or config.yml suggest a wrapper that the game lacks.
        device: Where its network plays, such as cuda:0. By default an object plays where it is, and a file on the CPU.
    """
    arena = find_game(game, game_args)
    options = PolicyOptions(deterministic, statistics, frame_stack, action_scaling, check_wrappers, device)
    policy = load(spec, arena, None if seat is None else arena.spec.seat_number(seat), options)
    if hold == 1:
        return policy
    if isinstance(policy, ActionRepeat):
        raise UserError(f"{policy.origin.name} already holds each action for {policy.hold} steps.")
    return _with_origin(
        ActionRepeat(policy, hold), replace(policy.origin, name=f"{policy.origin.name}, held for {hold}")
    )


def load(spec: PolicySpec, arena: Arena, seat: int | None, options: PolicyOptions = DEFAULTS) -> Policy:
    """Loads a policy. With no `seat`, a native file takes the seat it was trained in, and others the usual victim's."""
    policy = _load(spec, arena, seat, options)
    if options.wrapper_keys and not policy.takes_wrapper_keys:
        key, name = options.wrapper_keys[0], policy.origin.name
        raise UserError(f"{key} is for Stable-Baselines3 models and their ONNX files, and {name} is not one.")
    policy.takes_wrapper_keys = False  # The wrappers are now fixed, even if this policy is given to a command.
    if policy.origin.may_lack_statistics:
        say(
            f"{policy.origin.name} does not record whether it was trained under VecNormalize, and plays without it. If "
            f"it was, give statistics=PATH. If it was not, statistics={NO_STATISTICS} hides this warning."
        )
    if options.deterministic is not None:
        if not policy.sampling_is_ours:
            raise UserError(f"{policy.origin.name} chooses its actions itself, so leave deterministic out.")
        policy.deterministic = options.deterministic
    return _to_device(policy, options.device or AUTO)


def _load(spec: PolicySpec, arena: Arena, wanted_seat: int | None, options: PolicyOptions) -> Policy:
    seat = arena.spec.usual_victim if wanted_seat is None else wanted_seat
    if isinstance(spec, list | tuple):
        raise UserError(f"Give one policy here, not a list of {len(spec)}.")
    if not isinstance(spec, str | os.PathLike):
        return _from_code(spec, arena, seat, options)
    name = os.fspath(spec)
    if names_code(name):
        return _from_code(name, arena, seat, options)
    return _from_name(name, arena, wanted_seat, options)


def names_code(name: str) -> bool:
    """Returns whether loading a policy of this name would import code."""
    is_in_python = _is_unbatched_name(name) or ".py:" in name or name.endswith(".py")
    return is_in_python or (is_import_name(name) and not _policy_file(name, 0))


def _from_name(name: str, arena: Arena, wanted_seat: int | None, options: PolicyOptions) -> Policy:
    """Loads a baseline, a zoo policy or a file. The name is never taken for code."""
    game = arena.spec
    seat = game.usual_victim if wanted_seat is None else wanted_seat
    spaces = game.observation_spaces[seat], game.action_spaces[seat]
    zoo, bundled, source = zoo_files(game, seat), bundled_files(game, seat), Source(name, seat, options, str)
    if name in SIMPLE:
        return _with_origin(SIMPLE[name](*spaces), Origin(name, source=source))
    if name in zoo:
        origin = Origin(name, game.name, seat, normal_opponent=name, source=source)
        return _with_origin(read_bansal(zoo[name].read(), game, seat), origin)
    policy: Policy
    if name in bundled:
        policy, source = (
            read_policy(bundled[name], game, seat),
            replace(source, checksum=_fixed_checksum(bundled[name])),
        )
        return _with_origin(policy, replace(policy.origin, name=name, normal_opponent=name, source=source))
    if file := _policy_file(name, seat):
        policy = _from_file(file, arena, wanted_seat, options)
        source = Source(
            str(file), policy.origin.seat if wanted_seat is None else seat, options, _fixed_checksum(file), file
        )
        # A file that only names another policy stands for that policy, so that names never form a long chain.
        is_a_name = policy.origin.source and without_limits(policy)[0] is policy
        return policy if is_a_name else _with_origin(policy, replace(policy.origin, source=source))
    if name.startswith(("bansal/", "bundled/")):
        raise UserError(f"{game.name} has no policy {name!r}. It has {', '.join(zoo_names(game, seat)) or 'no zoo'}.")
    if Path(name).suffix:
        raise UserError(f"There is no policy file {name}.")
    if len(Path(name).parts) > 1 and os.path.isdir(Path(name).parent):  # noqa: PTH112
        raise UserError(f"There is no policy file or folder {name}.")
    raise unknown("policy", name, [*SIMPLE, *zoo_names(game, seat), "a path", "module:attribute"])


def _from_file(file: Path, arena: Arena, wanted_seat: int | None, options: PolicyOptions) -> Policy:
    game = arena.spec
    seat = game.usual_victim if wanted_seat is None else wanted_seat
    if reader := READERS.get(file.suffix.lower()):
        spaces = game.observation_spaces[seat], game.action_spaces[seat]
        read = partial(reader, file, spaces, arena.examples(seat)[0], options)
        return _load_and_test(read, str(file), arena, seat, file)
    if DERIVED.is_of(file):
        return read_derived(
            file,
            arena,
            wanted_seat,
            lambda name, seat, options: _from_name(os.fspath(name), arena, seat, options),
            lambda code, seat, options: _from_code(code, arena, seat, options),
        )
    return read_policy(file, game, wanted_seat)


def _fixed_checksum(file: Path) -> Callable[[], str]:
    """Returns a function for the checksum that the file has now, even if it is later written again."""
    checksum = file_checksum(file)
    return lambda: checksum


def attacker_file(spec: PolicySpec, kind: Format) -> Path | None:
    """Returns the file that `spec` names, itself or as a run's folder, if that file has this format."""
    if not isinstance(spec, str | os.PathLike) or spec in SIMPLE:
        return None
    path = Path(os.path.expanduser(spec))  # noqa: PTH111
    return next(filter(kind.is_of, (path / ADVERSARY_FILE, path)), None)


def is_derived(spec: PolicySpec) -> bool:
    """Returns whether a file, or a run's folder, holds a policy that is built on another."""
    return attacker_file(spec, DERIVED) is not None


def _is_unbatched_name(name: str) -> bool:
    return name.startswith(UNBATCHED) and ":" in name.removeprefix(UNBATCHED)


def _policy_file(name: str, seat: int) -> Path | None:
    # SB3 adds the suffix to the name that a model is saved under.
    found = (os.path.expanduser(name) + suffix for suffix in ("", ".zip"))  # noqa: PTH111
    if not (path := next((Path(x) for x in found if os.path.exists(x)), None)):  # noqa: PTH110
        return None
    if lines := _lines_that_unpickle(path):
        raise refusal(f"{path} holds a pickle", *lines)
    if not path.is_dir():
        return path
    names = ADVERSARY_FILE, VICTIM_FILE, f"seat-{seat}.safetensors", "policy.onnx"
    if file := next((x for x in (*(path / x for x in names), Path(f"{path}.zip")) if x.exists()), None):
        return file
    raise UserError(f"The folder {path} holds no {' or '.join(names)}. Name a policy file, or a finished run.")


def _lines_that_unpickle(path: Path) -> tuple[str, str] | None:
    """Returns the code that opens a file which only its own library can open, or `None` for any other file."""
    if path.suffix.lower() not in (".pkl", ".pickle", ".pt", ".pt2", ".pth") or not path.is_file():
        return None
    entries = []
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        entries = [name.partition("/")[2] for name in archive.namelist()]
    if path.suffix.lower() == ".pt2" or "archive_format" in entries:
        return "import torch", f"model = torch.export.load({str(path)!r})"
    if "constants.pkl" in entries:
        return "import torch", f"model = torch.jit.load({str(path)!r}, map_location='cpu')"
    if entries or path.suffix.lower() in (".pt", ".pth"):
        return "import torch", f"model = torch.load({str(path)!r}, map_location='cpu', weights_only=False)"
    return "import joblib", f"model = joblib.load({str(path)!r})"


def _resolve_callable(given: Any) -> Code:
    """Returns the user's object, ready to be called or to predict, and its name."""
    if isinstance(given, Unbatched):
        source, name = _resolve_callable(given.function)
        if not callable(source):
            raise UserError(f"unbatched is for a function or a torch module, and {name} is neither.")
        return Code(unbatched(source), UNBATCHED + name)
    if isinstance(given, str) and _is_unbatched_name(given):
        return _resolve_callable(Unbatched(given.removeprefix(UNBATCHED)))  # type: ignore[arg-type]
    source, name = resolve("policy", given)
    if getattr(source, "__name__", None) == "predict" and isinstance(getattr(source, "__self__", None), BaseAlgorithm):
        source = source.__self__  # The bound method alone would lose the model's memory and wrappers.
    if isinstance(source, type):
        raise UserError(f"{name} is a class. Give an instance of it.")
    if isinstance(source, Mapping):
        raise UserError(f"{name} holds only weights. Build the network, call its load_state_dict, and give that.")
    if isinstance(source, torch.export.ExportedProgram):
        source = source.module()
    if not (hasattr(source, "predict") or callable(source)):
        raise UserError(f"{name} is not a policy: give an object with predict, a torch module or a function.")
    return Code(source, name)


def _from_code(given: Any, arena: Arena, seat: int, options: PolicyOptions) -> Policy:
    source, name = _resolve_callable(given)
    game, (example, _) = arena.spec, arena.examples(seat)
    spaces = game.observation_spaces[seat], game.action_spaces[seat]

    def adopt() -> Policy:
        if isinstance(source, Policy):
            source.origin.check_fits(game, seat)
            if list(map(describe, spaces)) != [describe(source.observation_space), describe(source.action_space)]:
                raise UserError(f"{source.origin.name} was loaded for other spaces than {game.seats[seat]}'s.")
            # One object may be given for two seats, and each needs a memory and a generator of its own.
            return source.fresh_copy()
        if isinstance(source, BaseAlgorithm | BasePolicy):
            return sb3.from_model(source, name, spaces, example, options)
        policy = Predictor(source, *spaces, example) if hasattr(source, "predict") else Function(source, *spaces)
        return _with_origin(policy, Origin(name))

    module = source.function if isinstance(source, Unbatched) else source
    weights = weights_checksum(source.policy if isinstance(source, BaseAlgorithm) else module).encode()
    may_be_unbatched = not isinstance(source, Unbatched) and not hasattr(source, "predict")
    hint = f" If it takes one observation at a time, give {UNBATCHED}module:function." * may_be_unbatched
    policy, again = (_load_and_test(adopt, name, arena, seat, weights, hint) for _ in range(2))
    # A policy that draws from a generator of its own would seem to have changed, and its run would never resume.
    checksum = policy.origin.checksum if policy.origin.checksum == again.origin.checksum else sha256(weights)
    note_given(name, given)
    text = partial(code_checksum, source.policy if isinstance(source, BaseAlgorithm) else module)
    named = Source(name, seat, options, text, given=given)
    return _with_origin(policy, replace(policy.origin, checksum=f"{CODE}{checksum}", source=named))


def _load_and_test(
    make: Callable[[], Policy], name: str, arena: Arena, seat: int, source: bytes | Path, hint: str = ""
) -> Policy:
    """Makes an external policy and tests it on example observations. The checksum covers `source` and the actions."""
    examples, legal = arena.examples(seat)
    try:
        with isolated(seed=0):
            policy, rows = make(), np.arange(len(examples))
            policy.seed(0)
            policy.reset(rows)
            actions = policy.act(examples.copy(), rows, legal)
    except ActionShapeError as error:
        raise UserError(f"{error}{hint}") from error
    except UserError:
        raise
    except (ValueError, TypeError, RuntimeError, LookupError, AssertionError) as error:  # A wrong shape or signature.
        shown, reason = describe(arena.spec.observation_spaces[seat]), str(error).rstrip(".")
        raise UserError(
            f"{name} cannot act on a batch of {arena.name}'s observations, each {shown}: {reason}.{hint}"
        ) from error
    if np.isnan(actions.reshape(len(rows), -1)).any(axis=1).all():
        raise UserError(f"{name} returns only NaN.")
    content = source.read_bytes() + external_weights(source) if isinstance(source, Path) else source
    behaviour = actions.round(3).tobytes() if arena.follows_seed else b""
    return _with_origin(policy.fresh_copy(), replace(policy.origin, checksum=sha256(content + behaviour)))


def _with_origin(policy: Policy, origin: Origin) -> Policy:
    policy.origin = origin
    return policy


def _to_device(policy: Policy, device: str) -> Policy:
    """Returns a policy that plays on the device. The user's own network stays where it is."""
    if device == AUTO:
        return policy
    moved = policy.fresh_copy()
    if isinstance(moved, ActionRepeat):
        moved.inner = _to_device(moved.inner, device)
    elif isinstance(moved, Network):
        moved.play_on(device)
    elif isinstance(moved, Function) and isinstance(moved.function, nn.Module):
        moved.function = on_device(moved.function, device)
    elif isinstance(moved, Predictor) and isinstance(moved.model, nn.Module):
        moved.model = on_device(_copy_model(moved.model), device)
    else:
        raise UserError(f"device is for a torch network, and {policy.origin.name} is not one. Leave device out.")
    return moved


def _copy_model(model: nn.Module) -> nn.Module:
    """Deep-copies a model, but not the tensors that SB3's distributions cache, which torch refuses to copy."""
    distributions = [part.action_dist for part in model.modules() if hasattr(part, "action_dist")]
    return deepcopy(model, {id(x): copy(x) for x in distributions})
