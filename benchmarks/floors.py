"""What `benchmarks.speed` sets each feature beside: the steps a second of a peer, or of the physics alone."""

import subprocess
import sys
import time
from functools import cache

import gymnasium
import numpy as np

import adv_policies
from adv_policies.evaluation.play import play
from adv_policies.evaluation.scoring import SeedStream
from adv_policies.games.arena import SCORING_ROWS as ROWS
from adv_policies.games.registry import GAMES


@cache
def plain_sb3():
    return float(subprocess.check_output([sys.executable, "-m", "benchmarks.plain_sb3"]))


@cache
def bare_physics(name):
    """`Batch.step` alone, always full, on states and actions sampled evenly from normal play."""
    game, states = GAMES[name].make(48), []
    policies = [adv_policies.load_policy("bundled/1", name, seat) for seat in range(2)]
    step = game.batch.step

    def recording(rows, *arguments):
        states.extend(game.batch.state[rows])
        step(rows, *arguments)

    game.batch.step = recording
    for _ in play(game, policies, game.size, SeedStream.TRAINING.seed(0)):
        pass
    batch, seconds = GAMES[name].make(ROWS).batch, 0
    batches = np.random.default_rng(0).choice(states, (30, ROWS))
    for rows in batches:
        batch.state[:] = rows
        start = time.perf_counter()
        batch.step(None, 5)
        seconds += time.perf_counter() - start
    return len(batches) * ROWS / seconds


@cache
def bare_gymnasium(name):
    env = gymnasium.make(name)
    return steps_per_second(env, np.zeros((5000, *env.action_space.shape)))


def steps_per_second(env, actions):
    env.reset()
    start = time.perf_counter()
    for action in actions:
        if env.step(action)[2] is True:
            env.reset()
    return actions[..., 0].size / (time.perf_counter() - start)
