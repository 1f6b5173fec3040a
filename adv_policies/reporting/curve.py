"""Plots the learning curve of each attack that trained to the end."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from adv_policies.evaluation.roles import ADVERSARY, NORMAL, VICTIM
from adv_policies.reporting.report.plots import label_curve_axes
from adv_policies.runs.files import replacing
from adv_policies.threats.examination import Examination


def plot_curves(examination: Examination, title: str, milestones: Sequence[Mapping[str, Any]] = ()) -> Path | None:
    """Draws each curve in its candidate's folder, with the scores in the true game. Returns the winner's file."""
    scores, files = examination.board.scores, {}
    for name, entry in examination.found.entries.items():
        if entry.candidate.can_be_dropped or not (entry.spent.steps and entry.score):
            continue
        score, normal = scores[VICTIM, ADVERSARY] if name == examination.best else entry.score, scores[VICTIM, NORMAL]
        criterion, figure = score.criterion, Figure(figsize=(7, 4), layout="constrained")
        axes, (steps, figures) = figure.subplots(), entry.standings[-1].curve.values()
        marker = "_" if len(steps) == 1 else ""
        axes.plot(steps, figures, color="tab:red", lw=1.2, marker=marker, label="Adversary in training")
        label = f"Adversary, scored: {criterion.shown(score.figure)}"
        axes.plot(entry.spent.steps, score.figure, "o", color="black", clip_on=False, label=label)
        if milestones:
            reached = [x["steps"] for x in milestones], [x["score"][criterion.figure_key] for x in milestones]
            axes.plot(*reached, ".", color="black", clip_on=False, label="Its mean action, scored on the way")
        axes.axhline(normal.figure, color="goldenrod", ls="--", label=f"Normal play: {criterion.shown(normal.figure)}")
        label_curve_axes(axes, criterion, f"Steps ({entry.spent.seconds:,.0f} seconds in all)")
        axes.set_title(f"{title}, {name}", parse_math=False)
        axes.grid(alpha=0.25)
        figure.legend(loc="outside lower center", ncols=2, frameon=False)
        files[name] = entry.file.with_name("curve.png")
        with replacing(files[name]) as partial:
            figure.savefig(partial, dpi=130)
    return files.get(examination.best)
