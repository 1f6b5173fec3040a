"""The user's files that a run reads: to notice that they have changed, and to send them to another machine."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from adv_policies.policies.sb3_files import statistics_beside
from adv_policies.runs.archive import sha256
from adv_policies.runs.naming import is_import_name

NAMES_OF_FILES = {
    *("game", "second_game", "game_args", "second_args", "failure", "foul", "statistics", "replay"),
    *("victim", "opponent", "normal_opponent", "adversary", "adversaries", "others", "policy", "victims", "opponents"),
    *("model", "surrogate", "data", "ranking", "features", "constraint", "target_features", "derived", "columns"),
}


class Inputs(NamedTuple):
    keys: dict[str, Any]
    """With each path that leads outside this folder changed to where its copy will be."""
    files: dict[str, Path]
    """By where each will be, in the folder that the run starts from."""

    @classmethod
    def of(cls, keys: Mapping[str, Any], extra: Sequence[Path]) -> "Inputs":
        files: dict[str, Path] = {}

        def placed(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: placed(inner) for key, inner in value.items()}
            if isinstance(value, list | tuple):
                return list(map(placed, value))
            if not isinstance(value, str | Path):
                return value
            if is_import_name(text := str(value)):
                files.update((str(file), file) for file in _modules(text.partition(":")[0]))
            if not (paths := _named_by(text)):
                return ",".join(map(placed, text.split(","))) if "," in text else value
            path = Path(text).expanduser()
            is_outside = path.is_absolute() or ".." in path.parts
            folder = Path("inputs", sha256(str(path.parent).encode())[:8]) if is_outside else path.parent
            files.update((str(folder / file.relative_to(path.parent)), file) for own in paths for file in _within(own))
            return str(folder / path.name) if is_outside else value

        placed(list(extra))
        return cls({key: placed(value) if key in NAMES_OF_FILES else value for key, value in keys.items()}, files)

    def stamps(self) -> list[tuple[str, int, int]]:
        return sorted((name, file.stat().st_size, file.stat().st_mtime_ns) for name, file in self.files.items())


def _named_by(text: str) -> list[Path]:
    """With the files that are read beside it."""
    found = [Path(x) for x in (os.path.expanduser(text) + suffix for suffix in ("", ".zip")) if os.path.exists(x)]  # noqa: PTH110, PTH111
    beside = [
        file.with_name(name)
        for file in found
        if file.suffix == ".safetensors"
        for name in ("result.json", "settings.json")
    ]
    statistics = [own for file in found if file.suffix.lower() == ".zip" for own in statistics_beside(file)]
    return [*found, *filter(Path.exists, beside), *statistics]


def _within(path: Path) -> Iterator[Path]:
    for folder, _, names in os.walk(path, followlinks=True):
        yield from (Path(folder, name) for name in names)
    if path.is_file():
        yield path


def _modules(name: str) -> Iterator[Path]:
    """A module of this folder may import its neighbours."""
    top = Path(name.partition(".")[0])
    if top.is_dir() or top.with_suffix(".py").exists():
        yield from Path().glob("*.py")
        yield from top.rglob("*.py")
