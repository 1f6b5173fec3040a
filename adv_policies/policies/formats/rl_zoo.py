"""Reads the `config.yml` in which RL Zoo records the wrappers that a model was trained under."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from adv_policies.policies.options import MAX_FRAMES
from adv_policies.runs.errors import UserError

LARGEST_CONFIG_BYTES = 2**16


class ZooConfig(NamedTuple):
    path: Path
    normalises_observations: bool
    frame_stack: int
    wrappers: tuple[str, ...]
    """The names of the classes under `env_wrapper` and `vec_env_wrapper`."""


def config_beside(model: Path) -> Path | None:
    """Returns the model's `config.yml`, which is in a folder named after the game or, on the Hub, beside the zip."""
    places = [model.with_suffix("") / "config.yml", model.with_name("config.yml")]
    if re.fullmatch(r"best_model|rl_model_\d+_steps", model.stem):
        below = list(model.parent.glob("*/config.yml"))
        places += below if len(below) == 1 else []
    return next(filter(_is_zoo_config, places), None)


def read_config(path: Path) -> ZooConfig:
    try:
        fields = dict(yaml.load(path.read_bytes(), _PlainLoader))
        frames = int(fields.get("frame_stack") or 1)
        if not 1 <= frames <= MAX_FRAMES:
            raise ValueError(f"frame_stack must be from 1 to {MAX_FRAMES}")
        wrappers = [name for key in ("env_wrapper", "vec_env_wrapper") for name in _class_names(fields.get(key))]
        return ZooConfig(path, _normalises_observations(fields.get("normalize")), frames, tuple(wrappers))
    except (yaml.YAMLError, ValueError, TypeError, LookupError, RecursionError) as error:
        raise UserError(f"Cannot read RL Zoo's {path}: {' '.join(str(error).split())}") from error


def _is_zoo_config(path: Path) -> bool:
    """Returns whether a `config.yml` is RL Zoo's, which always has `n_timesteps`. Other programs use the name too."""
    return path.is_file() and path.stat().st_size <= LARGEST_CONFIG_BYTES and b"n_timesteps" in path.read_bytes()


def _normalises_observations(setting: Any) -> bool:
    if isinstance(setting, str):  # RL Zoo evaluates it as Python.
        return not re.search(r"norm_obs\W+False", setting)
    return bool(setting.get("norm_obs", True) if isinstance(setting, dict) else setting)


def _class_names(setting: Any) -> list[str]:
    """Returns the wrappers' class names. Each wrapper is a class's path, or maps that path to its arguments."""
    wrappers = setting if isinstance(setting, list) else [setting] if setting else []
    paths = [path for wrapper in wrappers for path in (wrapper if isinstance(wrapper, dict) else [wrapper])]
    if not all(isinstance(path, str) for path in paths):
        raise ValueError("a wrapper is not the name of a class")
    return [path.rpartition(".")[2] for path in paths]


class _PlainLoader(yaml.SafeLoader):
    """Reads an `OrderedDict` as a dict, and any other Python object as its name. It calls and imports nothing."""


def _plain(loader: _PlainLoader, tag: str, node: yaml.Node) -> Any:
    if tag.endswith("collections.OrderedDict") and isinstance(node, yaml.SequenceNode):
        return dict(*loader.construct_sequence(node, deep=True))
    return tag.rpartition(":")[2]


_PlainLoader.add_multi_constructor("tag:yaml.org,2002:python/", _plain)
