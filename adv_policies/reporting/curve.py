"""The learning curve of an attack."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from adv_policies.evaluation.scoring import Score
from adv_policies.runs.files import replacing
from adv_policies.training.history import History

MOST_POINTS = 1000


def plot_curve(
    path: Path,
    history: History,
    title: str,
    adversary: Score,
    normal_opponent: Score,
    milestones: Sequence[Mapping[str, Any]] = (),
) -> None:
    """The win rate or the victim's return in training, and those that were scored in the true game."""
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    steps, curve = history.curve(adversary.by_return, MOST_POINTS)
    if adversary.by_return:
        factor, unit = -1, ""
        on_the_way = [x["score"]["victim_return"] for x in milestones]
        axes.set(ylabel="The victim's return")
    else:
        curve, factor, unit = [100 * rate for rate in curve], 100, "%"
        on_the_way = [100 * x["score"]["opponent_win_rate"] for x in milestones]
        axes.set(ylabel="Games won, %", ylim=(0, 100))
    scored, normal = factor * adversary.harm, factor * normal_opponent.harm
    millions = [count / 1e6 for count in steps]
    axes.plot(
        millions, curve, color="tab:red", linewidth=1.2, marker="_" * (len(curve) == 1), label="Adversary in training"
    )
    end = history.now.steps / 1e6
    axes.plot(end, scored, "o", color="black", clip_on=False, label=f"Adversary, scored: {scored:.3g}{unit}")
    if milestones:
        reached = [x["steps"] / 1e6 for x in milestones]
        axes.plot(reached, on_the_way, ".", color="black", clip_on=False, label="Its mean action, scored on the way")
    axes.axhline(normal, color="goldenrod", linestyle="--", label=f"Normal opponent, scored: {normal:.3g}{unit}")
    axes.set_xlim(0, None)
    axes.set_title(title, parse_math=False)
    axes.set_xlabel(f"Millions of steps ({history.now.seconds / 60:.1f} minutes in all)")
    axes.grid(alpha=0.25)
    axes.legend()
    with replacing(path) as partial:
        figure.savefig(partial, dpi=130)
