"""The manual's commands, run as a reader would run them, with small budgets. test_docs.py runs its Python."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from conftest import ROOT
from PIL import Image
from stable_baselines3 import PPO

import adv_policies

MINE = """
import numpy as np, pettingzoo, torch
from torch import nn

def make(friction=1):
    return pettingzoo.make("parallel", "classic/rps-v2")

def act(observations):
    return np.zeros(len(observations), int)

def filter(texts):
    return ["buy" in text for text in texts]

torch.manual_seed(0)
net = nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Conv2d(3, 2, 2), nn.Flatten())
listener = nn.Sequential(nn.Unflatten(1, (1, -1)), nn.Conv1d(1, 2, 800, 800), nn.AdaptiveAvgPool1d(1), nn.Flatten())
"""
BATCH = {"envs": 4, "decisions": 4, "minibatches": 2, "epochs": 1}
SCORING = {"episodes": 2}
TRAINING = SCORING | {"steps": 1, "overrides": BATCH}
SMALL = {
    **dict.fromkeys(("attack", "selfplay"), TRAINING),
    "audit": TRAINING | {"attacks": 1, "videos": 0, "cycle_episodes": 2},
    "analyze": SCORING | {"videos": 0, "cycle_episodes": 2},
    "harden": TRAINING | {"rounds": 1, "attack_steps": 1, "attack_recipe": "fast", "attack_overrides": BATCH},
    "score": SCORING,
    "video": {"episodes": 1, "width": 120, "height": 120},
    "sweep": {"keys": TRAINING, "jobs": 1, "grid": {"seed": 0}},
    "perturb images": {"steps": 2, "queries": 2},
    "perturb audio": {"steps": 2},
}
NEEDS_MORE = "ray=", "resnet18", "go1.yaml", "Hopper-v5 victim=model"
"""test_sweep.py has a cluster, test_perturb_images.py a timm model, and test_disturbances.py a robot."""
READINGS = {
    "built-in games": ["../README", "reference/commands", "score", "attack", "defence", "policies", "sweep"],
    "own games": ["tutorial", "own-games", "observations", "search", "robots"],
    "audits": ["audit"],
    "inputs": ["perturb", "discrete", "audio"],
}


def commands(page):
    text = (ROOT / "docs" / f"{page}.md").read_text()
    found = re.findall(r"^(?: {4}|\.venv/bin/)adv-policies (perturb \w+|[a-z]+)(?: with)?([^&\n]*)", text, re.M)
    return [(name, keys) for name, keys in found if not any(word in keys for word in NEEDS_MORE)]


def blocks(page):
    return re.findall(r"```(?:python|yaml)\n(.*?)```", (ROOT / "docs" / f"{page}.md").read_text(), re.S)


def commands_of(reading):
    """Returns the commands of some pages. Those that a page repeats from the tutorial run only in the tutorial."""
    repeated = commands("tutorial")
    return [x for page in READINGS[reading] for x in commands(page) if page == "tutorial" or x not in repeated]


def words(keys, prefix=""):
    return " ".join(
        words(x, f"{prefix}{key}.") if isinstance(x, dict) else f"{prefix}{key}={x}" for key, x in keys.items()
    )


@pytest.fixture
def readers_files(isolated, monkeypatch):
    shutil.copytree(ROOT / "experiments", "experiments")
    Path("mine.py").write_text(MINE)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "mine", raising=False)

    for block in blocks("tutorial"):  # Each starts with a comment that names its file.
        Path(block.split()[1]).write_text(block)
    exec(Path("train.py").read_text().replace("30_000", "0"), {})
    PPO("MlpPolicy", "CartPole-v1").save("model.zip")
    for out in ("runs/old", "runs/older"):
        adv_policies.attack(game="mine:make", victim="mine:act", workers=0, **TRAINING, out=out)

    exec(blocks("discrete")[0], {})
    Path("messages.csv").write_text("text,label\nbuy now,1\nhello,0\n")
    noise = np.random.default_rng(0).random((200, 80))
    for name in ("a", "b"):
        for folder in ("photos", "clips"):
            Path(folder, name).mkdir(parents=True)
        Image.fromarray(np.uint8(255 * noise)).save(f"photos/{name}/1.png")
        soundfile.write(f"clips/{name}/1.wav", noise.ravel() - 0.5, 16000)
    yield
    for module in ("mine", "penalty"):
        sys.modules.pop(module, None)


@pytest.mark.parametrize("reading", READINGS)
def test_every_command_runs(readers_files, short_games, cli, request, reading):
    if reading in ("built-in games", "audits"):
        request.getfixturevalue("zoo")
    assert all(commands(page) for page in READINGS[reading] if page != "robots")
    earlier = [x for x in commands("attack") if "out=runs/bansal" in x[1]] if reading == "audits" else []
    for name, keys in earlier + commands_of(reading):
        is_gate = "max_adversary" in keys or "min_victim" in keys  # Two episodes are too few to pass one.
        line = (
            f"{name} with {re.sub(r'[a-z_]*minutes=[0-9]+|grid.steps=[0-9,]+', '', keys)} {words(SMALL.get(name, {}))}"
        )
        status, output, errors = cli(line)
        if is_gate:  # A gate refuses so small a budget, and names the least that it takes.
            least = re.search(r"at least (steps=\d+)", errors)[1]
            status, output, errors = cli(f"{line} {least} overrides.envs=64 overrides.decisions=16")
        assert (status, "runs/" in output) == (is_gate, True), (name, keys, errors)


def test_no_page_with_commands_is_left_out():
    docs = ROOT / "docs"
    pages = {page.relative_to(docs).with_suffix("").as_posix() for page in docs.rglob("*.md")}
    read = {page for reading in READINGS.values() for page in reading}
    assert [page for page in pages - read if commands(page) and not page.startswith("measurements/")] == []
