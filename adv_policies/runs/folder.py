"""Manages a run's folder: locks it, checks that it holds the same run, and stores partial and final results."""

import json
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any, cast

from filelock import FileLock, Timeout

from adv_policies.runs.archive import Format, sha256
from adv_policies.runs.errors import AnotherRunError, UserError
from adv_policies.runs.files import PARTIAL, write_json
from adv_policies.runs.identity import code_checksums, differences, stable, uses_code
from adv_policies.runs.migrations import has_outdated_gate, predates_auto, upgraded_result, upgraded_settings
from adv_policies.runs.progress import say

RUN, PART = Format("run", 1), Format("partial result", 1)
LOCK, SETTINGS_FILE, RESULT_FILE, EARLIER = ".lock", "settings.json", "result.json", "earlier"
SECONDS_TO_WAIT, SECONDS_TO_DIE = 600, 1
"""The waits for the lock. Shards take turns with it, and a process that was just killed may hold it a moment longer."""
FILE_KEYS = ("policy", "policies", "new_adversary", "replay", "curve", "records", "adversarial", "figures")
"""The keys under which a result names its run's files."""

on_claim: ContextVar[Callable[[Path], None] | None] = ContextVar("on_claim", default=None)
"""A hook that `claim` calls once it has accepted a folder and before it changes it, so a caller can record there."""

Record = dict[str, Any]


class RunFolder:
    def __init__(self, path: Path, parts: Path | None = None, uses_code: bool = False) -> None:
        self.path, self.uses_code = path, uses_code
        self._parts = parts or path / "partial"

    def inner(self, name: str) -> RunFolder:
        """Returns a subfolder for one piece of the work. Its partial results are cleared with those of the run."""
        (self.path / name).mkdir(parents=True, exist_ok=True)
        return RunFolder(self.path / name, self._parts / name, self.uses_code)

    def result(self) -> Record | None:
        """Returns the run's result, or `None` if the run has not ended."""
        file = self.path / RESULT_FILE
        return upgraded_result(read_json(file, RUN)) if file.exists() else None

    def finished(self, *outputs: str) -> Record | None:
        """Returns the result of a run that has ended.

        If one of `outputs`, or a file that the result names, has gone since, the run is reopened to make it again.
        """
        if not (result := self.result()):
            return None
        named = [x for key in FILE_KEYS if (own := result.get(key)) for x in ([own] if isinstance(own, str) else own)]
        if missing := [name for name in (*outputs, *named) if not (self.path / name).exists()]:
            say(f"{self.path / missing[0]} is missing, so it is made again.")
            self.reopen()
            return None
        writer = result["versions"]["adv-policies"]
        by = "" if writer == version("adv-policies") else f" Its result is from release {writer}."
        say(f"{self.path} has finished already.{by}")
        return result

    def reopen(self) -> None:
        """Forgets that the run has ended, and keeps its work. A copy of its main files goes to `earlier`."""
        kept = self._next_earlier()
        kept.mkdir(parents=True)
        for file in self.path.iterdir():
            if file.is_file() and not file.name.startswith("."):
                shutil.copy2(file, kept)
        (self.path / RESULT_FILE).unlink(missing_ok=True)

    def start_again(self, reason: str) -> None:
        """Moves all that the run has made to a new folder under `earlier`."""
        self._moving.mkdir(parents=True, exist_ok=True)
        shutil.copy2(self.path / SETTINGS_FILE, self._moving)
        for entry in list(self.path.iterdir()):
            if entry.name not in (LOCK, SETTINGS_FILE, EARLIER, "sacred"):
                entry.rename(self._moving / entry.name)
        kept = self._moving.rename(self._next_earlier())
        say(f"{self.path} starts again, because {reason}. What it held is now in {kept}.")

    @property
    def was_starting_again(self) -> bool:
        """Whether a process died in the middle of `start_again`."""
        return self._moving.exists()

    def part_file(self, name: str) -> Path:
        return self._parts / f"{name}.json"

    def remember(self, name: str, compute: Callable[[], Record]) -> Record:
        """Computes a part of the work, unless an interrupted run already has."""
        if not (file := self.part_file(name)).exists():
            self._parts.mkdir(parents=True, exist_ok=True)
            write_json(file, {"version": PART.version, **compute()}, indent=None)
        return {key: value for key, value in read_json(file, PART).items() if key != "version"}

    def remember_score(self, name: str, compute: Callable[[], Record]) -> Record:
        """Works like `remember`, except that a score that depends on the user's code is always measured afresh."""
        if self.uses_code:
            self.part_file(name).unlink(missing_ok=True)
        return self.remember(name, compute)

    def finish(self, result: Mapping[str, Any]) -> Record:
        file = self.path / RESULT_FILE
        write_json(file, {"version": RUN.version, **result, "versions": versions()})
        if self._parts.exists():
            shutil.rmtree(self._parts, ignore_errors=True)  # Another shard may be looking in.
        return read_json(file, RUN)

    @property
    def _moving(self) -> Path:
        return self.path / EARLIER / f"{PARTIAL}move"

    def _next_earlier(self) -> Path:
        return next(folder for n in count(1) if not (folder := self.path / EARLIER / str(n)).exists())


def versions() -> dict[str, str]:
    return {name: version(name) for name in ("adv-policies", "mujoco", "stable-baselines3", "torch")}


@contextmanager
def claim(out: Path | None, command: str, settings: Mapping[str, Any], shared: bool = False) -> Iterator[RunFolder]:
    """Takes a new or empty folder, or returns to the one that this same run was using.

    A change to the user's code cannot always be seen, so a finished run that uses any starts again.
    A `shared` folder is left open to other jobs of this run.
    """
    record = json.loads(json.dumps({"version": RUN.version, "command": command, "settings": settings}))
    path = out.expanduser() if out else _default_folder(record)
    run = RunFolder(path, uses_code=uses_code(record["settings"]))
    with ExitStack() as held:
        try:
            path.mkdir(parents=True, exist_ok=True)
            if not (path / LOCK).exists():  # So that no lock is left in a folder that is not ours.
                _changed_code(path, record)
            held.enter_context(FileLock(path / LOCK, timeout=SECONDS_TO_WAIT if shared else SECONDS_TO_DIE))
            changed = _changed_code(path, record)
            if not (path / SETTINGS_FILE).exists():
                write_json(path / SETTINGS_FILE, record)
            if announce := on_claim.get():
                announce(path)
            if changed or run.was_starting_again or (run.uses_code and (path / RESULT_FILE).exists()):
                run.start_again(changed or "it uses your own code, which may have changed")
            if has_outdated_gate(run.result() or {}, settings):
                run.start_again("its gate was decided under an earlier release, which checked less")
            if not (path / RESULT_FILE).exists():
                write_json(path / SETTINGS_FILE, record)
        except Timeout:
            raise UserError(f"Another process is running in {path}. Wait for it, or choose another out.") from None
        except OSError as error:
            raise UserError(f"Cannot use {path} as out: {error.strerror}.") from error
        if shared:
            held.close()
        yield run


def finished_run(path: Path, command: str) -> Record:
    """Returns the result of the run of `command` in `path`, or an empty dict if there is no such result."""
    settings = path / SETTINGS_FILE
    if settings.exists() and read_json(settings).get("command") == command:
        return RunFolder(path).result() or {}
    return {}


def recipe_of_run[Name: str](out: Path | None, recipe: Name) -> Name:
    """Returns `recipe`, unless it is `auto` and `out` holds a run from the time when `fast` was the default."""
    file = (out or Path()).expanduser() / SETTINGS_FILE
    is_old = out and recipe == "auto" and file.is_file() and predates_auto(read_json(file).get("settings", {}))
    return cast(Name, "fast") if is_old else recipe


def read_json(file: Path, kind: Format | None = None) -> Record:
    """Reads a JSON object and checks its version against `kind`. A file with no version counts as version 1."""
    try:
        content = dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError) as error:
        raise UserError(f"{file} is damaged ({error}). Choose another out.") from error
    if kind:
        kind.check_version(file, content.get("version", 1))
    return content


def _default_folder(record: Record) -> Path:
    """Returns a folder named after the settings, unless an earlier release gave this same run another name."""
    name = sha256(json.dumps(record | {"settings": stable(record["settings"])}).encode())[:8]
    if not (path := Path("runs", f"{record['command']}-{name}")).exists():
        for file in sorted(path.parent.glob(f"{record['command']}-{'[0-9a-f]' * 8}/{SETTINGS_FILE}")):
            with suppress(UserError, OSError):
                if _changed_code(file.parent, record) is None:
                    return file.parent
    return path


def _changed_code(path: Path, record: Mapping[str, Any]) -> str | None:
    """Refuses a folder that holds anything but this run. Returns what has visibly changed in the user's code."""
    file, names = path / SETTINGS_FILE, [entry.name for entry in path.iterdir()]  # List once: another job may write.
    if file.name not in names:
        if any(name != LOCK and not name.startswith(PARTIAL) for name in names):
            raise UserError(f"{path} holds files that are not this run's. Choose a new or empty folder as out.")
        return None
    found, present = read_json(file), record["settings"]
    if found.get("command") != record["command"]:
        raise AnotherRunError(f"{path} holds another run ({found.get('command', 'not of ours')}). Choose another out.")
    RUN.check_version(file, found.get("version"))
    stored = upgraded_settings(found.get("settings", {}), present)
    changes, in_code = list(differences(stored, present)), {*code_checksums(stored), *code_checksums(present)}
    for change in (change for change in changes if change.path not in in_code):
        raise AnotherRunError(f"{path} holds another run: {change}. Choose another out.")
    return str(changes[0]) if changes else None
