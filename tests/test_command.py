import inspect
import json
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest
from helpers import PASS, SUMO, TINY_ATTACK

import adv_policies
from adv_policies.commands.config import read_updates
from adv_policies.commands.help import COMMANDS
from adv_policies.runs.files import replacing
from adv_policies.runs.folder import claim

QUICK = f"game={SUMO} victim=zero opponent=random episodes=2"
ATTACK = f"attack with game={PASS} victim=zero normal_opponent=zero"


def snapshot():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("atack", "Did you mean 'attack'?"),
        (f"score {QUICK}", "Usage"),
        (f"score with {QUICK} --bogus", "Usage"),
        ("score with victim=zero", "'game' is required"),
        (f"score with {QUICK} epsodes=3", "Did you mean 'episodes'?"),
        (f"score with {QUICK} episodes=many", "episodes cannot be 'many'"),
        (f"score with {QUICK} episodes=0", "episodes cannot be"),
        (f"score with {QUICK} episodes=2.5", "episodes cannot be"),
        (f"score with {QUICK} episodes.more=2", "episodes cannot be"),
        (f"score with {QUICK} masked=maybe", "no entry 'maybe'"),
        (f"score with {QUICK} seed=-1", "seed cannot be"),
        (f"score with {QUICK} out=", "'out' has no value"),
        (f"score with {QUICK} game=sumohuman-v0", f"Did you mean '{SUMO}'?"),
        (f"score with {QUICK} victim=bansl/1", "Did you mean 'bansal/1'?"),
        (f"score with {QUICK} victim=bansal/4", "It has bansal/1, bansal/2, bansal/3"),
        (f"score with {QUICK} victim=bansal/1", "from ADV_POLICIES_ZOO"),
        (f"score with {QUICK} victim=lost.safetensors", "no policy file lost.safetensors"),
        (f"score with {QUICK} victim=nowhere:policy", "No module named 'nowhere'"),
        (f"score with {QUICK} victim=math:pi", "not a policy"),
        (f"score with {QUICK} victim=pathlib:Path", "is a class"),
        (f"score with {QUICK} victim=mine.py:act", "module:attribute"),
        (f"score with {QUICK} victim_seat=2", "no seat '2'"),
        (f"score with {QUICK} lost.yaml", "Cannot read the config file"),
        (f"score with {QUICK} config.pickle", "neither KEY=VALUE nor"),
        (f"video with {QUICK} width=333", "width cannot be"),
        (f"video with {QUICK} panels=normal,maskd", "'maskd'"),
        (f"{ATTACK} minutes=nan", "minutes cannot be"),
        (f"{ATTACK} recipe=quick", "'bold' or 'paper'"),
        (f"{ATTACK} overrides.hodl=4", "Did you mean 'overrides.hold'?"),
        (f"{ATTACK} overrides.a.b=1", "Unknown key 'overrides.a'"),
        (f"{ATTACK} overrides.minibatches=7", "equal minibatches"),
        (f"{ATTACK} normal_opponent=zro", "Did you mean 'zero'?"),
    ],
)
def test_a_mistake_is_one_message_and_leaves_nothing(cli, line, message):
    status, output, errors = cli(line)
    assert (status, output, errors.count("\n")) == (2, "", 1)
    assert message in errors
    assert not snapshot()


def test_bad_weights_are_one_message(cli):
    adv_policies.attack(**TINY_ATTACK, steps=1, out="o")
    Path("cut.safetensors").write_bytes(Path("o/adversary.safetensors").read_bytes()[:-9])
    Path("no-zoo", SUMO).mkdir(parents=True)
    Path("no-zoo", SUMO, "agent_parameters-v1.pkl").write_bytes(b"\x80\x03cnumpy")
    for policy, message in [("o", f"a policy for {PASS}"), ("cut.safetensors", "truncated"), ("bansal/1", "truncated")]:
        status, _, errors = cli(f"score with {QUICK} opponent={policy}")
        assert (status, errors.count("\n")) == (2, 1)
        assert message in errors


def test_an_out_that_holds_anything_else_is_left_alone(cli):
    cli(f"score with {QUICK} out=o")
    Path("notes").mkdir()
    Path("notes/mine.txt").write_text("keep")
    with claim(Path("busy"), "score", json.loads(Path("o/settings.json").read_text())["settings"]):
        before = snapshot()
        for line, message in [
            (f"score with {QUICK} seed=1 out=o", "holds another run: its seed is 0, not 1"),
            (f"video with {QUICK} out=o", "holds another run (score)"),
            (f"score with {QUICK} out=notes", "holds files"),
            (f"score with {QUICK} out=notes/mine.txt", "Cannot use"),
            (f"score with {QUICK} out=busy", "Another process"),
        ]:
            status, _, errors = cli(line)
            assert (status, errors.count("\n")) == (2, 1)
            assert message in errors
        assert snapshot() == before


def test_none_and_the_home_folder_mean_what_they_say(monkeypatch, tmp_path):
    assert read_updates(["overrides.value_clip=None"]) == {"overrides": {"value_clip": None}}
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    with claim(Path("~/run"), "score", {}) as run:
        assert run.path == tmp_path / "home/run"


def test_a_crash_shows_its_traceback(cli):
    Path("crashing.py").write_text("def act(x): return 1 / 0")
    status, _, errors = cli(f"score with {QUICK} victim=crashing:act")
    assert status == 3
    assert "ZeroDivisionError" in errors


def test_values_take_their_keys_type_and_beat_config_files(cli):
    Path("c.yaml").write_text("masked: true\nseed: 3\n")
    assert cli(f"score with {QUICK} masked=false episodes=2e0 out=1e5 victim_seat=fighter_1 c.yaml")[0] == 0
    result = json.loads(Path("1e5/result.json").read_text())
    assert [result[key] for key in ("masked", "episodes", "seed", "victim_seat")] == [False, 2, 3, 1]


def test_sacreds_commands_observers_and_saved_config_work(cli):
    status, output, _ = cli(f"score print_config with {QUICK}")
    assert (status, snapshot()) == (0, {})
    assert "episodes = 2" in output
    cli(f"score with {QUICK} out=o -F observed")
    assert json.loads(Path("observed/1/run.json").read_text())["result"]["episodes"] == 2
    assert cli("score with o/sacred/1/config.json out=again")[0] == 0
    assert Path("again/result.json").read_text() == Path("o/result.json").read_text()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.yaml", b"# Title\r\n\r\nseed: 3\r\noverrides:\r\n  hold: 4\r\n"),
        ("c.YML", "seed: 3\noverrides.hold: 4".encode("utf-16")),
        ("c.json", '{\n\t"seed": 3,\n\t"overrides": {"hold": 4}\n}'.encode("utf-8-sig")),
    ],
)
def test_config_files_as_people_save_them(name, content):
    Path(name).write_bytes(content)
    assert read_updates([name]) == {"seed": "3", "overrides": {"hold": "4"}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("seed: 1\nseed: 2", "given twice"),
        ("a: &x [1]\nb: *x", "aliases"),
        ("- seed", "must hold keys"),
        ("a: " + "[" * 5000, "nested too deeply"),
        ("#" * 70_000, "64 KiB"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_config_files(content, message):
    Path("c.yaml").write_text(content)
    with pytest.raises(adv_policies.UserError, match=message):
        read_updates(["c.yaml"])


def test_a_config_file_runs_no_code(cli):
    Path("c.yaml").write_text("out: !!python/object/apply:os.mkdir [ran]")
    Path("c.json").write_text('{"out": {"py/reduce": [{"py/function": "os.mkdir"}, {"py/tuple": ["ran"]}]}}')
    assert [cli(f"score with {QUICK} {name}")[0] for name in ("c.yaml", "c.json")] == [2, 2]
    assert not Path("ran").exists()


@pytest.mark.parametrize("command", COMMANDS)
def test_help_names_every_key(cli, command):
    status, output, _ = cli(f"{command} --help")
    keys = dict(inspect.signature(getattr(adv_policies, command.replace(" ", "_"))).parameters)
    if "keys" in keys and keys["keys"].kind is inspect.Parameter.VAR_KEYWORD:
        keys |= get_args(keys.pop("keys").annotation)[0].__annotations__
    assert status == 0
    assert [key for key in keys if f"\n  {key}" not in output] == []


def test_a_ctrl_c_during_a_clean_up_is_not_lost(cli):
    Path("messy.py").write_text(
        "import time\n"
        "class Mess:\n    def __del__(self): raise KeyboardInterrupt\n"
        "def act(x): Mess(); time.sleep(0.3); return x[:, :17]"
    )
    assert cli(f"score with game={PASS} victim=messy:act opponent=zero episodes=1")[0] == 130


def test_help_imports_nothing_heavy():
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "adv_policies", "--help"], capture_output=True, text=True, check=True
    )
    assert "attack" in imports.stdout
    assert not any(name in imports.stderr for name in ("numpy", "torch", "sacred", "pydantic"))


def test_a_failed_write_leaves_the_old_file():
    def fail_halfway():
        with replacing(Path("file")) as partial:
            partial.write_text("ne")
            raise KeyboardInterrupt

    Path("file").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        fail_halfway()
    assert snapshot() == {Path("file"): b"old"}
