"""The user's own code, given as `module:attribute` or as the object itself."""

import inspect
import pkgutil
import re
import sys
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import joblib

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
    """Its `source` is its own fingerprint: a game or a rule often shares its file with code that changes."""
    code = resolve(kind, given)
    if not callable(code.value):
        raise UserError(f"The {kind} {code.name} must be a function or a class, not a {type(code.value).__name__}.")
    return code._replace(source=fingerprint(code.value).encode())


def fingerprint(value: Any) -> str:
    """Equal for equal values in every process. A function's covers its text and the data that it closes over."""
    if isinstance(value, partial):
        return _hash([fingerprint(part) for part in (value.func, *value.args, *value.keywords.items())])
    if inspect.ismethod(value):
        return fingerprint(value.__func__) + fingerprint(value.__self__)
    if isinstance(value, tuple):
        return _hash(list(map(fingerprint, value)))
    if inspect.isfunction(value):
        seen = inspect.getclosurevars(value)
        data = [x for x in (*seen.nonlocals.values(), *seen.globals.values()) if not _is_code(x)]
        return _hash([_text(value), *map(fingerprint, (*data, value.__defaults__))])
    if _is_code(value):
        return _text(value)
    if hasattr(value, "state_dict"):  # A tensor's own pickle holds its address.
        return _hash({name: part.numpy(force=True) for name, part in value.state_dict().items()})
    try:
        return _hash(value)
    except Exception:  # It cannot be pickled. With its address in it, this will not be taken for another's.
        return repr(value)


def _hash(value: Any) -> str:
    return str(joblib.hash(value))


def _is_code(value: Any) -> bool:
    return inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value)


def _text(code: Any) -> str:
    try:
        return code.__name__ if inspect.ismodule(code) else inspect.getsource(code)
    except OSError, TypeError:  # It was typed at a prompt, or is built in.
        compiled = getattr(code, "__code__", None)
        return repr((compiled.co_code, compiled.co_consts, compiled.co_names) if compiled else code)
