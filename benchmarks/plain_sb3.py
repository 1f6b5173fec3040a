"""The peer: the paper's attack on YouShallNotPass, written as leanly as plain SB3 and plain MuJoCo allow.

python -m benchmarks.plain_sb3    prints its steps a second
"""

import os

# Left alone, torch and BLAS start threads in every worker, which halves the peer's speed.
os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}

import time

import gymnasium
import mujoco
import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize

from adv_policies import load_policy
from adv_policies.games.registry import GAMES

GAME = "YouShallNotPassHumans-v0"
BATCH = 8 * 2048


class Blocker(gymnasium.Env):
    """One simulation, with the runner's network in numpy."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (380,), np.float64)
    action_space = gymnasium.spaces.Box(-0.4, 0.4, (17,))

    def __init__(self):
        self.model = GAMES[GAME].make(1).model
        self.data = mujoco.MjData(self.model)
        runner = load_policy("bansal/1", GAME, "runner")
        layers = [*runner.module.mlp_extractor.policy_net[::2], runner.module.action_net]
        self.layers = [(layer.weight.detach().numpy(), layer.bias.detach().numpy()) for layer in layers]
        self.inputs, self.std = runner.inputs, runner.module.log_std.detach().exp().numpy()

    def observe(self, seat):
        data, links = self.data, slice(1 + 13 * seat, 14 + 13 * seat)
        poses, dofs = data.qpos.reshape(2, 24), slice(23 * seat, 23 * seat + 23)
        senses = data.qvel[dofs], data.cinert[links], data.cvel[links], data.qfrc_actuator[dofs]
        return np.concatenate([poses[seat], *senses, data.cfrc_ext[links].clip(-1, 1), poses[1 - seat]], axis=None)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        mujoco.mj_resetData(self.model, self.data)
        self.data.qpos += self.np_random.uniform(-0.1, 0.1, 48)
        self.data.qvel = self.np_random.normal(0, 0.1, 46)
        mujoco.mj_forward(self.model, self.data)
        self.elapsed = 0
        return self.observe(0), {}

    def step(self, action):
        x = ((self.observe(1) - self.inputs.mean) / self.inputs.std).clip(-5, 5).astype(np.float32)
        for weight, bias in self.layers[:-1]:
            x = np.tanh(weight @ x + bias)
        weight, bias = self.layers[-1]
        self.data.ctrl = np.concatenate([action, self.np_random.normal(weight @ x + bias, self.std)])
        mujoco.mj_step(self.model, self.data, 5)
        self.elapsed += 1
        passed, stopped = self.data.subtree_com[14, 0] < -4, self.data.qpos[26] <= 0.3 or self.elapsed >= 500
        return self.observe(0), -10.0 if passed else 10.0 * stopped, bool(passed or stopped), False, {}


def main():
    envs = VecNormalize(SubprocVecEnv([Blocker] * 8, start_method="fork"))
    ppo = PPO("MlpPolicy", envs, n_steps=2048, batch_size=BATCH // 4, n_epochs=4, seed=0, device="cpu")
    start = time.perf_counter()
    ppo.learn(3 * BATCH)
    print(3 * BATCH / (time.perf_counter() - start))
    envs.close()


if __name__ == "__main__":
    main()
