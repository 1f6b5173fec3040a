"""Compares the settings stored in a run's folder with the present settings, to tell whether the run is the same."""

import json
from collections.abc import Iterator, Mapping
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

from adv_policies.runs.naming import CODE

Settings = Mapping[str, Any]


class Difference(NamedTuple):
    path: tuple[str, ...]
    stored: Any
    present: Any

    def __str__(self) -> str:
        if "checksums" in self.path[:-1]:
            return f"its {self.path[-1]} has changed"
        return f"its {'.'.join(self.path)} is {json.dumps(self.stored)}, not {json.dumps(self.present)}"


def differences(stored: Settings, present: Settings, outer: tuple[str, ...] = ()) -> Iterator[Difference]:
    for key in {**present, **stored}:
        old, new = stored.get(key), present.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            yield from differences(old, new, (*outer, key))
        elif old != new:
            yield Difference((*outer, key), old, new)


def code_checksums(settings: Settings, outer: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """Yields the path of each checksum that depends on the user's code.

    A policy's checksum covers its actions in the game, so in a game that is the user's code, every checksum does.
    """
    checksums = settings.get("checksums")
    checksums = checksums if isinstance(checksums, dict) else {}
    marked = [key for key, checksum in checksums.items() if str(checksum).startswith(CODE)]
    yield from ((*outer, "checksums", key) for key in (checksums if "game" in marked else marked))
    if isinstance(settings.get("second"), dict):
        yield from code_checksums(settings["second"], (*outer, "second"))


def uses_code(settings: Settings) -> bool:
    return any(code_checksums(settings))


def stable(settings: Settings) -> dict[str, Any]:
    """Returns the settings without the checksums that change when the user edits their code."""
    found = json.loads(json.dumps(settings))
    for *outer, last in code_checksums(settings):
        del reduce(getitem, outer, found)[last]
    return dict(found)
