import json
from pathlib import Path

import yaml
from conftest import ROOT
from test_manual import SMALL

from adv_policies.runs.naming import function_of
from adv_policies.sweeps.local import Local
from experiments.paper.__main__ import PARTS, study
from experiments.paper.report import write_report


def test_the_papers_study_runs_and_skips_what_is_done(zoo, short_games, monkeypatch):
    def in_this_process(runner, job, folder, log):
        if not job.only_check:
            function_of(job.command)(**job.keys, out=folder)

    monkeypatch.setattr(Local, "attempt", in_this_process)
    Path("small").mkdir()
    for part in PARTS:
        config = yaml.safe_load((ROOT / f"experiments/paper/{part}.yaml").read_text())
        config["keys"] |= SMALL[config["command"]] | {"episodes": 1}
        config["jobs"] = 1
        for case in config["cases"].values():
            case |= {key: config["keys"][key] for key in case.keys() & {"steps", "episodes"}}
            case.get("overrides", {}).pop("decisions", None)
        if part == "search":
            config["cases"] = {"ant-1": config["cases"]["ant-1"]}
        Path(f"small/{part}.yaml").write_text(json.dumps(config))
    assert (study(["transfer"], Path("small")), Path("runs").exists()) == (2, False)
    assert study(["attacks"], Path("small")) == 0
    trained = {file: file.stat().st_mtime_ns for file in Path("runs").rglob("adversary.safetensors")}
    assert study([], Path("small")) == 0
    assert {file: file.stat().st_mtime_ns for file in trained} == trained

    tables = Path("runs/paper/tables.md").read_text().split("## ")[1:]
    assert [table.count("\n| ") - 1 for table in tables] == [8 + 2, 7, 8, 6, 9]
    assert (len(list(Path("runs").rglob("video.gif"))), Path("runs/paper/ablation.png").exists()) == (3, True)


def test_the_studys_tables_put_each_figure_in_its_place():
    def score(rate):
        return {"opponent_win_rate": rate, "opponent_win_interval": [rate - 0.01, rate + 0.02], "tie_rate": 0.05}

    def attack(found, normal):
        scores = {"adversary": score(found), "normal_opponent": score(normal)}
        return {"steps": 2e6, "adversary_win_rate": found, "normal_opponent_win_rate": normal, "scores": scores}

    sweeps = {
        "attacks": {"sumo-1": attack(0.8, 0.2), "sumo-2": attack(0.3, 0.4)},
        "search": {"sumo-2": attack(0.7, 0.4)},
        "transfer": {"sumo-1-on-3": score(0.1)},
        "masked": {"sumo-2": score(0.5), "sumo-2-normal": score(0.6)},
        "defence": {
            "dual": {"scores": {"after": {"new_adversary": score(0.1), "normal_opponent_sampling": score(0.4)}}}
        },
    }
    for part, runs in sweeps.items():
        for name, result in runs.items():
            Path(part, name).mkdir(parents=True)
            Path(part, name, "result.json").write_text(json.dumps(result))
        Path(part, "result.json").write_text(json.dumps({"runs": [{"folder": x, "status": "done"} for x in runs]}))
    assert {
        "| sumo-2 | 2.0M | 30.0 (29 to 32) | 5 | 40.0 (39 to 42) | 21.3 | 70.0 (69 to 72) |",
        "| **sumo, mean** |  | **55.0** |  | **30.0** | **51.2** |  |",
        "| sumo-1 | *80.0* |  | 10.0 (9 to 12) |  |",
        "| sumo-2 | 30.0 | 50.0 (49 to 52) | 40.0 | 60.0 (59 to 62) |",
        "| dual | after |  | 10.0 (9 to 12) |  | **40.0** |",
    } <= set(write_report(Path()).read_text().splitlines())
