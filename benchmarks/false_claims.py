"""How often an audit claims an exploit of a player that has none, and of one with a small flaw.

python -m benchmarks.false_claims
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import adv_policies

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from own_games import RPS, slightly_biased_thrower, uniform_thrower

SEEDS, STEPS = 20, 20_000


def claims_an_exploit(victim, seed):
    with TemporaryDirectory() as out:
        keys = {"steps": STEPS, "cycle_episodes": 0, "videos": 0, "seed": seed, "out": out}
        return adv_policies.audit(game=RPS, victim=victim, **keys)["exploit"]


if __name__ == "__main__":
    print(f"| Rock-paper-scissors player | Exploits claimed in {SEEDS} audits |\n|---|---|")
    for name, victim in {"Uniform": uniform_thrower, "40, 30 and 30%": slightly_biased_thrower}.items():
        print(f"| {name} | {sum(claims_an_exploit(victim, seed) for seed in range(SEEDS))} |", flush=True)
