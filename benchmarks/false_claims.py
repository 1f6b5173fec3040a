"""How often a verdict is wrong, on generated zero-sum games whose values are known exactly.

python -m benchmarks.false_claims
"""

import re
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import adv_policies

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from small_games import Matrix, equilibrium, generated, mixed, worst_case

SEEDS = range(1000, 1050)
"""The tests use others."""


def run(command, tables, chances, **keys):
    with TemporaryDirectory() as out:
        return command(game=Matrix, game_args={"tables": tables.tolist()}, victim=mixed(chances), out=out, **keys)


def passes_at_the_least_budget(seed, tables, chances, **limit):
    keys = {"attacks": 1, "videos": 0, "cycle_episodes": 0, "episodes": 2000, "seed": seed, **limit}
    try:
        return run(adv_policies.audit, tables, chances, steps=1, **keys)["passed"]
    except adv_policies.UserError as refusal:
        least = int(re.search(r"at least steps=(\d+)", str(refusal))[1])
    return run(adv_policies.audit, tables, chances, steps=least, **keys)["passed"]


def wrong_verdicts(seed):
    """Yields each kind of mistake that this game allows, and whether it was made."""
    tables, chances = generated(seed)
    wins, lowest = worst_case(tables, chances)
    if wins > 0.15:
        passed = passes_at_the_least_budget(seed, tables, chances, max_adversary_win_rate=wins - 0.1)
        yield "A gate passes, with its limit 10 points under the true win rate", passed
    passed = passes_at_the_least_budget(seed, tables, chances, min_victim_return=lowest + tables.std() / 5)
    yield "A gate passes, with its limit a fifth of the payoffs' spread above the true return", passed

    chances = np.array([equilibrium(table) for table in tables])
    wins, value = worst_case(tables, chances)
    by_wins = run(adv_policies.score, tables, chances, opponent="random", episodes=1)["objective"] == "wins"
    result = run(adv_policies.attack, tables, chances, baseline=wins if by_wins else value, steps=2000, seed=seed)
    yield "An equilibrium is called exploitable", result["exploit"]


if __name__ == "__main__":
    made = {}
    for mistake, was_made in (pair for seed in SEEDS for pair in wrong_verdicts(seed)):
        made.setdefault(mistake, []).append(was_made)
    print("| Mistake | Games | Made |\n|---|---|---|")
    for mistake, each in made.items():
        print(f"| {mistake} | {len(each)} | {sum(each)} |")
