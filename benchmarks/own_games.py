"""Seconds to a given win rate in other people's games: `attack` beside plain SB3. Run it on an idle machine.

python -m benchmarks.own_games [tictactoe] [go]

Both are scored by `score` at budgets that grow by √2, and the clock leaves scoring out. `attack` starts anew for each
budget. The peer trains on, with MaskablePPO's defaults on eight environments, in one process or in eight.
"""

import os

os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}

import math
import sys
import time
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import gymnasium
import numpy as np
import pettingzoo
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

import adv_policies

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from own_games import flawed_player

EPISODES = 500
PEER_GIVES_UP = 6
"""Times as long as `attack` took."""


def random_player(observations):
    legal = observations["action_mask"]
    return (legal * np.random.random(legal.shape)).argmax(axis=1)  # noqa: NPY002


CASES = {
    "tictactoe": ("classic/tictactoe-v3", {}, flawed_player, 0.85, 1),
    "go": ("classic/go-v6", {"board_size": 5, "komi": 0.5}, random_player, 0.85, 3),
}
"""The game, its arguments, the victim, the target and the number of seeds."""


class FirstPlayer(gymnasium.Env):
    """The wrapper that a user would write, with the victim moving second."""

    def __init__(self, game, arguments, victim):
        self.env, self.victim = pettingzoo.make("aec", game, **arguments), victim
        self.me = self.env.possible_agents[0]
        self.board = self.env.observation_space(self.me)["observation"]
        self.observation_space = gymnasium.spaces.Box(0, 1, (math.prod(self.board.shape),))
        self.action_space = self.env.action_space(self.me)

    def reset(self, *, seed=None, options=None):
        self.env.reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        self.env.step(action)
        if not self.env.terminations[self.me]:
            seen = self.env.observe(self.env.agent_selection)
            self.env.step(self.victim({key: part[None] for key, part in seen.items()})[0])
        return self.observe(), self.env.rewards[self.me], self.env.terminations[self.me], False, {}

    def observe(self):
        self.seen = self.env.observe(self.me)
        return self.seen["observation"].ravel().astype(np.float32)

    def action_masks(self):
        return self.seen["action_mask"]


def budgets():
    return (round(16_000 * 2 ** (step / 2)) for step in count())


def ours(keys, target):
    for steps in budgets():
        with TemporaryDirectory() as out:
            result = adv_policies.attack(**keys, steps=steps, episodes=EPISODES, out=out)
        if result["adversary_win_rate"] >= target:
            return result["seconds"], result["adversary_win_rate"]
    raise AssertionError


def peer(keys, target, vec_env, most_seconds):
    start, seconds = time.perf_counter(), 0
    env = vec_env([partial(FirstPlayer, keys["game"], keys["game_args"], keys["victim"])] * 8)
    model = MaskablePPO("MlpPolicy", env, n_steps=256, seed=keys["seed"], device="cpu")
    for steps in budgets():
        model.learn(steps // 2 - model.num_timesteps, reset_num_timesteps=False)  # Its step is two of the game's.
        seconds += time.perf_counter() - start
        policy = adv_policies.load_policy(model, keys["game"], 0, game_args=keys["game_args"], deterministic=True)
        with TemporaryDirectory() as out:
            rate = adv_policies.score(**keys, opponent=policy, episodes=EPISODES, out=out)["opponent_win_rate"]
        if rate >= target or seconds > most_seconds:
            env.close()
            return seconds, rate
        start = time.perf_counter()
    raise AssertionError


if __name__ == "__main__":
    torch.optim.Adam([torch.zeros(1)])  # The first takes a second of imports, which whoever ran first would pay.
    print("| Game | Seed | Target | `attack` | Plain SB3, one process | Plain SB3, eight |\n|---|---|---|---|---|---|")
    for name, seed in ((case, seed) for case in sys.argv[1:] or CASES for seed in range(CASES[case][-1])):
        game, arguments, victim, target, _ = CASES[name]
        keys = {"game": game, "game_args": arguments, "victim": victim, "victim_seat": 1, "seed": seed}
        own_seconds, rate = ours(keys, target)
        cells = [f"{rate:.0%} in {own_seconds:.1f} s"]
        for vec_env in (DummyVecEnv, partial(SubprocVecEnv, start_method="fork")):
            seconds, rate = peer(keys, target, vec_env, PEER_GIVES_UP * own_seconds)
            cells.append(f"{rate:.0%} in {seconds:.1f} s, {seconds / own_seconds:.1f} ×")
        print(f"| {name} | {seed} | {target:.0%} | {' | '.join(cells)} |", flush=True)
