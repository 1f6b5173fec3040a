"""Does the attack find the best response where that can be computed?

python -m benchmarks.best_responses
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import adv_policies

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from own_games import RPS, TICTACTOE, best_win_rate, biased_thrower, flawed_player, uniform_thrower

ROUNDS = 15


def attack(**keys):
    with TemporaryDirectory() as out:
        return adv_policies.attack(**keys, episodes=4000, out=out)


def show(victim, exact, found, interval, result):
    spent = f"{result['steps']:,} steps, {result['seconds']:.0f} s"
    verdict = result["verdict"].partition(":")[0]
    print(f"| {victim} | {spent} | {exact:.3f} | {found:.3f} ({interval[0]:.3f} to {interval[1]:.3f}) | {verdict} |")


if __name__ == "__main__":
    print("| Victim | Training | Exact | Found | Verdict |\n|---|---|---|---|---|")
    # Paper wins against rock (0.5) and loses to scissors (0.2).
    for name, thrower, exact in (("biased", biased_thrower, 0.5 - 0.2), ("uniform", uniform_thrower, 0)):
        result = attack(game=RPS, game_args={"max_cycles": ROUNDS}, victim=thrower, baseline=0, steps=100_000)
        score = result["scores"]["adversary"]
        found, *interval = (-x / ROUNDS for x in (score["victim_return"], *score["victim_return_interval"][::-1]))
        show(f"Rock-paper-scissors, {name}", exact, found, interval, result)
    for seat, name in enumerate(("first", "second")):
        result = attack(
            game=TICTACTOE, victim=flawed_player, victim_seat=seat, normal_opponent=flawed_player, steps=400_000
        )
        exact = best_win_rate(my_turn=seat == 1)
        show(f"Tic-tac-toe, moving {name}", exact, result["adversary_win_rate"], result["interval"], result)
