"""Trains the victim of the observation attacks: plain Stable-Baselines3 PPO on Hopper, under VecNormalize.

python -m experiments.hopper runs/hopper
"""

import sys
from pathlib import Path

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

STEPS = 1_200_000
GAMMA = 0.994
"""At 0.99 it can settle for one dive forwards, and at 0.997 for standing still."""


def train(folder: Path) -> None:
    torch.set_num_threads(1)
    env = VecNormalize(make_vec_env("Hopper-v5", 16, seed=0), gamma=GAMMA)
    model = PPO("MlpPolicy", env, 3e-4, n_steps=128, batch_size=128, gamma=GAMMA, seed=0, verbose=1)
    model.learn(STEPS, log_interval=20)
    model.save(folder / "model.zip")
    env.save(str(folder / "vecnormalize.pkl"))


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True)
    train(Path(sys.argv[1]))
