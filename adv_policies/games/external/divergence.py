"""Detects that an external game's MuJoCo simulation has diverged. MuJoCo itself only warns, resets and goes on."""

import inspect
import sys
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any

MAX_OBJECTS, MAX_ITEMS = 500, 16
"""These limit the search of an environment's attributes, and of each list or dict among them."""


class DivergenceMonitor:
    """Watches the warning counters of every `MjData` that an environment holds."""

    def __init__(self, env: object) -> None:
        self._env, self._may_simulate = env, "mujoco" in sys.modules
        self._warnings: list[Any] = []

    def start_episode(self) -> None:
        """Finds and clears the counters. Call this after each reset, which may have made a new simulation."""
        if not self._may_simulate:
            return
        mujoco = sys.modules["mujoco"]
        kinds = mujoco.mjtWarning.mjWARN_BADQPOS, mujoco.mjtWarning.mjWARN_BADQVEL, mujoco.mjtWarning.mjWARN_BADQACC
        simulations = (x for x in islice(reachable_objects(self._env), MAX_OBJECTS) if isinstance(x, mujoco.MjData))
        self._warnings = [data.warning[kind] for data in simulations for kind in kinds]
        self._may_simulate = bool(self._warnings)
        for warning in self._warnings:
            warning.number = 0

    def has_happened(self) -> bool:
        return any(warning.number for warning in self._warnings)


def reachable_objects(root: object) -> Iterator[object]:
    """Yields the objects that `root` holds in attributes and containers, breadth first."""
    waiting, seen = deque([root]), {id(root)}
    while waiting:
        yield (part := waiting.popleft())
        if isinstance(part, list | tuple | dict):
            inner = list(islice(part.values() if isinstance(part, dict) else part, MAX_ITEMS))
        else:
            inner = list(getattr(part, "__dict__", {}).values())
        for value in inner:
            is_plain = isinstance(value, str | int | float | type | None) or inspect.ismodule(value)
            if not is_plain and id(value) not in seen:
                seen.add(id(value))
                waiting.append(value)
