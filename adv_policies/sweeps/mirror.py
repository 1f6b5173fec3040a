"""Copies a run's folder between machines as consistent snapshots, so that the run can resume from any copy."""

import os
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from adv_policies.runs.files import replacing

TRIES = 10

Stamps = dict[str, tuple[int, int]]
"""The modification time and size of each file."""


class Changes(NamedTuple):
    written: dict[str, bytes]
    """The contents of the new and changed files, in the order in which they were written."""
    removed: list[str]

    def apply(self, folder: Path) -> None:
        for name, content in self.written.items():
            (file := _inside(folder, name)).parent.mkdir(parents=True, exist_ok=True)
            with replacing(file) as partial:
                partial.write_bytes(content)
        for name in self.removed:
            _inside(folder, name).unlink(missing_ok=True)


def stamps(folder: Path) -> Stamps:
    """Returns the stamps of a folder's files, except locks and half-written files, whose names start with a dot."""
    files = (Path(inner, name) for inner, _, names in os.walk(folder) for name in names if not name.startswith("."))
    return {file.relative_to(folder).as_posix(): ((facts := file.stat()).st_mtime_ns, facts.st_size) for file in files}


def changes(folder: Path, known: Mapping[str, tuple[int, int]], patient: bool) -> tuple[Changes, Stamps]:
    """Returns what has changed in a folder since it had the `known` stamps, and its new stamps.

    The folder is read until it stops changing, so that no score gets ahead of its checkpoint. Unless `patient`, this
    gives up after a few tries and reports no changes.
    """
    read: dict[tuple[str, tuple[int, int]], bytes] = {}
    for _ in count() if patient else range(TRIES):
        with suppress(FileNotFoundError):
            now = stamps(folder)
            new = [name for name in now if now[name] != known.get(name)]
            new.sort(key=lambda name: (name == "result.json", now[name][0]))  # The result marks the run as complete.
            read |= {(name, now[name]): (folder / name).read_bytes() for name in new if (name, now[name]) not in read}
            if stamps(folder) == now:
                return Changes({name: read[name, now[name]] for name in new}, sorted(known.keys() - now.keys())), now
    return Changes({}, []), dict(known)


def _inside(folder: Path, name: str) -> Path:
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise ValueError(f"{name} is outside the run's folder.")
    return folder / name
