"""Finds the user's files that each job reads, to notice when they change and to send them to a cluster's nodes."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from adv_policies.policies.formats.rl_zoo import config_beside
from adv_policies.policies.formats.statistics_files import statistics_beside, statistics_of_any_name
from adv_policies.policies.options import UNBATCHED
from adv_policies.runs.archive import sha256
from adv_policies.runs.errors import UserError
from adv_policies.runs.naming import is_import_name
from adv_policies.runs.onnx import weight_files
from adv_policies.sweeps.grid import Job

NAMES_OF_FILES = {
    *("game", "second_game", "failure", "foul", "statistics", "replay", "policy", "others", "start", "apply_force"),
    *("victim", "opponent", "normal_opponent", "adversary", "adversaries", "victims", "opponents"),
    *("model", "surrogate", "data", "ranking", "features", "constraint", "target_features"),
}
NAMES_OF_CODE = {"derived", "columns"}


class Inputs(NamedTuple):
    keys: dict[str, Any]
    """The job's keys, in which each path outside the working directory is replaced by the path of its copy."""
    sources: list[Source]


class Source(NamedTuple):
    """The files that the value of one key refers to."""

    value: str
    files: dict[str, Path]
    """The local files, by their paths relative to the job's working directory."""
    size: int
    stamp: str


def inputs_of(jobs: Sequence[Job], extra: Sequence[Path]) -> dict[str, Inputs]:
    source_of = cache(_source)

    def relocated(value: Any, only_code: bool, sources: list[Source]) -> Any:
        if isinstance(value, dict):
            return {key: relocated(inner, only_code, sources) for key, inner in value.items()}
        if isinstance(value, list | tuple):
            return [relocated(inner, only_code, sources) for inner in value]
        if not isinstance(value, str | Path) or (only_code and not is_import_name(str(value))):
            return value
        if not (source := source_of(str(value))).files and "," in source.value:
            return ",".join(relocated(source.value.split(","), only_code, sources))
        sources.append(source)
        return source.value

    found = {}
    for job in jobs:
        relocated(extra, False, sources := list[Source]())
        named = {
            key: relocated(job.keys[key], key in NAMES_OF_CODE, sources)
            for key in job.keys
            if key in NAMES_OF_FILES | NAMES_OF_CODE
        }
        found[job.name] = Inputs(job.keys | named, sources)
    return found


def _source(text: str) -> Source:
    # The attribute may be a Gymnasium id, as in module:Namespace/Env-v0.
    code = re.fullmatch(rf"(?:{UNBATCHED})?(\w[\w.]*):[\w./-]+", text)
    files = {str(file): file for file in _modules(code[1])} if code else {}
    if paths := _named_by(text):
        path = Path(text).expanduser()
        is_outside = path.is_absolute() or ".." in path.parts
        folder = Path("inputs", sha256(str(path.parent).encode())[:8]) if is_outside else path.parent
        files |= {str(folder / file.relative_to(path.parent)): file for own in paths for file in _within(own)}
        text = str(folder / path.name) if is_outside else text
    stamps = sorted((name, file.stat().st_size, file.stat().st_mtime_ns) for name, file in files.items())
    return Source(text, files, sum(size for _, size, _ in stamps), sha256(repr(stamps).encode()))


def _named_by(text: str) -> list[Path]:
    """Returns the paths that a key's value names, and the files that are read along with them."""
    found = [Path(x) for x in (os.path.expanduser(text) + suffix for suffix in ("", ".zip")) if os.path.exists(x)]  # noqa: PTH110, PTH111
    return [*found, *(companion for file in found if file.is_file() for companion in _companions(file))]


def _companions(file: Path) -> list[Path]:
    """Returns the other files that are read when this one is opened."""
    found: list[Path | None] = []
    match file.suffix.lower():
        case ".safetensors":
            found = [file.with_name("result.json"), file.with_name("settings.json")]
        case ".zip":
            found = [*statistics_beside(file), *statistics_of_any_name(file), config_beside(file)]
        case ".onnx":
            with suppress(UserError):  # The run that opens a damaged file reports it.
                found = [*weight_files(file), *statistics_beside(file)]
    return [path for path in found if path and path.exists()]


def _within(path: Path) -> Iterator[Path]:
    for folder, _, names in os.walk(path, followlinks=True):
        yield from (Path(folder, name) for name in names)
    if path.is_file():
        yield path


def _modules(name: str) -> Iterator[Path]:
    """Yields the Python files that a local module may import: those of the working directory and of its package."""
    top = Path(name.partition(".")[0])
    if top.is_dir() or top.with_suffix(".py").exists():
        yield from Path().glob("*.py")
        yield from top.rglob("*.py")
