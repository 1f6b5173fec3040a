"""Plots the learning curves of a search."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

from adv_policies.evaluation.roles import ADVERSARY, NORMAL, VICTIM
from adv_policies.reporting.report.plots import draw_curves
from adv_policies.runs.files import replacing
from adv_policies.threats.examination import Examination

CURVE_FILE = "curve.png"


def plot_curves(examination: Examination, title: str, milestones: Sequence[Mapping[str, Any]] = ()) -> str | None:
    """Draws each learner's curve, with the scores in the true game. Returns the file's name, if any was trained."""
    found, scores = examination.found, examination.board.scores
    if not (report := found.report())["attacks"]:
        return None
    score, normal, figure = scores[VICTIM, ADVERSARY], scores[VICTIM, NORMAL], Figure((7, 4.4), layout="constrained")
    axes, criterion = figure.subplots(), score.criterion
    draw_curves(axes, report, criterion, normal.figure)
    label = f"Adversary ({report['winner']}), scored: {criterion.shown(score.figure)}"
    axes.plot(found.winner.training.steps, score.figure, "*", color="black", ms=11, clip_on=False, label=label)
    axes.plot([], [], "o", color="grey", label="Trials. The lines are training, with its exploration")
    if milestones:
        reached = [x["steps"] for x in milestones], [x["score"][criterion.figure_key] for x in milestones]
        axes.plot(*reached, ".", color="black", clip_on=False, label="Its mean action, scored on the way")
    axes.set_title(title, parse_math=False)
    axes.grid(alpha=0.25)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    with replacing(examination.board.run.path / CURVE_FILE) as partial:
        figure.savefig(partial, dpi=130)
    return CURVE_FILE
