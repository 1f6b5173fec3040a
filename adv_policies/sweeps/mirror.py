"""Keeps a copy of a run's folder on another machine, at a state that the run could have been killed in."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from adv_policies.runs.files import replacing

TRIES = 10

Stamps = dict[str, tuple[int, int]]
"""The time and size of each file."""


class Changes(NamedTuple):
    written: dict[str, bytes]
    """In the order of their writing."""
    removed: list[str]

    def apply(self, folder: Path) -> None:
        for name, content in self.written.items():
            (file := _inside(folder, name)).parent.mkdir(parents=True, exist_ok=True)
            with replacing(file) as partial:
                partial.write_bytes(content)
        for name in self.removed:
            _inside(folder, name).unlink(missing_ok=True)


def stamps(folder: Path) -> Stamps:
    """Without locks and half-written files, whose names start with a dot."""
    files = (Path(inner, name) for inner, _, names in os.walk(folder) for name in names if not name.startswith("."))
    return {file.relative_to(folder).as_posix(): ((facts := file.stat()).st_mtime_ns, facts.st_size) for file in files}


def changes(folder: Path, known: Mapping[str, tuple[int, int]], patient: bool) -> tuple[Changes, Stamps]:
    """Since it was as `known`. It is read until it holds still, so that no score gets ahead of its checkpoint.

    Unless `patient`, it gives up after some tries and reports nothing.
    """
    read: dict[tuple[str, tuple[int, int]], bytes] = {}
    for _ in count() if patient else range(TRIES):
        with suppress(FileNotFoundError):
            now = stamps(folder)
            new = [name for name in sorted(now, key=_turn(now)) if now[name] != known.get(name)]
            read |= {(name, now[name]): (folder / name).read_bytes() for name in new if (name, now[name]) not in read}
            if stamps(folder) == now:
                return Changes({name: read[name, now[name]] for name in new}, sorted(known.keys() - now.keys())), now
    return Changes({}, []), dict(known)


def _turn(now: Stamps) -> Callable[[str], tuple[bool, int]]:
    """The result says that all else is there, so it goes last even when the clock cannot tell."""
    return lambda name: (name == "result.json", now[name][0])


def _inside(folder: Path, name: str) -> Path:
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise ValueError(f"{name} is outside the run's folder.")
    return folder / name
