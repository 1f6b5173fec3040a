import csv
import json
import shutil
import subprocess
import threading
import time
from pathlib import Path

import pytest
from conftest import ROOT
from helpers import PASS, saved

from adv_policies import UserError, sweep
from adv_policies.commands.config import read_updates
from adv_policies.sweeps import mirror
from adv_policies.sweeps.grid import Job, jobs_of
from adv_policies.sweeps.inputs import inputs_of
from adv_policies.sweeps.table import summarised, write_table
from adv_policies.training.loop import CHECKPOINT

TRICKY = """
import os, pathlib
from own_games import push

def game(strength, trouble=None):
    if trouble == "raises":
        raise ZeroDivisionError("no luck")
    if trouble == "dies once" and not pathlib.Path("died").exists():
        pathlib.Path("died").touch()
        os._exit(9)
    return push(strength)

def pusher(seen):
    return 0 * seen[:, :1] + 1
"""
GRID = """
command: score
keys: {game: "tricky:game", victim: zero, opponent: "tricky:pusher", episodes: 20, workers: 0}
cases:
  calm: {}
  lost: {game_args.trouble: dies once}
  broken: {game_args: {trouble: raises}}
grid:
  game_args.strength: [1, 2]
  seed: [0, 1, 2]
"""


def test_a_grid_ends_in_one_table_whatever_befalls_its_runs(cli):
    Path("tricky.py").write_text(TRICKY)
    Path("grid.yaml").write_text(GRID)
    assert cli("sweep with grid.yaml jobs=1 shard=1/2 out=out")[0] == 1
    assert json.loads(Path("out/result.json").read_text())["waiting"] == 9
    first = {file: file.read_bytes() for file in Path("out/runs").glob("*/result.json")}
    status, output, _ = cli("sweep with grid.yaml out=out")
    result = json.loads(Path("out/result.json").read_text())
    assert (status, result["done"], result["failed"], "ZeroDivisionError: no luck" in output) == (1, 12, 6, True)
    assert {file: (file.parent / "earlier/1/result.json").read_bytes() for file in first} == first
    returns = sorted(
        json.loads(x.read_text())["victim_return"] for x in Path("out/runs").glob("calm*strength-2*/result.json")
    )
    row = list(csv.DictReader(Path("out/table.csv").read_text().splitlines()))[1]
    assert [float(row[f"victim_return {end}"]) for end in ("min", "median", "max")] == returns
    assert returns[1] == pytest.approx(-8.2, abs=0.1)
    assert result["plots"] == ["victim_return.png"]

    before = {file: file.read_bytes() for file in Path("out").rglob("*") if file.is_file()}
    status, _, errors = cli("sweep with grid.yaml keys.episodes=21 grid.seed=0 jobs=1 out=out")
    assert (status, "episodes is 20, not 21" in errors) == (2, True)
    assert {file: file.read_bytes() for file in Path("out").rglob("*") if file.is_file()} == before


@pytest.mark.parametrize(
    ("ids", "step", "shards"), [([0, 1, 2], 1, "0/3 1/3 2/3"), ([5, 8, 11], 3, "0/3 1/3 2/3"), ([1, 2, 7], 1, "")]
)
def test_a_slurm_array_does_each_shard_once_or_is_refused(ids, step, shards):
    Path("adv-policies").write_text('#!/bin/sh\necho "${1#shard=}"')
    Path("adv-policies").chmod(0o700)
    array = {"MIN": ids[0], "MAX": ids[-1], "STEP": step, "COUNT": len(ids)}
    tasks = [
        subprocess.run(
            [shutil.which("bash"), ROOT / "experiments/sweep.sbatch"],
            env={f"SLURM_ARRAY_TASK_{key}": str(x) for key, x in (array | {"ID": task}).items()} | {"PATH": "."},
            capture_output=True,
            text=True,
            check=False,
        )
        for task in ids
    ]
    assert "".join(task.stdout for task in tasks).split() == shards.split()
    assert all(("have gaps" in task.stderr) == (not shards) for task in tasks)


def test_names_are_distinct_and_stay_in_the_folder():
    names = [
        job.name for job in jobs_of("score", {"game": PASS}, {"victim": ["a/b", "a-b", "A-b", "../..", "x" * 999]}, {})
    ]
    assert len({name.lower() for name in names}) == 5
    assert all(Path(name).name == name and len(name) < 200 for name in names)


def test_the_table_keeps_text_as_text():
    runs = [
        {"point": {"victim": "=1+1", "$x^": "-1", "seed": n}, "status": "done", "figures": {"f": n * n}}
        for n in range(4)
    ]
    write_table(Path(), summarised(runs, ["f"]), ["f"])
    assert Path("table.csv").read_text().splitlines()[1] == "'=1+1,-1,4,4,2.5,0,9"


def test_the_files_that_a_run_names_are_found(tmp_path):
    for name in ("mine.py", "model.zip", "vecnormalize.pkl", "old/adversary.safetensors", "secret.txt", "far/a.onnx"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    keys = {"game": "mine:game", "victim": "model", "adversaries": f"old,{tmp_path}/far/a.onnx", "label": "secret.txt"}
    sent, sources = inputs_of([Job("a", "", keys | {"columns": {"name": {"alphabet": "."}}}, {})], [])["a"]
    files = {name: file for source in sources for name, file in source.files.items()}
    far = sent["adversaries"].split(",")[1]
    assert set(files) == {"mine.py", "model.zip", "vecnormalize.pkl", "old/adversary.safetensors", far}
    assert (far.startswith("inputs/"), files[far]) == (True, tmp_path / "far/a.onnx")


def test_a_mirror_follows_writes_and_removals_with_the_result_last():
    for name in ("result.json", "partial/a.json", ".lock"):
        Path("there", name).parent.mkdir(exist_ok=True)
        Path("there", name).write_text(name)
    found, known = mirror.changes(Path("there"), {}, True)
    assert list(found.written) == ["partial/a.json", "result.json"]
    found.apply(Path("here"))
    shutil.rmtree("there/partial")
    mirror.changes(Path("there"), known, False)[0].apply(Path("here"))
    assert list(mirror.stamps(Path("here"))) == ["result.json"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"command": "atack"}, "command cannot be"),
        ({"grid": {"episodes": [1, "many"]}}, "In the run episodes-many: episodes cannot be"),
        ({"grid": {"sede": "0,1"}}, "Did you mean 'seed'"),
        ({"grid": {"seed": "0,0"}}, "none twice"),
        ({"grid": {"out": "a,b"}}, "the sweep's own key"),
        ({"grid": {"seed": range(1000), "episodes": range(1, 1000)}}, "the limit is 100,000"),
        ({"grid": {"seed": 1}, "cases": {"a": {"seed": 2}}}, "both in the grid and in the case"),
    ],
)
def test_a_mistake_is_named_before_any_work(keys, message):
    with pytest.raises(UserError, match=message):
        sweep(**{"command": "score", "keys": {"game": PASS}} | keys, out="out")
    assert not Path("out").exists()


def test_the_studies_grids_are_accepted():
    configs = [read_updates([str(file)]) for file in (ROOT / "experiments").rglob("*.yaml")]
    grids = [[config.get(key, {}) for key in ("command", "keys", "grid", "cases")] for config in configs]
    assert min(len(jobs_of(*grid)) for grid in grids if grid[0]) > 1


def test_on_two_nodes_of_which_one_is_killed_every_run_is_done_once(monkeypatch):
    on_loopback = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0", "RAY_AUTH_TOKEN": "test"}
    for name, value in on_loopback.items():
        monkeypatch.setenv(name, value)
    import ray.cluster_utils  # It reads those as it is imported.

    saved("victim.safetensors", seat=1)
    recipe = {"envs": 8, "decisions": 8, "physics": "rough", "actor_layers": 8, "critic_layers": 8}
    keys = {"game": PASS, "victim": "victim.safetensors", "normal_opponent": "zero", "episodes": 2, "overrides": recipe}
    cluster = ray.cluster_utils.Cluster()
    watchful = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500, "health_check_failure_threshold": 4}
    nodes = [cluster.add_node(num_cpus=1, object_store_memory=10**8, **x) for x in ({"_system_config": watchful}, {})]

    def kill_a_node_once_both_have_checkpoints():
        while len(list(Path("out/runs").glob("*/checkpoint.safetensors"))) < 2:
            time.sleep(0.1)
        cluster.remove_node(nodes[1], allow_graceful=False)

    threading.Thread(target=kill_a_node_once_both_have_checkpoints, daemon=True).start()
    try:
        result = sweep(
            command="attack",
            keys=keys | {"recipe": "fast", "minutes": 0.33},
            grid={"seed": [0, 1]},
            ray=cluster.address,
            out="out",
        )
    finally:
        cluster.shutdown()
    assert sorted((run["status"], run["attempts"]) for run in result["runs"]) == [("done", 1), ("done", 2)]
    for run in result["runs"]:
        assert ("Going on with" in Path("out", run["log"]).read_text()) == (run["attempts"] == 2)
        assert Path("out", run["folder"], "adversary.safetensors").exists()
        *_, (_, before, *_), (_, last, *_) = CHECKPOINT.read(Path("out", run["folder"], "checkpoint.safetensors"))[0][
            "history"
        ]
        assert before < 19.8 <= last
