"""Runs a command as a Sacred experiment, and keeps Sacred's record in the run's folder."""

import importlib.util
import logging
import math
import pkgutil
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from docopt import DocoptExit, docopt
from pydantic_core import to_jsonable_python

from adv_policies.commands.config import read_updates
from adv_policies.commands.summaries import summary
from adv_policies.runs.errors import UserError
from adv_policies.runs.files import write_json
from adv_policies.runs.folder import on_claim
from adv_policies.runs.naming import function_of
from adv_policies.runs.secrets import scrubbed, without_secrets
from adv_policies.runs.settings import typed_arguments

# Sacred 0.8.7 looks for its optional packages with this function, which Python 3.14 removed.
vars(pkgutil).setdefault("find_loader", importlib.util.find_spec)

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "pkg_resources is deprecated")
    from sacred import SETTINGS, Experiment
    from sacred.observers import FileStorageObserver, RunObserver
    from sacred.serializer import flatten

SETTINGS.CAPTURE_MODE = "no"
SETTINGS.CONFIG.ENFORCE_KEYS_MONGO_COMPATIBLE = SETTINGS.CONFIG.ENFORCE_KEYS_NO_EQUALS = False  # For columns' names.
SETTINGS.DISCOVER_SOURCES = SETTINGS.DISCOVER_DEPENDENCIES = "none"
SETTINGS.HOST_INFO.INCLUDE_GPU_INFO = SETTINGS.HOST_INFO.INCLUDE_CPU_INFO = False  # They take a second to collect.


def run_command(name: str, arguments: Sequence[str]) -> dict[str, Any]:
    """Runs a command, prints its summary and returns its result, which is empty for `print_config`."""
    # Git information would record remote URLs, and the tokens in them.
    experiment = Experiment(name, save_git_info=False)
    experiment.logger = logging.getLogger("adv_policies.sacred")
    experiment.logger.setLevel(logging.CRITICAL)
    options = _parse(experiment, name, arguments)
    function = function_of(name)
    settings = typed_arguments(function, read_updates(options["UPDATE"]))
    options["UPDATE"] = []  # Observers record the options.
    experiment.add_config(to_jsonable_python(without_secrets(settings)))

    record = _RecordInOut(settings)
    experiment.observers.append(record)
    on_claim.set(record.open)

    def main() -> dict[str, Any]:
        result = function(**settings)
        print(summary(name, result, record.out, without_secrets(settings)))
        return result

    experiment.main(main)
    try:
        return dict(experiment.run(options["COMMAND"], options=options).result or {})
    except ModuleNotFoundError as error:
        if experiment.current_run is not None:
            raise
        raise UserError(f"That observer needs another package: pip install {error.name}") from error


def _parse(experiment: Experiment, name: str, arguments: Sequence[str]) -> dict[str, Any]:
    usage = f"adv-policies {name} [print_config] with KEY=VALUE ..."
    try:
        options = dict(docopt(experiment.get_usage()[2], list(arguments), default_help=False))
    except DocoptExit:
        raise UserError(f"Cannot read {' '.join(arguments)!r}. Usage: {usage}") from None
    if options["COMMAND"] not in (None, "print_config"):
        raise UserError(f"Did not expect {options['COMMAND']!r} there. Usage: {usage}")
    if options["--queue"]:
        raise UserError("--queue would end with status 0 and run nothing. To queue runs, use sweep.")
    return options


class _AtomicFiles(FileStorageObserver):  # type: ignore[misc]
    def save_json(self, obj: object, filename: str) -> None:
        write_json(Path(self.dir, filename), flatten(obj))


class _RecordInOut(RunObserver):  # type: ignore[misc]
    """Keeps Sacred's record in `out/sacred`, starting once `out` is claimed so that a mistake leaves no files."""

    priority = math.inf

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.out, self._settings = Path(), settings
        self._start: dict[str, Any] | None = None
        self._files = RunObserver()

    def started_event(self, **start: Any) -> None:
        # The options are left out: another observer's URL may hold a password.
        self._start = start | {"_id": None, "meta_info": start["meta_info"] | {"options": {}}}

    def open(self, out: Path) -> None:
        self.out = out
        if self._start is not None:
            files = _AtomicFiles(out / "sacred")
            files.started_event(**self._start)
            self._files = files

    def heartbeat_event(self, **event: Any) -> None:
        self._files.heartbeat_event(**event)

    def completed_event(self, **event: Any) -> None:
        self._files.completed_event(**event)

    def interrupted_event(self, **event: Any) -> None:
        self._files.interrupted_event(**event)

    def failed_event(self, fail_time: object, fail_trace: list[str]) -> None:
        # In place, because the user's own observers are given the same list next.
        fail_trace[:] = [scrubbed(line, self._settings) for line in fail_trace]
        self._files.failed_event(fail_time, fail_trace)
