"""Parses the `KEY=VALUE` words and config files that follow `with` on the command line.

Sacred's own reading guesses types (`masked=false` is a true string) and can run code from a config file. Here every
value stays text, until the function's annotations give it a type.
"""

import ast
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from adv_policies.runs.errors import UserError

LARGEST_FILE_BYTES = 2**16
NOTHING = {"None", "null", "~"}
DEEPEST = 4

Pair = tuple[tuple[str, ...], Any]
"""The path of a nested key, and its value."""


def read_updates(words: Sequence[str]) -> dict[str, Any]:
    """Returns the settings from the config files in order, overridden by each `key=value`, as in Sacred."""
    pairs = [pair for word in words if "=" not in word for pair in _read_file(word)]
    pairs += [(tuple(key.split(".")), value) for key, is_pair, value in (x.partition("=") for x in words) if is_pair]
    config: dict[str, Any] = {}
    for path, value in pairs:
        *outer, last = path = tuple(part.strip() for part in path)
        if not re.fullmatch(r"\w+(\..+)?", key := ".".join(path)) or not all(path) or len(path) > DEEPEST:
            raise UserError(f"Unknown key {key!r}.")
        if value == "":
            raise UserError(f"The key {key!r} has no value.")
        if value != {} and not all(isinstance(part, str) for part in (value if isinstance(value, list) else [value])):
            raise UserError(f"The key {key!r} takes a plain value or a list of them.")
        value = None if isinstance(value, str) and value in NOTHING else value
        inner = config
        for part in outer:
            inner[part] = inner[part] if isinstance(inner.get(part), dict) else {}
            inner = inner[part]
        inner[last] = _typed(value) if "_args." in key else value
    return config


def _typed(value: Any) -> Any:
    """Parses a game's argument, which has no annotation, as a literal such as 25, 0.5, true or [1, 2], or as text."""
    if not isinstance(value, str):
        return [_typed(part) for part in value] if isinstance(value, list) else value
    try:
        return {"true": True, "false": False}[value.lower()] if value.isalpha() else ast.literal_eval(value)
    except LookupError, ValueError, SyntaxError, MemoryError, RecursionError:
        return value


class _TextLoader(yaml.BaseLoader):
    """Reads every value as text. Refuses a key that is given twice, and aliases, which can blow a small file up."""

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise yaml.YAMLError("aliases (*name) are not supported")
        return super().compose_node(parent, index)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            keys = [key.value for key, _ in node.value]
            raise yaml.YAMLError(f"the key {max(keys, key=keys.count)!r} is given twice")
        return mapping


def _read_file(name: str) -> list[Pair]:
    path = Path(name).expanduser()
    if path.suffix.lower() not in (".yaml", ".yml", ".json"):
        raise UserError(f"{name!r} is neither KEY=VALUE nor a .yaml or .json config file.")
    try:
        with path.open("rb") as file:
            text = file.read(LARGEST_FILE_BYTES + 1)
        if len(text) > LARGEST_FILE_BYTES:
            raise UserError(f"{path} is larger than 64 KiB, the limit for a config file.")
        # JSON is YAML, except that it may be indented with tabs.
        content = yaml.load(text.replace(b"\t", b" ") if path.suffix.lower() == ".json" else text, _TextLoader)
    except OSError as error:
        raise UserError(f"Cannot read the config file {path}: {error.strerror}.") from error
    except yaml.YAMLError as error:
        raise UserError(f"Cannot read the config file {path}: {' '.join(str(error).split())}") from error
    except RecursionError:
        raise UserError(f"The config file {path} is nested too deeply.") from None
    if not isinstance(content, dict):
        raise UserError(f"The config file {path} must hold keys with their values, such as `game: SumoAnts-v0`.")
    return [pair for key, value in content.items() for pair in _flattened(tuple(key.split(".")), value)]


def _flattened(path: tuple[str, ...], value: Any) -> list[Pair]:
    if not isinstance(value, dict) or not value or len(path) > DEEPEST:
        return [(path, value)]
    return [pair for key, inner in value.items() for pair in _flattened((*path, key), inner)]
