"""The `sweep` command, which runs another command over a grid of settings, on this machine or on a Ray cluster."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

from filelock import FileLock
from joblib import cpu_count
from pydantic import Field

from adv_policies.runs.archive import sha256
from adv_policies.runs.errors import UserError
from adv_policies.runs.folder import LOCK, claim
from adv_policies.runs.settings import CommaSeparated, Count, Numeric, checked
from adv_policies.runs.shards import Shard, is_ours
from adv_policies.sweeps.grid import jobs_of
from adv_policies.sweeps.index import RunIndex
from adv_policies.sweeps.inputs import Inputs, inputs_of
from adv_policies.sweeps.local import Local, Runner

Command = Literal[
    "audit", "attack", "analyze", "harden", "selfplay", "score", "video", "export",
    "perturb images", "perturb table", "perturb text", "perturb audio",
]  # fmt: skip


@checked
def sweep(
    *,
    command: Command,
    keys: dict[str, Any] | None = None,
    grid: dict[str, Any] | None = None,
    cases: dict[str, dict[str, Any]] | None = None,
    figures: Annotated[tuple[str, ...], CommaSeparated] | None = None,
    cores: Count | None = None,
    jobs: Count | None = None,
    ray: str | None = None,
    files: Annotated[tuple[Path, ...], CommaSeparated] | None = None,
    retries: Annotated[int, Field(ge=0, le=100), Numeric] = 2,
    shard: Shard | None = None,
    out: Path | None = None,
) -> dict[str, Any]:
    """Run any command over a grid, and end in one table of medians and ranges over the seeds.

    Args:
        command: The command to run, such as attack or "perturb table".
        keys: The keys that every run gets, such as keys.minutes=5.
        grid: The values of each key that varies, such as grid.seed=0,1,2. Every combination is run.
        cases: Named sets of keys that go together, such as cases.kick.game=KickAndDefend-v0. Each is run over the grid.
        figures: What to take from each result, such as scores.adversary.ties. By default the command's main figures.
        cores: The cores for each run. By default 1 on a cluster, and an equal share on this machine.
        jobs: The most runs at once. By default as many as the cores allow.
        ray: The address of a Ray cluster, or auto. By default the runs are processes on this machine.
        files: Files to send to the cluster beside those that the keys name, such as the weights that a module loads.
        retries: How often a run is started again from its checkpoint, when its process or its node is lost.
        shard: With i/n, do only this share of the runs, beside other jobs with the same out.
        out: The sweep's folder. Run again, it skips the finished runs that use none of your own code, and tries those
            that failed. By default one under runs/, named after the settings.
    """
    every = jobs_of(command, keys or {}, grid or {}, cases or {})
    for file in (file for file in files or () if not file.expanduser().exists()):
        raise UserError(f"There is no {file}.")
    inputs = inputs_of(every, files or ())
    name = sha256("".join(job.name + job.recorded for job in every).encode())[:8]
    out = (out or Path("runs", f"sweep-{name}")).expanduser()
    index = RunIndex(out, inputs)
    due = [job for number, job in enumerate(every) if is_ours(number, shard) and index.is_due(job)]
    cores = cores or (1 if ray else max(cpu_count() // min(jobs or len(every), len(every)), 1))

    with ExitStack() as held:
        changed = [job for job in every if index.may_have_changed(job)]
        runner = held.enter_context(_runner(ray if due or changed else None, cores, jobs, inputs))
        index.refuse_other_runs(changed, runner)
        # Each run guards its own folder, so the grid is free to grow.
        run = held.enter_context(claim(out, "sweep", {"command": command}, shared=True))
        with FileLock(run.path / LOCK):
            if any(map(index.has_result, due)) and (result := run.result()):
                run.reopen()
                if not result.get("waiting"):  # Otherwise this is a late shard of the same round.
                    index.forget_due(every)
        index.work(due, runner, retries)
        with FileLock(run.path / LOCK):
            return run.finish({"command": command, **index.report(every, figures)})


@contextmanager
def _runner(ray: str | None, cores: int, jobs: int | None, inputs: Mapping[str, Inputs]) -> Iterator[Runner]:
    if ray:
        from adv_policies.sweeps.cluster import Cluster, connected

        with connected(ray), closing(Cluster(cores, jobs, inputs)) as cluster:
            yield cluster
    else:
        with closing(Local(jobs or max(cpu_count() // cores, 1), cores)) as local:
            yield local
