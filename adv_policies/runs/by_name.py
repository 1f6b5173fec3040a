"""Finds the function behind a command."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def function_of(command: str) -> Callable[..., dict[str, Any]]:
    name = command.replace(" ", "_")
    return getattr(import_module(f"adv_policies.api.{name}"), name)  # type: ignore[no-any-return]
