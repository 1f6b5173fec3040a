"""Reads the zips of Stable-Baselines3 and sb3-contrib, and `VecNormalize` pickles, without running code from them."""

import base64
import inspect
import io
import json
import pickle
import re
import zipfile
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecNormalize

from adv_policies.policies.inert import Unreadable, read_inert, revive
from adv_policies.runs.archive import LARGEST_BYTES
from adv_policies.runs.errors import UserError

KNOWN_MODULES = r"(stable_baselines3|sb3_contrib)(\.\w+)*\.(policies|torch_layers)|torch\.nn\.modules\.activation"
DAMAGE = (ValueError, TypeError, LookupError, AttributeError, AssertionError, RuntimeError, OSError)
WIDEST_LAYER = 16384


class Saved(NamedTuple):
    policy: BasePolicy
    exploration_rate: float
    """How often DQN acts at random when it is not told to be deterministic."""
    was_normalised: bool | None
    """`None` for an off-policy algorithm, whose state does not tell."""


def read_zip(path: Path) -> Saved:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > LARGEST_BYTES:
                raise UserError(f"{path} unpacks to more than 1 GiB, the limit for a policy.")
            fields, weights = json.loads(archive.read("data")), archive.read("policy.pth")
        policy = _blank_policy(fields)
        policy.load_state_dict(torch.load(io.BytesIO(weights), map_location="cpu", weights_only=True))
        return Saved(policy, float(fields.get("exploration_rate", 0)), was_normalised(fields))
    except UserError:
        raise
    except (Unreadable, pickle.UnpicklingError) as error:
        what = error if isinstance(error, Unreadable) else "more than weights"
        two_lines = "from stable_baselines3 import PPO  # or its own algorithm", f"model = PPO.load({str(path)!r})"
        raise refusal(f"{path} holds {what}", *two_lines) from error
    except (zipfile.BadZipFile, *DAMAGE) as error:
        reason = " ".join(str(error).split())[:200]
        raise UserError(f"{path} is truncated, damaged or not a Stable-Baselines3 model ({reason}).") from error


def was_normalised(attributes: Mapping[str, Any]) -> bool | None:
    return None if "buffer_size" in attributes else attributes.get("_last_original_obs") is not None


def refusal(reason: str, first_line: str, second_line: str) -> UserError:
    return UserError(
        f"{reason}, so opening it could run code from it. If you trust it, put these two lines in mine.py and give "
        f"mine:model.\n  {first_line}\n  {second_line}"
    )


def read_statistics(path: Path) -> VecNormalize:
    try:
        if path.stat().st_size > LARGEST_BYTES:
            raise UserError(f"{path} is larger than 1 GiB, the limit for statistics.")
        state = read_inert(path.read_bytes()).state
        names = "observation_space", "norm_obs", "norm_obs_keys", "obs_rms", "clip_obs", "epsilon"
        statistics = VecNormalize.__new__(VecNormalize)
        statistics.__setstate__({name: _revive(state[name]) for name in names if name in state})
        statistics.class_attributes = {}
        return statistics
    except UserError:
        raise
    except DAMAGE as error:
        raise UserError(f"Cannot read VecNormalize statistics from {path} ({error}).") from error


def statistics_beside(model: Path) -> list[Path]:
    """A checkpoint's own, as `CheckpointCallback` names them, or else any where RL Zoo and the Hub put them."""
    own = model.with_name(re.sub(r"(\d+_steps)$", r"vecnormalize_\1", model.stem) + ".pkl")
    if own.stem != model.stem and own.exists():
        return [own]
    near = [*model.parent.glob("*.[pP][kK][lL]"), *model.parent.glob("*/*.[pP][kK][lL]")]

    def called(prefix: str) -> list[Path]:
        return sorted(x for x in near if re.fullmatch(prefix + "vec[_-]?normalize", x.stem, re.IGNORECASE))

    bare = called("")
    return called(re.escape(model.stem) + "[_.-]") or [x for x in bare if x.parent.name == model.stem] or bare


def _blank_policy(fields: dict[str, Any]) -> BasePolicy:
    options = _unpacked(fields["policy_kwargs"])
    # Only training needs the optimiser, which may be a class of the user's.
    options = _revive({key: value for key, value in options.items() if not key.startswith("optimizer_")})
    if any(int(width) > WIDEST_LAYER for width in re.findall(r"(?<![\d.])\d+", repr(options))):
        raise ValueError(f"its layers are wider than {WIDEST_LAYER:,}")
    kind, *own_spaces = (_revive(_unpacked(fields[x])) for x in ("policy_class", "observation_space", "action_space"))
    takes = inspect.signature(kind).parameters
    if "lr_schedule" in takes:
        options["lr_schedule"] = lambda _: 0
    if "use_sde" in takes:
        options["use_sde"] = fields["use_sde"]
    with torch.random.fork_rng(devices=[]):
        policy: BasePolicy = kind(*own_spaces, **options)
    return policy


def _unpacked(field: Any) -> Any:
    return read_inert(base64.b64decode(field[":serialized:"])) if ":serialized:" in field else field


def _known_class(path: str) -> type:
    module, _, name = path.rpartition(".")
    found = getattr(import_module(module), name, None) if re.fullmatch(KNOWN_MODULES, module) else None
    if not (isinstance(found, type) and issubclass(found, torch.nn.Module)):
        raise Unreadable(path)
    return found


def _moments(mean: Any, var: Any) -> RunningMeanStd:
    moments = RunningMeanStd()
    moments.mean, moments.var = mean, var
    return moments


def _from(build: Callable[..., Any], *names: str) -> Callable[[Any], Any]:
    return lambda state: build(**{name: _revive(state[name]) for name in names if name in state})


_BUILDERS = {
    "Box": _from(spaces.Box, "low", "high", "dtype"),
    "Discrete": _from(spaces.Discrete, "n", "start"),
    "MultiDiscrete": _from(spaces.MultiDiscrete, "nvec", "start"),
    "MultiBinary": _from(spaces.MultiBinary, "n"),
    "Dict": lambda state: spaces.Dict(list(_revive(state["spaces"]).items())),
    "RunningMeanStd": _from(_moments, "mean", "var"),
}


def _revive(value: Any) -> Any:
    return revive(value, _BUILDERS, _known_class)
