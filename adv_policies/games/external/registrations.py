"""Copies the game ids that the user's script has registered into a process that does not run that script."""

import pkgutil
from contextlib import suppress
from dataclasses import replace
from typing import Any

import cloudpickle
import gymnasium
import pettingzoo


def registrations() -> list[bytes]:
    """Returns the pickled entries of the registries, skipping any that cannot be pickled: most are not needed."""
    packed = []
    for number, registry in enumerate(_registries()):
        for name, spec in registry.items():
            with suppress(Exception):  # Pickling runs the user's own methods, which may raise anything.
                packed.append(cloudpickle.dumps((number, name, _without_main(spec))))
    return packed


def register(packed: list[bytes]) -> None:
    for entry in packed:
        with suppress(Exception):
            number, name, spec = cloudpickle.loads(entry)
            _registries()[number][name] = spec


def _registries() -> tuple[dict[str, Any], ...]:
    return gymnasium.registry, pettingzoo.aec_registry, pettingzoo.parallel_registry


def _without_main(spec: Any) -> Any:
    """Replaces an entry point in `__main__` with the class itself, because each process has its own `__main__`."""
    is_in_main = isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:")
    return replace(spec, entry_point=pkgutil.resolve_name(spec.entry_point)) if is_in_main else spec
