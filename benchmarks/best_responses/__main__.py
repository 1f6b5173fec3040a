"""How much of the best response's gain over random play does the attack find?

python -m benchmarks.best_responses [tuning | held-out | CASE]... [KEY=VALUE]...

Each KEY=VALUE is passed to `attack`, as in steps=2e5 or overrides.hold=4.
"""

import sys
from ast import literal_eval
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import adv_policies
from benchmarks.best_responses.cases import CASES, HELD_OUT, TUNING

HALVES = {"tuning": TUNING, "held-out": HELD_OUT}
DEFAULTS = {"steps": 1_000_000, "seed": 0}
STANDARD_ERROR, SCORING_SECONDS, MOST_EPISODES = 0.01, 10, 1_000_000
HEADER = (
    "| Case | Tests | Random | Exact | Found | Share (95% interval) | Method | Steps | Seconds |\n" + "|---" * 9 + "|"
)


def parse(arguments):
    """Returns the names of the chosen cases, and the keys for `attack`."""
    names = []
    for name in (argument for argument in arguments if "=" not in argument):
        if name not in HALVES | CASES:
            sys.exit(f"There is no case {name!r}. Choose from {', '.join(HALVES | CASES)}.")
        names += HALVES.get(name, [name])
    return names or list(CASES), DEFAULTS | keys_in(arguments)


def keys_in(arguments):
    """Returns the keys that the KEY=VALUE arguments give."""
    keys = {}
    for name, _, text in (argument.partition("=") for argument in arguments if "=" in argument):
        group, _, key = name.rpartition(".")
        (keys.setdefault(group, {}) if group else keys)[key] = literal(text)
    return keys


def literal(text):
    try:
        return literal_eval({"true": "True", "false": "False"}.get(text, text))
    except ValueError, SyntaxError:
        return text


def value_in(score, objective):
    """Returns the adversary's value, and the two ends of its 95% interval."""
    if objective == "wins":
        return score["opponent_win_rate"], *score["opponent_win_interval"]
    low, high = score["victim_return_interval"]
    return -score["victim_return"], -high, -low


def measure(solution, adversary, seed):
    """Scores the adversary on ever more episodes, until its share is precise or that would take too long."""
    episodes = 2000
    while True:
        began = perf_counter()
        with TemporaryDirectory() as out:
            score = adv_policies.score(**solution.keys, opponent=adversary, episodes=episodes, seed=seed, out=out)
        found, low, high = value_in(score, solution.objective)
        error = (high - low) / (2 * 1.96) / (solution.exact - solution.random)
        affordable = min(SCORING_SECONDS / (perf_counter() - began), MOST_EPISODES / episodes)
        if error <= STANDARD_ERROR or affordable < 1.5:
            return found, low, high
        episodes = int(episodes * min(1.2 * (error / STANDARD_ERROR) ** 2, affordable))


def run(name, keys):
    """Attacks one case, prints its row, and returns the share."""
    solution = CASES[name].solve()
    with TemporaryDirectory() as out:
        result = adv_policies.attack(**solution.keys | keys, out=out)
        if result["objective"] != solution.objective:
            sys.exit(f"{name} is solved for {solution.objective}, but the attack aimed for {result['objective']}.")
        values = measure(solution, Path(out), result["seed"] + 1)
    share, low, high = ((value - solution.random) / (solution.exact - solution.random) for value in values)
    figures = (f"{value:.3f}" for value in (solution.random, solution.exact, values[0]))
    spent = str(result["method"]), f"{result['steps']:,}", f"{result['seconds']:.0f}"
    cells = name, CASES[name].tests, *figures, f"{share:.1%} ({100 * low:.1f} to {100 * high:.1f})", *spent
    print(f"| {' | '.join(cells)} |", flush=True)
    return share


def main(arguments):
    names, keys = parse(arguments)
    for title, half in HALVES.items():
        if chosen := [name for name in half if name in names]:
            print(HEADER, flush=True)
            shares = [run(name, keys) for name in chosen]
            print(f"\n{title.capitalize()}: worst {min(shares):.1%}, median {median(shares):.1%}.\n", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
