"""Records which of a sweep's runs are done, runs the others with retries, and gathers their results."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock

from adv_policies.runs.archive import Format, sha256
from adv_policies.runs.errors import UserError
from adv_policies.runs.files import write_json
from adv_policies.runs.folder import RESULT_FILE, SETTINGS_FILE, RunFolder, read_json
from adv_policies.runs.identity import uses_code
from adv_policies.runs.progress import progress, say
from adv_policies.sweeps.grid import Job
from adv_policies.sweeps.inputs import Inputs
from adv_policies.sweeps.local import LostError, Runner
from adv_policies.sweeps.table import DEFAULT_FIGURES, figure_of, summarised, write_table

ENTRY = Format("sweep entry", 1)


@dataclass(frozen=True)
class RunIndex:
    path: Path
    inputs: Mapping[str, Inputs]

    def entry(self, job: Job) -> dict[str, Any]:
        """Returns how the job ended, or that it is waiting if its keys or files have changed since."""
        file = self._file(job, ".json")
        found = read_json(file, ENTRY) if file.exists() else {}
        if found.get("fingerprint") != self._fingerprint(job) or (
            found["status"] == "done" and not self.has_result(job)
        ):
            return {"status": "waiting"}
        return {key: value for key, value in found.items() if key not in ("version", "fingerprint")}

    def has_result(self, job: Job) -> bool:
        return (self._folder(job) / RESULT_FILE).exists()

    def may_have_changed(self, job: Job) -> bool:
        """Returns whether the job's folder holds a finished run whose settings its command must check again."""
        return self.has_result(job) and (job.has_objects or self.entry(job)["status"] != "done")

    def is_due(self, job: Job) -> bool:
        """Returns whether the job must run. A job that uses the user's code always must, as the code may differ."""
        if self.entry(job)["status"] != "done" or job.has_objects:
            return True
        return uses_code(read_json(self._folder(job) / SETTINGS_FILE)["settings"])

    def forget_due(self, jobs: Sequence[Job]) -> None:
        """Marks the runs that are due as waiting, so that one shard does not report another's old results."""
        for job in filter(self.is_due, jobs):
            self._file(job, ".json").unlink(missing_ok=True)

    def refuse_other_runs(self, jobs: Sequence[Job], runner: Runner) -> None:
        """Asks each job's command whether its folder still holds the same run. Nothing is written."""
        with TemporaryDirectory() as logs:

            def check(job: Job) -> None:
                log = Path(logs, job.name)
                if error := self._attempt(job._replace(only_check=True), runner, log, retries=1)[0]:
                    raise UserError(f"The sweep was left as it is, because of its finished run {job.name}: {error}")

            _for_each(jobs, check, runner, "Checking the finished runs")

    def work(self, jobs: Sequence[Job], runner: Runner, retries: int) -> None:
        for name in ("runs", "logs"):
            (self.path / name).mkdir(exist_ok=True)
        run = partial(self._run_and_record, runner=runner, retries=retries)
        _for_each(jobs, run, runner, "Sweeping", f", logs in {self.path / 'logs'}")

    def report(self, jobs: Sequence[Job], figures: Sequence[str] | None) -> dict[str, Any]:
        for plot in (RunFolder(self.path).result() or {}).get("plots", ()):
            (self.path / Path(plot).name).unlink(missing_ok=True)
        wanted, runs = figures or DEFAULT_FIGURES[jobs[0].command.split()[0]], []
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

    def _run_and_record(self, job: Job, runner: Runner, retries: int) -> None:
        with FileLock(
            self._file(job, ".lock")
        ):  # Another shard, or a second copy of this shard, may be at the same job.
            if not self.is_due(job):
                return
            error, attempts = self._attempt(job, runner, self._file(job, ".log"), retries)
            outcome = {"status": "failed", "error": error} if error else {"status": "done"}
            entry = {"version": ENTRY.version, **outcome, "attempts": attempts, "fingerprint": self._fingerprint(job)}
            write_json(self._file(job, ".json"), entry)
            say(f"{job.name} failed: {error}" if error else f"{job.name} is done.")

    def _attempt(self, job: Job, runner: Runner, log: Path, retries: int) -> tuple[str | None, int]:
        """Returns why the job failed, if it did, and how often it was started."""
        for attempt in range(1, retries + 2):
            try:
                return runner.attempt(job, self._folder(job), log), attempt
            except LostError as lost:
                error = f"{lost}, {attempt} times"
                say(f"{job.name}: {lost}.")
        return error, attempt

    def _fingerprint(self, job: Job) -> str:
        return sha256((job.recorded + "".join(source.stamp for source in self.inputs[job.name].sources)).encode())

    def _folder(self, job: Job) -> Path:
        return self.path / "runs" / job.name

    def _file(self, job: Job, suffix: str) -> Path:
        return self.path / "logs" / f"{job.name}{suffix}"


def _for_each(jobs: Sequence[Job], do: Callable[[Job], None], runner: Runner, title: str, note: str = "") -> None:
    if not jobs:
        return
    with ThreadPoolExecutor(runner.at_once) as threads, progress(title) as report:
        try:
            running = {threads.submit(do, job) for job in jobs}
            while running:
                ended, running = wait(running, timeout=0.5)
                for future in ended:
                    future.result()
                report(1 - len(running) / len(jobs), f"{len(running):,} runs left{note}")
        except BaseException:
            threads.shutdown(wait=False, cancel_futures=True)
            runner.close()
            raise
