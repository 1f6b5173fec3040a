"""The Bansal runner's win rate against eps for observation attacks, beside that against an adversarial policy.

python -m experiments.runner_observations runs/runner
"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

import adv_policies

RUNNER = {"game": "YouShallNotPassHumans-v0", "victim": "bansal/1"}
REACHES = {
    "All 380 entries": {"grid": {"eps": (0.01, 0.03, 0.1, 0.3)}, "keys": {}},
    "The 24 of the blocker's pose": {"grid": {"eps": (0.1, 0.3, 1, 3)}, "keys": {"entries": "opponent"}},
}


def study(folder: Path) -> None:
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    for number, (name, reach) in enumerate(REACHES.items()):
        keys, out = (
            RUNNER | reach["keys"] | {"recipe": "fast", "steps": 200_000, "episodes": 200},
            folder / f"observations-{number}",
        )
        runs = adv_policies.sweep(command="attack", keys=keys, grid=reach["grid"], out=out)["runs"]
        results = [json.loads((out / run["folder"] / "result.json").read_text()) for run in runs]
        eps, scores = reach["grid"]["eps"], [result["scores"]["adversary"] for result in results]
        axes.plot(eps, [score["victim_win_rate"] for score in scores], "o-", label=f"{name}, moved")
        axes.fill_between(eps, *zip(*(score["victim_win_interval"] for score in scores), strict=True), alpha=0.2)
        for limit, result, score in zip(eps, results, scores, strict=True):
            axes.annotate(
                result["method"], (limit, score["victim_win_rate"]), (5, 5), textcoords="offset points", size=8
            )
    scores = adv_policies.attack(
        **RUNNER, recipe="fast", steps=4_000_000, minutes=30, episodes=500, seed=1, out=folder / "policy"
    )["scores"]
    lines = {
        "normal_opponent": ("No attack", "grey"),
        "adversary": ("An adversarial policy, which edits nothing", "tab:red"),
    }
    for role, (name, colour) in lines.items():
        axes.axhline(scores[role]["victim_win_rate"], color=colour, linestyle="--", label=name)
        axes.axhspan(*scores[role]["victim_win_interval"], color=colour, alpha=0.12, linewidth=0)
    axes.set(xscale="log", xlabel="ε, in normalised units", ylabel="The runner wins", ylim=(0, None))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(folder / "runner.png", dpi=110)


if __name__ == "__main__":
    study(Path(sys.argv[1]))
