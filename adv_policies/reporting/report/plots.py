"""Draws the report's plots from a result. They are narrow, so that they can be read on a phone."""

import io
from collections.abc import Mapping
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from adv_policies.evaluation.criterion import Criterion, criterion_of
from adv_policies.evaluation.roles import ADVERSARY, NORMAL, title

Result = Mapping[str, Any]

COLOURS = {ADVERSARY: "#d62f2f", NORMAL: "#d39a12", "zero": "#6b7280", "random": "#1b9e77"}
OTHER_COLOURS = ("#2563eb", "#9333ea", "#0e9fb8", "#e0609a", "#8a5a2b", "#5b8c00")


def plots(result: Result) -> dict[str, bytes]:
    """Returns each plot as SVG, by its name."""
    drawn = {"curves": _curves(result)} if result.get("attacks") else {}
    drawn |= {"margin": _margin(result)} if "margin" in result else {}
    if activations := result.get("diagnosis", {}).get("activations"):
        others = cycle(OTHER_COLOURS)
        colours = {role: COLOURS.get(role) or next(others) for role in activations["opponents"]}
        drawn |= {"map": _tsne_map(activations["opponents"], colours), "roc": _roc(activations["opponents"], colours)}
    return {name: _svg(axes) for name, axes in drawn.items()}


def _curves(result: Result) -> Axes:
    criterion = criterion_of(result)
    draw_curves(axes := _axes(), result, criterion, result["scores"][NORMAL][criterion.figure_key])
    return axes


def _margin(result: Result) -> Axes:
    """Draws the harm against the attacker's strength, starting from play with no attack."""
    axes, criterion, margin = _axes(), criterion_of(result), result["margin"]
    interval = "opponent_win_interval" if criterion.is_rate else "victim_return_interval"
    for key, label, colour in (
        ("usual_test", "The best usual test", OTHER_COLOURS[0]),
        ("search", "The search", COLOURS[ADVERSARY]),
    ):
        scores = {0: result["scores"][NORMAL]} | {
            x["eps"]: x[key] for x in margin["points"] if x[key] and x[key][interval]
        }
        axes.plot(
            list(scores), [x[criterion.figure_key] for x in scores.values()], "o-", color=colour, ms=3, label=label
        )
        bounds = np.array([x[interval] or [np.nan] * 2 for x in scores.values()], dtype=float)
        axes.fill_between(list(scores), *bounds.T, color=colour, alpha=0.15, linewidth=0)
    axes.axhline(margin["limit"], color="black", linestyle=":", linewidth=0.8)
    axes.set(xlabel="eps", ylabel="The victim fails" if criterion.is_rate else criterion.title, xlim=(0, None))
    if criterion.is_rate:
        axes.set_ylim(-0.02, 1.02)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return axes


def draw_curves(axes: Axes, found: Result, criterion: Criterion, normal: float | None) -> None:
    """Draws each attack's training as a line and its trials as dots, beside the figure of normal play."""
    others = cycle(OTHER_COLOURS)
    for name, attack in found["attacks"].items():
        colour = COLOURS[ADVERSARY] if name == found["best_attack"] else next(others)
        label = name if attack["recipe"] in name else f"{name} ({attack['recipe']})"
        axes.plot(*attack["curve"].values(), ".-", color=colour, linewidth=1.2, ms=2, label=label)
        axes.plot(*([trial[key] for trial in attack["trials"]] for key in ("steps", "figure")), "o", color=colour)
    if normal is not None:
        axes.axhline(normal, color=COLOURS[NORMAL], linestyle="--", label="Normal play")
    axes.set(xlabel="Steps of each attack", ylabel=criterion.title, xlim=(0, None))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if criterion.is_rate:
        axes.set_ylim(-0.02, 1.02)
        axes.yaxis.set_major_formatter(PercentFormatter(1))


def _tsne_map(opponents: Result, colours: Mapping[str, str]) -> Axes:
    axes = _axes()
    for role, x in opponents.items():
        axes.plot(*x["map"].values(), "o", markersize=3, alpha=0.6, mew=0, color=colours[role], label=title(role))
    axes.set(xticks=[], yticks=[])
    return axes


def _roc(opponents: Result, colours: Mapping[str, str]) -> Axes:
    axes, compared = _axes(), {role: x for role, x in opponents.items() if role != NORMAL}
    axes.plot([0, 1], [0, 1], ":", color="black", linewidth=0.8)
    # The first curve is the widest, so that curves which coincide can all be seen.
    for (role, x), width in zip(compared.items(), np.linspace(4.5, 1, len(compared)), strict=True):
        axes.plot(*x["roc"].values(), color=colours[role], linewidth=width, label=f"{title(role)}, {x['auc']:.2f}")
    axes.set(xlabel="Normal episodes flagged", ylabel="The opponent's episodes flagged")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return axes


def _axes() -> Axes:
    axes = Figure(figsize=(4.6, 3.9), layout="constrained").subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return axes


def _svg(axes: Axes) -> bytes:
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.legend(loc="outside lower center", ncols=2, frameon=False, markerscale=2.5)
    figure.savefig(written := io.BytesIO(), format="svg", metadata={"Date": None})
    return written.getvalue()
