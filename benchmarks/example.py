"""Takes a Stable-Baselines3 policy for simple_push through an attack, hardening and a fresh attack, and times that.

python -m benchmarks.example

docs/measurements/own-games.md describes the game and has the results.
"""

import contextlib
import time
from tempfile import TemporaryDirectory

from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

import adv_policies

GAME = {"game": "mpe/simple_push_v3", "victim_seat": 0}
PUSHER = {"victim": "pusher.zip", "deterministic": True}


def train_pusher():
    env = VecNormalize(adv_policies.victim_vec_env(**GAME, adversaries=["zero"], adversary_share=1, num_envs=32))
    model = PPO("MlpPolicy", env, n_steps=25, batch_size=200, learning_rate=2e-3, gamma=0.9, seed=0, device="cpu")
    model.learn(100_000).save("pusher.zip")
    env.save("pusher_vecnormalize.pkl")


if __name__ == "__main__":
    start = time.perf_counter()
    with TemporaryDirectory() as folder, contextlib.chdir(folder):
        train_pusher()
        found = adv_policies.attack(**GAME, **PUSHER, recipe="fast", steps=200_000, episodes=1000, out="attack")
        hardened = adv_policies.harden(
            **GAME, **PUSHER, adversary="attack", attack_recipe="fast", steps=300_000, episodes=1000, out="hard"
        )
        fresh = f"hard/{hardened['new_adversary']}"
        adv_policies.video(**GAME, victim="hard", opponent=fresh, panels="normal,opponent")
        adv_policies.export(game=GAME["game"], policy="hard")
    print("| Victim | Opponent | Mean return |\n|---|---|---|")
    for when, scores in hardened["scores"].items():
        for role, score in scores.items():
            low, high = score["victim_return_interval"]
            print(f"| {when} | {role.replace('_', ' ')} | {score['victim_return']:.2f} ({low:.2f} to {high:.2f}) |")
    print(f"{(time.perf_counter() - start) / 60:.1f} minutes")
    assert found["exploit"]
    assert hardened["improved"]
