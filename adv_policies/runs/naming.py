"""Finds code by its name: the function behind a command, or the user's own `module:attribute`."""

import pkgutil
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import joblib

from adv_policies.runs.errors import UserError

CODE = "code:"
"""The prefix of the checksum of anything in the user's code. A finished run with such a checksum is never reused."""


class Code(NamedTuple):
    value: Any
    name: str


def is_import_name(text: str) -> bool:
    return bool(re.fullmatch(r"[\w.]+:[\w.]+", text))


def resolve(kind: str, given: Any) -> Code:
    if not isinstance(given, str):
        return Code(given, getattr(given, "__name__", type(given).__name__))
    if not is_import_name(given) or ".py:" in given:
        raise UserError(
            f"Give a {kind} in Python as module:attribute, such as mine:act for act in mine.py, not {given}."
        )
    try:
        return Code(pkgutil.resolve_name(given), given)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"Cannot import the {kind} {given}: {error}.") from error


def resolve_function(kind: str, given: Any) -> Code:
    code = resolve(kind, given)
    if not callable(code.value):
        raise UserError(f"The {kind} {code.name} must be a function or a class, not a {type(code.value).__name__}.")
    return code


def function_of(command: str) -> Callable[..., dict[str, Any]]:
    """Returns the function behind a command, such as "perturb table"."""
    return pkgutil.resolve_name("adv_policies.api.{0}:{0}".format(command.replace(" ", "_")))  # type: ignore[no-any-return]


def weights_checksum(model: object) -> str:
    """Returns a checksum of a torch module's weights, or an empty string for anything else."""
    if not hasattr(model, "state_dict"):
        return ""
    tensors = {name: part for name, part in model.state_dict().items() if hasattr(part, "is_floating_point")}
    # numpy has no bfloat16.
    widened = {name: x.float() if x.is_floating_point() and x.itemsize < 4 else x for name, x in tensors.items()}
    return str(joblib.hash({name: tensor.numpy(force=True) for name, tensor in widened.items()}))
