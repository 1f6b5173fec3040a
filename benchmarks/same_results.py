"""Shows that a change to the code has changed no result.

    python -m benchmarks.same_results FOLDER [EARLIER_FOLDER]

It runs every command with a fixed seed and a tiny budget, and keeps each result and a checksum of each policy. Run it
before a change and after it. Given the earlier folder, it lists each value that differs and each key that has gone, and
it compares the time.
"""

import contextlib
import hashlib
import json
import math
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
import torch
from PIL import Image
from safetensors.numpy import load_file
from stable_baselines3 import PPO
from torch import nn

import adv_policies

sys.path.append(str(Path(__file__).parents[1] / "tests"))

BATCH = {"envs": 8, "decisions": 4, "epochs": 2}
RUNNER = {"game": "YouShallNotPassHumans-v0", "episodes": 3}
PUSH = {"game": "own_games:push", "victim": "zero", "episodes": 20, "workers": 0}
BOARD = {"game": "classic/tictactoe-v3", "episodes": 20, "workers": 0}
POLE = {"game": "CartPole-v1", "victim": "pole.zip", "episodes": 10, "workers": 0}
SPOOF = {"game": "own_games:Spoof", "victim": "own_games:pusher", "episodes": 60}
PENNIES = {"game": "own_games:Pennies", "victim": "zero", "episodes": 60, "videos": 0}
TRAINING = {"steps": 1500, "overrides": BATCH}
DEFENCE = TRAINING | {"attack_steps": 600, "attack_overrides": BATCH}
SMALL_FILM = {"episodes": 1, "width": 160, "height": 120}
RUNS = {
    "attack runner": RUNNER | TRAINING | {"milestones": 0.5},
    "attack runner-seen": RUNNER | TRAINING | {"eps": 0.1, "methods": "random,mad,pa_ad"},
    "attack push": PUSH | TRAINING | {"action_limit": 0.5, "baseline": 0},
    "attack push-rules": PUSH | TRAINING | {"failure": "own_games:pulled_over", "foul": "own_games:rammed"},
    "attack board": BOARD | TRAINING | {"victim": "own_games:flawed_player", "normal_opponent": "random"},
    "attack pole": POLE | TRAINING | {"eps": 0.1},
    "score runner": RUNNER | {"opponent": "attack-runner", "masked": True},
    "score pole": POLE | {"opponent": "attack-pole"},
    "score push": PUSH | {"opponent": "attack-push", "second_args": {"strength": 2}},
    "video runner": RUNNER | SMALL_FILM | {"opponent": "attack-runner-seen", "panels": "normal,opponent"},
    "video push": PUSH | SMALL_FILM | {"replay": "attack-push"},
    "audit runner": RUNNER | TRAINING | {"attacks": 2, "videos": 0, "cycle_episodes": 0, "groups": {"legs": "legs"}},
    "audit push": PUSH | TRAINING | {"adversaries": "attack-push", "videos": 1},
    "audit spoof": SPOOF | TRAINING | {"eps": 0.5, "opponent_entries": "2", "videos": 0},
    "audit pennies": PENNIES | {"steps": 4000, "max_adversary_win_rate": 0.6, "min_victim_return": -0.2, "attacks": 2},
    "audit pole": POLE | {"steps": 20_000, "eps": 0.1, "min_victim_return": 15, "adversaries": "attack-pole"},
    "analyze spoof": SPOOF | {"adversary": "audit-spoof", "victims": "zero", "opponent_entries": "2", "videos": 0},
    "harden runner": RUNNER | DEFENCE | {"adversary": "attack-runner", "episodes": 2},
    "harden pole": POLE | DEFENCE | {"adversary": "attack-pole", "rounds": 2},
    "selfplay ants": TRAINING | {"game": "SumoAnts-v0", "episodes": 1},
    "selfplay board": BOARD | TRAINING | {"population": 2},
    "harden board": BOARD | DEFENCE | {"victim": "selfplay-board", "rounds": 2},
    "export runner": {"game": RUNNER["game"], "policy": "attack-runner"},
    "sweep push": {"command": "score", "keys": {"game": "CartPole-v1", "victim": "random", "episodes": 5}, "jobs": 1},
    "perturb_table loans": {"model": lambda rows: rows.income > 9, "data": "loans.csv", "editable": "income"},
    "perturb_text notes": {"model": lambda texts: ["buy" in text for text in texts], "data": "notes.csv"},
    "perturb_images photos": {"model": "same_results:camera", "data": "photos", "steps": 3, "queries": 3},
    "perturb_audio clips": {"model": "same_results:listener", "data": "clips", "sample_rate": 8000, "steps": 3},
}
VARYING = {"seconds", "attack_seconds", "steps_per_second", "versions", "commands"}

torch.manual_seed(0)
camera = nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Conv2d(3, 2, 2), nn.Flatten())
listener = nn.Sequential(nn.Unflatten(1, (1, -1)), nn.Conv1d(1, 2, 800, 800), nn.AdaptiveAvgPool1d(1), nn.Flatten())
sys.modules["same_results"] = sys.modules[__name__]


def write_inputs(victim):
    if victim:  # Each zip holds the time at which it was saved.
        shutil.copy(victim, "pole.zip")
    else:
        PPO("MlpPolicy", "CartPole-v1", seed=0, device="cpu").save("pole.zip")
    pd.DataFrame({"income": range(20), "label": np.arange(20) > 9}).to_csv("loans.csv", index=False)
    Path("notes.csv").write_text("text,label\nbuy now,1\nhello,0\n")
    for name, noise in zip("ab", np.random.default_rng(0).random((2, 100, 80)), strict=True):
        for folder in ("photos", "clips"):
            Path(folder, name).mkdir(parents=True)
        Image.fromarray(np.uint8(255 * noise)).save(f"photos/{name}/1.png")
        soundfile.write(f"clips/{name}/1.wav", noise.ravel() - 0.5, 8000)


def run(name, keys):
    command, out, start = name.split()[0], Path(name.replace(" ", "-")), time.process_time()
    result = getattr(adv_policies, command)(**keys, out=out)
    seconds, weights = time.process_time() - start, {}
    for file in sorted(out.glob("*.safetensors")):
        content = b"".join(array.tobytes() for _, array in sorted(load_file(file).items()))
        weights[file.name] = hashlib.sha256(content).hexdigest()
    return {"result": result, "weights": weights, "seconds": seconds}


def differences(old, new, path):
    if isinstance(old, dict) and isinstance(new, dict):
        for key in (key for key in old if key not in VARYING):
            yield from differences(old[key], new.get(key, "gone"), f"{path}.{key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, f"{path}.{index}")
    elif old != new and not (
        isinstance(old, float) and isinstance(new, float) and math.isclose(old, new, abs_tol=1e-9)
    ):
        yield f"{path}: {old!r} is now {new!r}"


def main(folder, earlier=None):
    Path(folder).mkdir()
    victim = earlier and Path(earlier, "pole.zip").resolve()
    with contextlib.chdir(folder):
        write_inputs(victim)
        Path("all.json").write_text(json.dumps({name: run(name, keys) for name, keys in RUNS.items()}))
    if earlier is None:
        return False
    old, new = (json.loads(Path(each, "all.json").read_text()) for each in (earlier, folder))
    found = list(differences(old, new, ""))
    before, after = (sum(each["seconds"] for each in runs.values()) for runs in (old, new))
    print(
        *found, f"{len(found)} values differ in {len(new)} runs. CPU time: {before:.1f} s, now {after:.1f} s.", sep="\n"
    )
    return bool(found)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
