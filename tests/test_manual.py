"""The manual's commands, run as a reader would run them, with small budgets. test_docs.py runs its Python."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skops.io
import soundfile
from conftest import ROOT
from PIL import Image
from sb3_contrib import MaskablePPO
from sklearn.tree import DecisionTreeClassifier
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
    "harden": TRAINING | {"attack_steps": 1, "attack_overrides": BATCH},
    "score": SCORING,
    "video": {"episodes": 1, "width": 120, "height": 120},
    "sweep": {"keys": TRAINING, "jobs": 1, "grid": {"seed": 0}},
    "perturb images": {"steps": 2, "queries": 2},
    "perturb audio": {"steps": 2},
}
NEEDS_MORE = "ray=", "resnet18"
"""test_sweep.py has a cluster, and test_perturb_images.py a timm model."""
READINGS = {
    "built-in games": ["../README", "commands", "attack", "defence", "policies", "sweep"],
    "own games": ["own-games", "example", "observations"],
    "audits": ["audit"],
    "inputs": ["perturb", "discrete", "audio"],
}


def commands(page):
    text = (ROOT / "docs" / f"{page}.md").read_text()
    found = re.findall(r"^(?: {4}|\.venv/bin/)adv-policies (perturb \w+|[a-z]+)(?: with)?([^&\n]*)", text, re.M)
    return [(name, keys) for name, keys in found if not any(word in keys for word in NEEDS_MORE)]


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

    Path("models").mkdir()
    PPO("MlpPolicy", "CartPole-v1").save("model.zip")
    PPO("MlpPolicy", adv_policies.victim_env("mpe/simple_push_v3", ["zero"])).save("pusher.zip")
    MaskablePPO("MultiInputPolicy", adv_policies.victim_env("classic/tictactoe-v3", ["zero"])).save("models/ppo.zip")
    for out in ("runs/old", "runs/older"):
        adv_policies.attack(game="mine:make", victim="mine:act", workers=0, **TRAINING, out=out)

    loans = pd.DataFrame({"income": range(20), "term": [10, 30] * 10, "approved": np.arange(20) > 9})
    loans.to_csv("loans.csv", index=False)
    skops.io.dump(DecisionTreeClassifier().fit(loans[["income", "term"]], loans.approved), "forest.skops")
    Path("messages.csv").write_text("text,label\nbuy now,1\nhello,0\n")
    noise = np.random.default_rng(0).random((200, 80))
    for name in ("a", "b"):
        for folder in ("photos", "clips"):
            Path(folder, name).mkdir(parents=True)
        Image.fromarray(np.uint8(255 * noise)).save(f"photos/{name}/1.png")
        soundfile.write(f"clips/{name}/1.wav", noise.ravel() - 0.5, 16000)
    yield
    sys.modules.pop("mine", None)


@pytest.mark.parametrize("reading", READINGS)
def test_every_command_runs(readers_files, cli, request, reading):
    if reading in ("built-in games", "audits"):
        request.getfixturevalue("zoo")
    assert all(map(commands, READINGS[reading]))
    earlier = commands("attack")[:1] if reading == "audits" else []
    for name, keys in earlier + [command for page in READINGS[reading] for command in commands(page)]:
        is_gate = "max_adversary" in keys or "min_victim" in keys  # Two episodes are too few to pass one.
        line = f"{name} with {re.sub(r'[a-z_]*minutes=[0-9]+', '', keys)} {words(SMALL.get(name, {}))}"
        status, output, errors = cli(line)
        if is_gate:  # A gate refuses so small a budget, and names the least that it takes.
            least = re.search(r"at least (steps=\d+)", errors)[1]
            status, output, errors = cli(f"{line} {least} overrides.envs=64 overrides.decisions=16")
        assert (status, "runs/" in output) == (is_gate, True), (name, keys, errors)


def test_no_page_with_commands_is_left_out():
    pages = {page.stem for page in (ROOT / "docs").glob("*.md") if commands(page.stem)}
    assert pages - {page for own in READINGS.values() for page in own} <= {
        "measurements",
        "perturbation-measurements",
        "paper",
    }
