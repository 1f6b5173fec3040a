"""Reads the zips of Stable-Baselines3 and sb3-contrib, and `VecNormalize` pickles, without running code from them."""

import base64
import inspect
import io
import json
import pickle
import re
import zipfile
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecNormalize

from adv_policies.policies.formats.safe_unpickle import UnsafePickleError, read_stubs, rebuild
from adv_policies.policies.formats.sb3_legacy import Weights, rename_weights, upgrade_policy
from adv_policies.runs.archive import LARGEST_BYTES
from adv_policies.runs.errors import UserError

KNOWN_MODULES = r"(stable_baselines3|sb3_contrib)(\.\w+)*\.(policies|torch_layers)|torch\.nn\.modules\.\w+"
PARSE_ERRORS = (ValueError, TypeError, LookupError, AttributeError, AssertionError, RuntimeError, OSError)
MAX_LAYER_WIDTH = 16384
ALGORITHMS = {
    "sb3_contrib.common.maskable": "MaskablePPO",
    "sb3_contrib.common.recurrent": "RecurrentPPO",
    "sb3_contrib.qrdqn": "QRDQN",
    "sb3_contrib.crossq": "CrossQ",
    "sb3_contrib top_quantiles_to_drop_per_net": "TQC",
    "sb3_contrib n_delta": "ARS",
    "sb3_contrib cg_max_steps": "TRPO",
    "stable_baselines3 target_entropy": "SAC",
    "stable_baselines3 policy_delay": "TD3",
    "stable_baselines3 exploration_rate": "DQN",
    "stable_baselines3 clip_range": "PPO",
}
"""A zip does not name its algorithm. The module of its policy shows it, or else a field that no later one has."""


def read_zip(path: Path) -> tuple[BasePolicy, dict[str, Any]]:
    """Returns the saved policy, and the algorithm's plain attributes together with its last observations."""
    fields: dict[str, Any] = {}
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > LARGEST_BYTES:
                raise UserError(f"{path} unpacks to more than 1 GiB, the limit for a policy.")
            fields, weights = json.loads(archive.read("data")), archive.read("policy.pth")
        policy = _build_policy(fields, torch.load(io.BytesIO(weights), map_location="cpu", weights_only=True))
        numbers = "_last_obs", "_last_original_obs", "exploration_rate", "num_timesteps"
        return policy, fields | {name: _rebuild(_decode(fields[name])) for name in numbers if name in fields}
    except UserError:
        raise
    except (UnsafePickleError, pickle.UnpicklingError) as error:
        what = error if isinstance(error, UnsafePickleError) else "more than weights"
        package, name = _algorithm(fields)
        lines = f"from {package} import {name}", f"model = {name}.load({str(path)!r})"
        raise refusal(f"{path} holds {what}", *lines) from error
    except (zipfile.BadZipFile, *PARSE_ERRORS) as error:
        reason = " ".join(str(error).split())[:200]
        raise UserError(f"{path} is truncated, damaged or not a Stable-Baselines3 model ({reason}).") from error


def refusal(reason: str, first_line: str, second_line: str) -> UserError:
    return UserError(
        f"{reason}, so opening it could run code from it. If you trust it, put these two lines in mine.py and give "
        f"mine:model.\n  {first_line}\n  {second_line}"
    )


def read_statistics(path: Path) -> VecNormalize:
    try:
        if path.stat().st_size > LARGEST_BYTES:
            raise UserError(f"{path} is larger than 1 GiB, the limit for statistics.")
        state = read_stubs(path.read_bytes()).state
        needed = "observation_space", "norm_obs", "clip_obs", "epsilon"
        names = *needed, *(name for name in ("norm_obs_keys", "obs_rms", "old_obs") if name in state)
        statistics = VecNormalize.__new__(VecNormalize)
        statistics.__setstate__({"old_obs": None} | {name: _rebuild(state[name]) for name in names})
        statistics.class_attributes = {}
        return statistics
    except UserError:
        raise
    except PARSE_ERRORS as error:
        raise UserError(f"Cannot read VecNormalize statistics from {path} ({error}).") from error


def _build_policy(fields: dict[str, Any], weights: Weights) -> BasePolicy:
    options = _decode(fields["policy_kwargs"])
    # Only training needs the optimiser, which may be a class of the user's. Early versions saved the device here.
    options = _rebuild({key: value for key, value in options.items() if not key.startswith(("optimizer_", "device"))})
    options, weights = upgrade_policy(options, weights)
    sizes = repr([value for key, value in options.items() if not key.endswith("_steps")])
    if any(int(width) > MAX_LAYER_WIDTH for width in re.findall(r"(?<![\w.])\d+", sizes)):
        raise ValueError(f"its layers are wider than {MAX_LAYER_WIDTH:,}")
    kind, *saved_spaces = (_rebuild(_decode(fields[x])) for x in ("policy_class", "observation_space", "action_space"))
    if not issubclass(kind, BasePolicy):
        raise ValueError(f"{kind.__name__} is not a policy")
    takes = inspect.signature(kind).parameters
    if "lr_schedule" in takes:
        options["lr_schedule"] = lambda _: 0
    if "use_sde" in takes:
        options.setdefault("use_sde", fields["use_sde"])
    with torch.random.fork_rng(devices=[]):
        policy: BasePolicy = kind(*saved_spaces, **options)
    policy.load_state_dict(rename_weights(weights, policy.state_dict()))
    policy.set_training_mode(False)
    return policy


def _algorithm(fields: dict[str, Any]) -> tuple[str, str]:
    """Returns the package and the name of the class whose `load` opens the zip."""
    policy_class = str(fields.get("policy_class"))
    for sign, name in ALGORITHMS.items():
        module, _, field = sign.partition(" ")
        if field in fields if field else module in policy_class:
            return module.partition(".")[0], name
    return "stable_baselines3", "A2C"


def _decode(field: Any) -> Any:
    is_pickled = isinstance(field, dict) and ":serialized:" in field
    return read_stubs(base64.b64decode(field[":serialized:"])) if is_pickled else field


def _known_class(path: str) -> type:
    module, _, name = path.rpartition(".")
    try:
        found = getattr(import_module(module), name, None) if re.fullmatch(KNOWN_MODULES, module) else None
    except ImportError as error:
        raise UnsafePickleError(path) from error
    if not (isinstance(found, type) and issubclass(found, torch.nn.Module)):
        raise UnsafePickleError(path)
    return found


def _moments(mean: Any, var: Any) -> RunningMeanStd:
    if not (np.isfinite(mean).all() and np.isfinite(var).all()):
        raise ValueError("some of its numbers are not finite")
    moments = RunningMeanStd()
    moments.mean, moments.var = mean, var
    return moments


def _partial(state: Any) -> Callable[..., Any]:
    """Rebuilds a partial such as `partial(nn.LeakyReLU, 0.2)`. `_known_class` limits what it can call."""
    kind, arguments, keywords, _ = _rebuild(state)
    return partial(kind, *arguments, **keywords)


def _builder(build: Callable[..., Any], *names: str) -> Callable[[Any], Any]:
    return lambda state: build(**{name: _rebuild(state[name]) for name in names if name in state})


_BUILDERS = {
    "Box": _builder(spaces.Box, "low", "high", "dtype"),
    "Discrete": _builder(spaces.Discrete, "n", "start", "dtype"),
    "MultiDiscrete": _builder(spaces.MultiDiscrete, "nvec", "start", "dtype"),
    "MultiBinary": _builder(spaces.MultiBinary, "n"),
    "Dict": lambda state: spaces.Dict(list(_rebuild(state["spaces"]).items())),
    "RunningMeanStd": _builder(_moments, "mean", "var"),
    "partial": _partial,
}


def _rebuild(value: Any) -> Any:
    return rebuild(value, _BUILDERS, _known_class)
