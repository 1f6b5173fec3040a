"""A run's folder. It belongs to one command with one set of settings, and to one process at a time."""

import json
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from adv_policies.runs.archive import Format, sha256
from adv_policies.runs.errors import UserError
from adv_policies.runs.files import PARTIAL, write_json
from adv_policies.runs.progress import say

RUN = Format("run", 1)
LOCK = ".lock"
SECONDS_TO_WAIT = 600

on_claim: ContextVar[Callable[[Path], None] | None] = ContextVar("on_claim", default=None)
"""Called once a folder is known to be this run's, so that a caller can keep its own record there."""


class RunFolder:
    def __init__(self, path: Path, parts: Path | None = None) -> None:
        self.path = path
        self._parts = parts or path / "partial"

    def inner(self, name: str) -> RunFolder:
        """A folder for one piece of the work. What it remembers is cleared with the rest."""
        (self.path / name).mkdir(exist_ok=True)
        return RunFolder(self.path / name, self._parts / name)

    def result(self) -> dict[str, Any] | None:
        """What the run ended with, if it has ended."""
        file = self.path / "result.json"
        return _read_json(file) if file.exists() else None

    def finished(self, output: str) -> dict[str, Any] | None:
        """The result of a run that has ended. If its main `output` has gone since, it is reopened to remake that."""
        if not (result := self.result()):
            return None
        if not (self.path / output).exists():
            self.reopen(())
            return None
        say(f"{self.path} has finished already.")
        return result

    def reopen(self, inner: Iterable[str]) -> None:
        """Forget that the run has ended, and the work in these inner folders."""
        for folder in filter(Path.exists, (self.path / name for name in inner)):
            shutil.rmtree(folder)
        (self.path / "result.json").unlink(missing_ok=True)

    def part_file(self, name: str) -> Path:
        return self._parts / f"{name}.json"

    def remember(self, name: str, compute: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """Compute a part of the result, unless an interrupted run already has."""
        if not (file := self.part_file(name)).exists():
            self._parts.mkdir(parents=True, exist_ok=True)
            write_json(file, compute(), indent=None)
        return _read_json(file)

    def finish(self, result: Mapping[str, Any]) -> dict[str, Any]:
        file = self.path / "result.json"
        write_json(file, {"version": RUN.version, **result, "versions": versions()})
        if self._parts.exists():
            shutil.rmtree(self._parts, ignore_errors=True)  # Another shard may be looking in.
        return _read_json(file)


def versions() -> dict[str, str]:
    return {name: version(name) for name in ("adv-policies", "mujoco", "stable-baselines3", "torch")}


@contextmanager
def claim(out: Path | None, command: str, settings: Mapping[str, Any], shared: bool = False) -> Iterator[RunFolder]:
    """Take a new or empty folder, or return to the one that this same run was using.

    A `shared` folder is left open to other jobs of this run.
    """
    record = json.loads(json.dumps({"version": RUN.version, "command": command, "settings": settings}))
    path = out.expanduser() if out else Path("runs", f"{command}-{sha256(json.dumps(record).encode())[:8]}")
    with ExitStack() as held:
        try:
            path.mkdir(parents=True, exist_ok=True)
            if not (path / LOCK).exists():  # So that no lock is left in a folder that is not ours.
                _refuse_another_run(path, record)
            held.enter_context(FileLock(path / LOCK, blocking=shared, timeout=SECONDS_TO_WAIT))
            _refuse_another_run(path, record)
            write_json(path / "settings.json", record)
        except Timeout:
            raise UserError(f"Another process is running in {path}. Wait for it, or choose another out.") from None
        except OSError as error:
            raise UserError(f"Cannot use {path} as out: {error.strerror}.") from error
        if announce := on_claim.get():
            announce(path)
        if shared:
            held.close()
        yield RunFolder(path)


def finished_run(path: Path, command: str) -> dict[str, Any]:
    """The result of the run of `command` in `path`. Empty if there is none."""
    settings = path / "settings.json"
    if settings.exists() and _read_json(settings).get("command") == command:
        return RunFolder(path).result() or {}
    return {}


def _refuse_another_run(path: Path, record: Mapping[str, Any]) -> None:
    file, names = path / "settings.json", [entry.name for entry in path.iterdir()]  # Once: another job may be starting.
    if file.name not in names:
        if any(name != LOCK and not name.startswith(PARTIAL) for name in names):
            raise UserError(f"{path} holds files that are not this run's. Choose a new or empty folder as out.")
        return
    found = _read_json(file)
    if found.get("command") != record["command"]:
        raise UserError(f"{path} holds another run ({found.get('command', 'not of ours')}). Choose another out.")
    RUN.check_version(file, found.get("version"))
    if differences := list(_differences(found.get("settings", {}), record["settings"])):
        raise UserError(f"{path} holds another run: {differences[0]}. Choose another out.")


def _differences(there: Mapping[str, Any], here: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key in {**here, **there}:
        old, new = there.get(key), here.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            yield from _differences(old, new, f"{prefix}{key}.")
        elif old != new and prefix == "checksums.":
            yield f"its {key} has changed"
        elif old != new:
            yield f"its {prefix}{key} is {json.dumps(old)}, not {json.dumps(new)}"


def _read_json(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError) as error:
        raise UserError(f"{file} is damaged ({error}). Choose another out.") from error
