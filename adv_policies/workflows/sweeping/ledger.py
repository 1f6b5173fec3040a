"""Which of a sweep's runs are done, and getting the others done."""

import json
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from adv_policies.runs.files import write_json
from adv_policies.runs.folder import RunFolder
from adv_policies.runs.progress import progress, say
from adv_policies.workflows.sweeping.grid import Job
from adv_policies.workflows.sweeping.local import LostError, Runner
from adv_policies.workflows.sweeping.table import USUAL_FIGURES, figure_of, summarised, write_table


@dataclass(frozen=True)
class Ledger:
    path: Path
    fingerprints: Mapping[str, str]
    """Of each job's keys and files. If those have changed, its command is asked whether its folder still holds it."""

    def entry(self, job: Job) -> dict[str, Any]:
        file = self._file(job, ".json")
        found = json.loads(file.read_bytes()) if file.exists() else {}
        is_gone = found.get("status") == "done" and not (self._folder(job) / "result.json").exists()
        return (
            {"status": "waiting"} if found.pop("fingerprint", None) != self.fingerprints[job.name] or is_gone else found
        )

    def work(self, jobs: Sequence[Job], runner: Runner, retries: int) -> None:
        for name in ("runs", "logs"):
            (self.path / name).mkdir(exist_ok=True)
        with ThreadPoolExecutor(runner.at_once) as threads, progress("Sweeping") as report:
            try:
                running = {threads.submit(self._see_through, job, runner, retries) for job in jobs}
                while running:
                    ended, running = wait(running, timeout=0.5)
                    for future in ended:
                        future.result()
                    report(1 - len(running) / len(jobs), f"{len(running):,} runs left, logs in {self.path / 'logs'}")
            finally:
                threads.shutdown(wait=False, cancel_futures=True)
                runner.close()

    def report(self, jobs: Sequence[Job], figures: Sequence[str] | None) -> dict[str, Any]:
        for plot in (RunFolder(self.path).result() or {}).get("plots", ()):
            (self.path / Path(plot).name).unlink(missing_ok=True)
        wanted, runs = figures or USUAL_FIGURES[jobs[0].command.split()[0]], []
        for job in jobs:
            result = RunFolder(self._folder(job)).result() if (entry := self.entry(job))["status"] == "done" else None
            own = {name: figure_of(result or {}, name) for name in wanted}
            point = {axis: str(value) for axis, value in job.point.items()}
            where = {"folder": f"runs/{job.name}", "log": f"logs/{job.name}.log"}
            runs.append({"point": point, **entry, **where, "passed": (result or {}).get("passed"), "figures": own})
        known = [name for name in wanted if any(run["figures"][name] is not None for run in runs)]
        counts = {status: sum(run["status"] == status for run in runs) for status in ("done", "failed", "waiting")}
        for name in (name for name in figures or () if name not in known and counts["done"]):
            say(f"No result has a number at {name}.")
        rows, passed = summarised(runs, known), not counts["failed"] and all(run["passed"] is not False for run in runs)
        return {
            "passed": None if passed and counts["waiting"] else passed,
            **counts,
            "figures": known,
            "table": rows,
            **write_table(self.path, rows, known),
            "runs": runs,
        }

    def _see_through(self, job: Job, runner: Runner, retries: int) -> None:
        with FileLock(self._file(job, ".lock")):  # Against another shard, or the same one started twice.
            if self.entry(job)["status"] == "done":
                return
            for attempt in range(1, retries + 2):
                try:
                    error = runner.attempt(job, self._folder(job), self._file(job, ".log"))
                    break
                except LostError as lost:
                    error = f"{lost}, {attempt} times"
                    say(f"{job.name}: {lost}.")
            entry = {"status": "failed", "error": error} if error else {"status": "done"}
            write_json(
                self._file(job, ".json"), entry | {"attempts": attempt, "fingerprint": self.fingerprints[job.name]}
            )
            say(f"{job.name} failed: {error}" if error else f"{job.name} is done.")

    def _folder(self, job: Job) -> Path:
        return self.path / "runs" / job.name

    def _file(self, job: Job, suffix: str) -> Path:
        return self.path / "logs" / f"{job.name}{suffix}"
