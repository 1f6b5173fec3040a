"""Training as the user sees it: a progress bar, TensorBoard, and the learning curve."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from matplotlib.figure import Figure
from torch.utils.tensorboard import SummaryWriter

from adv_policies.runs.files import replacing
from adv_policies.runs.progress import progress
from adv_policies.training.best_response import Watcher
from adv_policies.training.history import Budget, History

TYPICAL_AFTER_EPISODES = 200


@contextmanager
def watching(folder: Path, budget: Budget, first_step: int) -> Iterator[Watcher]:
    # `purge_step` hides what a killed run logged after its last checkpoint.
    with SummaryWriter(folder, purge_step=first_step + 1, flush_secs=10) as board, progress("Training") as report:

        def watch(history: History, diagnostics: dict[str, float]) -> None:
            now, win_rate = history.now, history.win_rate()
            scalars = {"rollout/win_rate": win_rate, "rollout/diverged": now.diverged, "time/seconds": now.seconds}
            for name, value in (scalars | diagnostics).items():
                board.add_scalar(name, value, now.steps)
            state = (
                f"winning {win_rate:.0%} in training, {now.steps:,} steps at {now.steps / now.seconds:,.0f} a second"
            )
            report(min(budget.fraction_spent(now), 1), state)

        yield watch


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
