"""Formats a command and its keys as a line that the user can paste into a shell."""

import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from adv_policies.runs.secrets import without_secrets

WORDS = {"true", "false", "none", "null"}


def command_line(command: str, keys: Mapping[str, Any]) -> str:
    """Returns the command line, with secrets hidden and without the keys whose value is `None`."""
    return shlex.join(["adv-policies", *command.split(), "with", *_words(without_secrets(keys))])


def _words(keys: Mapping[str, Any]) -> Iterator[str]:
    for key, value in keys.items():
        if isinstance(value, dict):
            written = _literal if key.endswith("_args") else _plain
            yield from (f"{key}.{name}={written(inner)}" for name, inner in value.items())
        elif value is not None:
            yield f"{key}={_plain(value)}"


def _plain(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _literal(value: object) -> str:
    """Returns a value as a Python literal, so that text such as 007 or true is quoted and stays text."""
    return value if isinstance(value, str) and value.isalpha() and value.lower() not in WORDS else repr(value)
