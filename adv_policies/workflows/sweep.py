"""A command over a grid, on this machine or on a cluster."""

from pathlib import Path
from typing import Annotated, Any, Literal

from filelock import FileLock
from pydantic import Field

from adv_policies.runs.archive import sha256
from adv_policies.runs.cores import usable_cores
from adv_policies.runs.errors import UserError
from adv_policies.runs.folder import LOCK, claim

fingerprint = repr
from adv_policies.runs.settings import CommaSeparated, Count, Numeric, checked
from adv_policies.runs.shards import Shard, is_ours
from adv_policies.workflows.sweeping.grid import jobs_of
from adv_policies.workflows.sweeping.inputs import inputs_of
from adv_policies.workflows.sweeping.ledger import Ledger
from adv_policies.workflows.sweeping.local import Local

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
        command: The one to run, such as attack or "perturb table".
        keys: Those of every run, such as keys.minutes=5.
        grid: The values of each key that varies, such as grid.seed=0,1,2. Every combination is run.
        cases: Named sets of keys that go together, such as cases.kick.game=KickAndDefend-v0. Each is run over the grid.
        figures: What to take from each result, such as scores.adversary.ties. By default the command's main figures.
        cores: For each run. By default 1 on a cluster, and here an equal share.
        jobs: The most runs at once. By default as many as the cores allow.
        ray: The address of a Ray cluster, or auto. By default the runs are processes on this machine.
        files: To send to the cluster beside those that the keys name, such as the weights that a module loads.
        retries: How often a run is started again from its checkpoint, when its process or its node is lost.
        shard: i/n. Do only this share of the runs, beside other jobs with the same out.
        out: The sweep's folder. Run again, it skips what is done and tries what failed. By default one under runs/,
            named after the settings.
    """
    every = jobs_of(command, keys or {}, grid or {}, cases or {})
    for file in (file for file in files or () if not file.expanduser().exists()):
        raise UserError(f"There is no {file}.")
    inputs = inputs_of(every, files or ())
    out = out or Path("runs", f"sweep-{sha256(fingerprint(tuple(every)).encode())[:8]}")

    # Each run guards its own folder, so the grid is free to grow.
    with claim(out, "sweep", {"command": command}, shared=True) as run:
        ledger = Ledger(
            run.path, {job.name: fingerprint((job.keys, [x.stamp for x in inputs[job.name].sources])) for job in every}
        )
        due = [job for n, job in enumerate(every) if is_ours(n, shard) and ledger.entry(job)["status"] != "done"]
        if due and ray:
            from adv_policies.workflows.sweeping.cluster import Cluster, connected

            with connected(ray):
                ledger.work(due, Cluster(cores or 1, jobs, inputs), retries)
        elif due:
            cores = cores or max(usable_cores() // min(jobs or len(every), len(every)), 1)
            ledger.work(due, Local(jobs or max(usable_cores() // cores, 1), cores), retries)
        with FileLock(run.path / LOCK):
            return run.finish({"command": command, **ledger.report(every, figures)})
