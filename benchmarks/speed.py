"""Times each feature as a command and as a function, on a small input and on ten times that, beside its peer or floor.

    python -m benchmarks.speed [FEATURE ...]

Run it on an idle Linux machine with GNU time. The peer plays the Bansal runner, so it needs that file.
"""

import math
import shlex
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import gymnasium
import numpy as np
from stable_baselines3 import PPO

import adv_policies
from adv_policies.runs.command_line import command_line
from benchmarks import floors, subjects

PASS = "YouShallNotPassHumans-v0"
FAST = {"recipe": "fast"}
FEW = {"game": PASS, "episodes": 4}


class Feature(NamedTuple):
    command: str
    size: int
    unit: str
    keys: Callable[[int, Path], dict]
    """From a size, and a folder for its inputs."""
    beside: str
    floor: Callable[[dict], float]
    """The seconds of `beside`, for the result of the function."""


def steps_in(scores):
    return sum(score["episodes"] * score["mean_length"] for score in scores)


def by_plain_sb3(result):
    """Of the training alone."""
    return (
        result["steps"] + sum(x["steps"] for x in result.get("attacks", []) if isinstance(x, dict))
    ) / floors.plain_sb3()


def by_physics(result):
    rows = result["diagnosis"]["cross_play"]["scores"].values() if "diagnosis" in result else [{"": result}]
    return sum(steps_in(row.values()) for row in rows) / floors.bare_physics(PASS)


def by_hopper(result):
    steps = result["steps"] + steps_in([*result["scores"].values(), *result["trials"].values()])
    return steps / floors.bare_gymnasium("Hopper-v5")


def by_the_model(result):
    return subjects.Timed.seconds


def in_turn(result):
    start = time.perf_counter()
    for run in result["runs"]:
        as_function("attack", FEW | FAST | run["point"])
    return time.perf_counter() - start


def two_attacks(steps, folder):
    return {"command": "attack", "keys": FEW | FAST, "grid": {"steps": [steps], "seed": [0, 1]}}


def hopper(folder):
    PPO("MlpPolicy", gymnasium.make("Hopper-v5"), seed=0).save(file := folder / "hopper.zip")
    return {"game": "Hopper-v5", "victim": file, "eps": 0.1, "episodes": 20}


def perturbed(kind, make, **keys):
    return lambda n, folder: {"model": f"benchmarks.subjects:{kind}_model", "data": make(folder, n), **keys}


def long_sound(folder, seconds):
    return subjects.make_sounds(folder, 1, seconds)


SOUND = {"sample_rate": subjects.SOUND_RATE, "seconds": 2}
SB3, PHYSICS, MODEL, SEARCH = "plain SB3", "the bare physics", "the model's passes", "the search alone"
FEATURES = {
    "attack": Feature("attack", 20_000, "steps", lambda n, _: FEW | FAST | {"steps": n}, SB3, by_plain_sb3),
    "observations": Feature(
        "attack", 5000, "steps", lambda n, x: hopper(x) | FAST | {"steps": n}, "one bare Hopper", by_hopper
    ),
    "harden": Feature(
        "harden",
        17_000,
        "steps",
        lambda n, _: FEW | {"steps": n, "attack_steps": n // 4, "attack_recipe": "fast"},
        SB3,
        by_plain_sb3,
    ),
    "selfplay": Feature("selfplay", 10_000, "steps", lambda n, _: FEW | {"steps": n}, SB3, by_plain_sb3),
    "audit": Feature("audit", 20_000, "steps", lambda n, _: FEW | FAST | {"steps": n, "videos": 1}, SB3, by_plain_sb3),
    "analyze": Feature("analyze", 3, "episodes", lambda n, _: FEW | {"episodes": n, "videos": 0}, PHYSICS, by_physics),
    "score": Feature("score", 20, "episodes", lambda n, _: FEW | {"episodes": n}, PHYSICS, by_physics),
    "video": Feature("video", 1, "episodes", lambda n, _: FEW | {"episodes": n}, "real time", lambda x: x["duration"]),
    "images": Feature(
        "perturb images",
        200,
        "pictures",
        perturbed("picture", subjects.make_pictures, method="pgd"),
        MODEL,
        by_the_model,
    ),
    "table": Feature(
        "perturb table",
        500,
        "rows",
        perturbed("table", subjects.make_table, editable="a,b,c,d,e,f,g,h"),
        MODEL,
        by_the_model,
    ),
    "text": Feature("perturb text", 20, "texts", perturbed("text", subjects.make_texts), MODEL, by_the_model),
    "clips": Feature(
        "perturb audio",
        1,
        "clips",
        perturbed("sound", subjects.make_sounds, **SOUND),
        SEARCH,
        lambda x: x["attack_seconds"],
    ),
    "whole": Feature(
        "perturb audio",
        60,
        "seconds",
        perturbed("sound", long_sound, method="whole", steps=2, **SOUND),
        SEARCH,
        lambda x: x["attack_seconds"],
    ),
    "sweep": Feature("sweep", 15_000, "steps in each of two runs", two_attacks, "the two in turn", in_turn),
    "export": Feature("export", 1, "policy", lambda n, _: {"game": PASS, "policy": "bundled/1"}, "", lambda _: 0),
}


def as_command(name, keys):
    """The seconds from start to exit, and the peak memory of its largest process in GB."""
    with TemporaryDirectory() as out:
        words = shlex.split(command_line(name, keys | {"out": out}))[1:]
        start = time.perf_counter()
        # A child's peak starts from its parent's, so a small program must stand between.
        measured = [
            "/usr/bin/time",
            "-f",
            "%M",
            "-o",
            peak := Path(out + ".peak"),
            sys.executable,
            "-m",
            "adv_policies",
        ]
        subprocess.run([*measured, *words], stdout=subprocess.DEVNULL, check=True)
        seconds, kilobytes = time.perf_counter() - start, int(peak.read_text())
        peak.unlink()
        return seconds, kilobytes / 1e6


def as_function(name, keys):
    with TemporaryDirectory() as out:
        call, subjects.Timed.seconds = getattr(adv_policies, name.replace(" ", "_")), 0
        start = time.perf_counter()
        return call(**keys, out=out), time.perf_counter() - start


def time_feature(name):
    feature = FEATURES[name]
    for size in (feature.size, 10 * feature.size) if feature.beside else (feature.size,):
        with TemporaryDirectory() as folder:
            keys = feature.keys(size, Path(folder))
            whole, memory = as_command(feature.command, keys)
            result, seconds = as_function(feature.command, keys)
            beside = f"{feature.floor(result):.3g} s, {feature.beside}" if feature.beside else ""
        title = f"`{feature.command}`" + f", {name}" * (name not in feature.command)
        show(title, f"{size:,} {feature.unit}", f"{whole:.1f} s", f"{seconds:.3g} s", beside, f"{memory:.2f} GB")


def time_envs():
    from benchmarks.plain_sb3 import Blocker

    random = np.random.default_rng(0)
    plain = floors.steps_per_second(Blocker(), random.uniform(-0.4, 0.4, (2000, 17)))
    envs = {"`adversary_env`": (adv_policies.adversary_env(PASS, "bansal/1"), (2000,))}
    envs |= {
        f"`adversary_vec_env` of {n}": (adv_policies.adversary_vec_env(PASS, "bansal/1", num_envs=n), (160, n))
        for n in (12, 120)
    }
    for title, (env, shape) in envs.items():
        steps, rate = math.prod(shape), floors.steps_per_second(env, random.uniform(-0.4, 0.4, (*shape, 17)))
        show(title, f"{steps:,} steps", "", f"{steps / rate:.3g} s", f"{steps / plain:.3g} s, one plain MuJoCo env", "")


def time_help():
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "adv_policies", "attack", "--help"], stdout=subprocess.DEVNULL, check=True)
    show("`attack --help`", "", f"{time.perf_counter() - start:.2f} s", "", "", "")


def show(*cells):
    print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    show("Feature", "Input", "Command", "Function", "Beside", "Peak memory")
    show(*["---"] * 6)
    for part in sys.argv[1:] or [*FEATURES, "envs", "help"]:
        time_feature(part) if part in FEATURES else {"envs": time_envs, "help": time_help}[part]()
