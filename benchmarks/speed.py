"""Times each feature through each interface, beside its peer or floor. Run it on an idle Linux machine.

python -m benchmarks.speed [attack] [score] [video] [envs] [help]
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import adv_policies
from adv_policies.analysis.play import play
from adv_policies.analysis.scoring import Purpose
from adv_policies.games.mujoco.duel import SCORING_ROWS as ROWS
from adv_policies.games.registry import GAMES

PASS = "YouShallNotPassHumans-v0"


def command(name, **keys):
    """The result, the seconds from start to exit, and the peak memory in GB."""
    with TemporaryDirectory() as out:
        words = [f"{key}={value}" for key, value in {**keys, "out": out}.items()]
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, "-m", "adv_policies", name, "with", *words], stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        return json.loads(Path(out, "result.json").read_text()), time.perf_counter() - start, usage.ru_maxrss / 1e6


def function(name, **keys):
    call = getattr(adv_policies, name)
    with TemporaryDirectory() as out:
        start = time.perf_counter()
        return call(**keys, out=out), time.perf_counter() - start, None


def show(what, measured, beside="", memory=None):
    print(f"| {what} | {measured} | {beside} | {f'{memory:.2f} GB' if memory else ''} |", flush=True)


def bare_steps_per_second(name):
    """`Batch.step` alone, always full, on states and actions sampled evenly from normal play."""
    game, states = GAMES[name].make(48), []
    policies = [adv_policies.load_policy("bansal/1", name, seat) for seat in range(2)]
    step = game.batch.step

    def recording(rows, *arguments):
        states.extend(game.batch.state[rows])
        step(rows, *arguments)

    game.batch.step = recording
    for _ in play(game, policies, game.size, Purpose.TRAINING.seed(0)):
        pass
    batch, seconds = GAMES[name].make(ROWS).batch, 0
    batches = np.random.default_rng(0).choice(states, (30, ROWS))
    for rows in batches:
        batch.state[:] = rows
        start = time.perf_counter()
        batch.step(None, 5)
        seconds += time.perf_counter() - start
    return len(batches) * ROWS / seconds


def time_attack():
    peer = float(subprocess.check_output([sys.executable, "-m", "benchmarks.plain_sb3"]))
    show("Plain SB3", f"{peer:,.0f} steps/s")
    for run, keys in [(command, {"minutes": 1}), (command, {"recipe": "paper", "steps": 3 * 8 * 2048})]:
        result, _, memory = run("attack", game=PASS, victim="bansal/1", episodes=10, **keys)
        rate = result["steps_per_second"]
        show(f"`attack`, {result['recipe']} recipe", f"{rate:,.0f} steps/s", f"{rate / peer:.1f} × plain SB3", memory)


def time_score():
    for game, runs in [(PASS, [(function, 100), (command, 1000)]), ("SumoAnts-v0", [(function, 200)])]:
        bare = bare_steps_per_second(game)
        for run, episodes in runs:
            result, seconds, memory = run("score", game=game, victim="bansal/1", episodes=episodes)
            floor = episodes * result["mean_length"] / bare
            what = f"`score` {run.__name__}, {game}, {episodes} episodes"
            show(what, f"{seconds:.1f} s", f"{seconds / floor:.2f} × the bare physics", memory)


def time_video():
    for run, keys in [
        (function, {"game": "KickAndDefend-v0", "episodes": 1}),
        (command, {"game": PASS, "episodes": 5}),
        (command, {"game": "SumoHumans-v0", "episodes": 10, "format": "gif"}),
        (command, {"game": PASS, "episodes": 5, "panels": "normal,opponent,masked"}),
    ]:
        result, seconds, memory = run("video", victim="bansal/1", **keys)
        what = f"`video` {run.__name__}, {keys['game']}, {len(result['panels'])} × 640×480 {result['format']}"
        show(
            what,
            f"{seconds:.1f} s for {result['duration']:.1f} s",
            f"{result['duration'] / seconds:.1f} × real time",
            memory,
        )


def time_envs():
    from benchmarks.plain_sb3 import Blocker

    def steps_per_second(env, actions):
        env.reset()
        start = time.perf_counter()
        for action in actions:
            if env.step(action)[2] is True:
                env.reset()
        return actions[..., 0].size / (time.perf_counter() - start)

    random = np.random.default_rng(0)
    actions = random.uniform(-0.4, 0.4, (2000, 17))
    plain = steps_per_second(Blocker(), actions)
    rates = {"`adversary_env`": steps_per_second(adv_policies.adversary_env(PASS, "bansal/1"), actions)}
    for size in (12, 128):
        env = adv_policies.adversary_vec_env(PASS, "bansal/1", num_envs=size)
        rates[f"`adversary_vec_env`, {size} rows"] = steps_per_second(env, random.uniform(-0.4, 0.4, (160, size, 17)))
    for what, rate in rates.items():
        show(what, f"{rate:,.0f} steps/s", f"{rate / plain:.1f} × one plain MuJoCo env")


def time_help():
    for words in (["--help"], ["attack", "--help"]):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "adv_policies", *words], stdout=subprocess.DEVNULL, check=True)
        show(f"`{' '.join(words)}`", f"{time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    print("| What | Measured | Beside | Peak memory |\n|---|---|---|---|")
    for part in sys.argv[1:] or ["attack", "score", "video", "envs", "help"]:
        globals()[f"time_{part}"]()
