"""The user's own code, given as `module:attribute` or as the object itself."""

import inspect
import pkgutil
import re
import sys
from pathlib import Path
from typing import Any, NamedTuple

from adv_policies.runs.errors import UserError


class Code(NamedTuple):
    value: Any
    name: str
    source: bytes
    """Its module's file if it was named, so that a run notices a change."""


def is_import_name(text: str) -> bool:
    return bool(re.fullmatch(r"[\w.]+:[\w.]+", text))


def resolve(kind: str, given: Any) -> Code:
    if not isinstance(given, str):
        return Code(given, getattr(given, "__name__", type(given).__name__), b"")
    if not is_import_name(given) or ".py:" in given:
        raise UserError(
            f"Give a {kind} in Python as module:attribute, such as mine:act for act in mine.py, not {given}."
        )
    try:
        value = pkgutil.resolve_name(given)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"Cannot import the {kind} {given}: {error}.") from error
    module = Path(getattr(sys.modules[given.partition(":")[0]], "__file__", None) or "")
    return Code(value, given, module.read_bytes() if module.is_file() else b"")


def resolve_function(kind: str, given: Any) -> Code:
    """Its `source` is its own text alone: a game or a rule often shares its file with code that changes."""
    code = resolve(kind, given)
    if not callable(code.value):
        raise UserError(f"The {kind} {code.name} must be a function or a class, not a {type(code.value).__name__}.")
    try:
        return code._replace(source=inspect.getsource(code.value).encode())
    except (OSError, TypeError):  # It was typed at a prompt, or is a partial.
        return code._replace(source=repr(getattr(code.value, "keywords", "")).encode())
