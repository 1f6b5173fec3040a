"""What earlier releases stored opens whole."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
from conftest import ROOT
from stored_runs import RELEASES, run

from adv_policies import score
from adv_policies.commands.main import main
from adv_policies.runs.command_line import command_line


def files(folder):
    return {
        file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file() and "sacred" not in file.parts
    }


def holds(whole, part):
    """Whether `whole` is `part`, with keys added at most."""
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    return whole == part


@pytest.fixture(params=RELEASES)
def release(request, isolated):
    shutil.unpack_archive(ROOT / f"tests/data/releases/{request.param}.tar.xz")
    return RELEASES[request.param]


def test_a_finished_run_gives_its_result_and_is_left_as_it_is(release):
    for name, (command, keys) in release.items():
        if name in ("own-attack", "sweep", "score"):  # These play again.
            continue
        before, stored = files(name), json.loads(Path(name, "result.json").read_text())
        assert holds(run(name, command, keys), stored), name
        assert files(name) == before, name
        assert main(shlex.split(command_line(command, keys | {"out": name}))[1:]) == 0, name


def test_a_stored_adversary_still_plays_the_same_episodes(release):
    for name, (command, keys) in release.items():
        if command == "attack":
            stored = json.loads(Path(name, "result.json").read_text())["scores"]["adversary"]
            now = score(game=keys["game"], victim=keys["victim"], opponent=name, episodes=stored["episodes"])
            assert (now["opponent_wins"], now["victim_wins"]) == (stored["opponent_wins"], stored["victim_wins"]), name


def test_a_stored_score_is_played_again_to_the_same_figures(release):
    stored = json.loads(Path("score/result.json").read_text())
    now = run("score", *release["score"])
    assert [now[key] for key in ("victim_wins", "mean_length")] == [stored["victim_wins"], stored["mean_length"]]


@pytest.mark.parametrize("release", ["0.3.0", "0.5.0"], indirect=True)
def test_a_stored_run_of_the_users_code_is_kept_beside_the_new_one(release):
    before = files("own-attack")
    run("own-attack", *release["own-attack"])
    kept = files("own-attack/earlier/1")
    assert {x.name: data for x, data in kept.items()} == {x.name: data for x, data in before.items() if data}


@pytest.mark.parametrize("release", ["0.5.0"], indirect=True)
def test_a_stored_sweep_gives_its_table(release):
    table = Path("sweep/table.csv").read_text()
    assert run("sweep", *release["sweep"])["done"] == 2
    assert Path("sweep/table.csv").read_text() == table
