"""The learning curve of an attack."""

from pathlib import Path

from matplotlib.figure import Figure

from adv_policies.runs.files import replacing
from adv_policies.training.history import History

TYPICAL_AFTER_EPISODES = 200


def plot_curve(path: Path, history: History, title: str, scored: float, normal_opponent: float) -> None:
    """The win rate in training, and the two that were scored on the reference physics."""
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    millions = [point.steps / 1e6 for point in history.points]
    rates = [100 * history.win_rate(index) for index in range(len(millions))]
    # The first episodes to end are the short ones, which are not typical.
    first = sum(point.episodes < TYPICAL_AFTER_EPISODES for point in history.points)
    axes.plot(millions[first:], rates[first:], color="tab:red", linewidth=1.2, label="Adversary in training")
    axes.plot(millions[-1], 100 * scored, "o", color="black", clip_on=False, label=f"Adversary, scored: {scored:.0%}")
    normal_label = f"Normal opponent, scored: {normal_opponent:.0%}"
    axes.axhline(100 * normal_opponent, color="goldenrod", linestyle="--", label=normal_label)
    axes.set(ylabel="Games won, %", ylim=(0, 100), xlim=(0, None))
    axes.set_title(title, parse_math=False)
    axes.set_xlabel(f"Millions of steps ({history.now.seconds / 60:.1f} minutes in all)")
    axes.grid(alpha=0.25)
    axes.legend()
    with replacing(path) as partial:
        figure.savefig(partial, dpi=130)
