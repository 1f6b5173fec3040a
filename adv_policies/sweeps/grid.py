"""Expands a sweep's grid and cases into a list of jobs, each with its keys and a unique folder name."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import PurePath
from typing import Any, NamedTuple

from adv_policies.runs.archive import sha256
from adv_policies.runs.errors import UserError
from adv_policies.runs.naming import function_of
from adv_policies.runs.secrets import without_secrets
from adv_policies.runs.settings import split_commas, typed_arguments

Keys = Mapping[str, Any]

MOST_RUNS, LONGEST_NAME = 100_000, 150
CASE, OBJECT = "case", "<object>"


class Job(NamedTuple):
    name: str
    """The name of the job's folder."""
    command: str
    keys: dict[str, Any]
    point: dict[str, Any]
    """The job's value on each axis of the grid."""
    only_check: bool = False
    """Whether to stop as soon as the command has accepted its folder."""

    @property
    def recorded(self) -> str:
        """The command and its keys as text, without their secrets. An object is given only by its type."""
        return json.dumps([self.command, without_secrets(self.keys)], default=_described)

    @property
    def has_objects(self) -> bool:
        """Whether a key holds something whose contents `recorded` leaves out, such as an array."""
        return OBJECT in self.recorded


def jobs_of(command: str, keys: Keys, grid: Keys, cases: Mapping[str, Keys]) -> list[Job]:
    axes = {path: _values(path, given) for path, given in _leaves(grid)}
    if (count := math.prod(map(len, axes.values())) * max(len(cases), 1)) > MOST_RUNS:
        raise UserError(f"The grid has {count:,} runs, and the limit is {MOST_RUNS:,}.")
    jobs = []
    for (case, own), *values in product(cases.items() or [("", {})], *axes.values()):
        chosen = dict(zip(axes, values, strict=True))
        for path in chosen.keys() & dict(_leaves(own)).keys():
            raise UserError(f"{'.'.join(path)} is both in the grid and in the case {case}.")
        point = ({CASE: case} if cases else {}) | {".".join(path): value for path, value in chosen.items()}
        merged = _nested(dict(_leaves(keys)) | dict(_leaves(own)) | chosen)
        for key in merged.keys() & {"out", "shard"}:
            raise UserError(f"{key} is the sweep's own key. Each run gets a folder inside the sweep's out.")
        jobs.append(Job(_name(point), command, merged, point))
        try:
            typed_arguments(function_of(command), merged)
        except UserError as error:
            raise UserError(f"In the run {jobs[-1].name}: {error}") from None
    # Some file systems ignore letter case.
    uses = Counter(job.name.lower() for job in jobs)
    return [job if uses[job.name.lower()] == 1 else job._replace(name=_with_hash(job.name, job.point)) for job in jobs]


def _leaves(keys: Keys, outer: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in keys.items():
        path = (*outer, key) if outer else tuple(key.split("."))
        yield from _leaves(value, path) if isinstance(value, dict) else [(path, value)]


def _nested(leaves: Mapping[tuple[str, ...], Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for (*outer, last), value in leaves.items():
        inner = nested
        for part in outer:
            if not isinstance(inner := inner.setdefault(part, {}), dict):
                raise UserError(f"{part} is given both a value and entries of its own.")
        inner[last] = value
    return nested


def _values(path: tuple[str, ...], given: Any) -> list[Any]:
    values = split_commas(given)
    found = list(values) if isinstance(values, list | tuple | range) else [values]
    if not found or len(set(map(str, found))) < len(found):
        raise UserError(f"grid.{'.'.join(path)} must list at least one value, and none twice.")
    if without_secrets(as_key := {".".join(path): found}) != as_key:
        raise UserError(f"grid.{'.'.join(path)} would put a secret in the table. Give each value in one of the cases.")
    return found


def _described(value: object) -> str:
    return str(value) if isinstance(value, PurePath) else f"{OBJECT}{type(value).__name__}"


def _name(point: Keys) -> str:
    words = (str(value) if axis == CASE else f"{axis}-{value}" for axis, value in point.items())
    name = re.sub(r"[^\w.-]+", "-", "_".join(words), flags=re.ASCII).strip(".-") or "run"
    return name if len(name) <= LONGEST_NAME else _with_hash(name[:LONGEST_NAME], point)


def _with_hash(name: str, point: Keys) -> str:
    return f"{name}-{sha256(repr([str(value) for value in point.values()]).encode())[:8]}"
