"""Splits a run's parts over several jobs (shards) that share its folder. The last job to end writes the result."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from filelock import FileLock
from pydantic import AfterValidator

from adv_policies.runs.folder import LOCK, RESULT_FILE, RunFolder
from adv_policies.runs.progress import Report, progress, within

Found = dict[str, Any]


def _checked(shard: str) -> str:
    numbers = re.fullmatch(r"(\d{1,6})/(\d{1,6})", shard)
    if not numbers or not int(numbers[2]) >= max(int(numbers[1]), 1):
        raise ValueError("Give i/n, such as 2/8, where i counts from 0 to n - 1 or from 1 to n")
    return shard


Shard = Annotated[str, AfterValidator(_checked)]
"""`n/n` is the same as `0/n`, so that jobs can be counted from 0 or from 1."""


def is_ours(number: int, shard: Shard | None) -> bool:
    index, count = map(int, (shard or "0/1").split("/"))
    return number % count == index % count


def idle(shard: Shard | None, parts: int) -> Found | None:
    """Returns the outcome of a shard that has none of the parts, and `None` for any other.

    Such a shard must not claim the folder: it could start a finished run again, and then do none of the work.
    """
    return None if any(is_ours(number, shard) for number in range(parts)) else {"parts": parts, "parts_left": parts}


@dataclass(frozen=True)
class ShardedWork:
    """The named parts of a run, whose folder must have been claimed with `shared=True`."""

    run: RunFolder
    names: Sequence[str]

    def work[Part](self, shard: Shard | None, parts: Iterable[Part], compute: Callable[[Part, Report], Found]) -> None:
        """Computes and stores each of `parts` that belongs to this shard and that no job has finished."""
        count = sum(is_ours(number, shard) for number in range(len(self.names)))
        ours = (pair for number, pair in enumerate(zip(self.names, parts, strict=True)) if is_ours(number, shard))
        with progress("Attacking") as report:
            for done, (name, part) in enumerate(ours):
                report_part = within(report, done / count, 1 / count, f"part {done + 1:,} of {count:,}")
                report_part(0, name)
                if not self._ensure(name, partial(compute, part, report_part)):
                    return

    def _ensure(self, name: str, compute: Callable[[], Found]) -> bool:
        """Computes a part if it is missing. Returns false if another job has ended the run and cleared the parts."""
        if self._has_ended():
            return False
        try:
            with FileLock(self.run.part_file(name).with_suffix(".lock")):
                if not self._has_ended():
                    self.run.remember(name, compute)
        except FileNotFoundError:
            if not self._has_ended():
                raise
        return True

    def _has_ended(self) -> bool:
        return (self.run.path / RESULT_FILE).exists()

    def finish(self, gather: Callable[[Iterator[Found]], Mapping[str, Any]]) -> Found:
        """Returns the run's result, or the number of parts that other jobs have yet to do."""
        with FileLock(self.run.path / LOCK):
            if result := self.run.result():
                return result
            if left := sum(not self.run.part_file(name).exists() for name in self.names):
                return {"parts": len(self.names), "parts_left": left}
            return self.run.finish(gather(self.run.remember(name, dict) for name in self.names))
