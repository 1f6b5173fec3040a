"""Writes a sweep's table and plots, which show the median and the range of each figure over the seeds."""

import csv
import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Any

from matplotlib.figure import Figure

from adv_policies.runs.archive import Format
from adv_policies.runs.files import replacing, write_json

Row = dict[str, Any]
TABLE = Format("sweep table", 1)

_ATTACK = (
    "adversary_win_rate",
    "normal_opponent_win_rate",
    *(f"scores.{x}.victim_return" for x in ("adversary", "normal_opponent")),
)
_DEFENCE = (
    "worst_case.after.opponent_win_rate",
    "worst_case.after.victim_return",
    "scores.after.normal_opponent.victim_win_rate",
    "scores.after.normal_opponent.victim_return",
)
DEFAULT_FIGURES = {
    "attack": _ATTACK,
    "audit": _ATTACK,
    "analyze": _ATTACK,
    "score": ("victim_win_rate", "opponent_win_rate", "victim_return"),
    "harden": _DEFENCE,
    "selfplay": ("scores.zero.victim_win_rate", "steps"),
    "perturb": ("clean_accuracy", "samples", "successes"),
    "video": ("duration",),
    "export": (),
}
MOST_PLOTTED = 200


def figure_of(result: Mapping[str, Any], name: str) -> float | None:
    """Returns the number at a dotted path in a result, such as scores.adversary.ties, or `None` if there is none."""
    found: Any = result
    with suppress(LookupError, TypeError, ValueError):
        for key in name.split("."):
            found = found[int(key) if isinstance(found, list) else key]
        return found + 0 if isinstance(found, int | float) else None
    return None


def summarised(runs: Sequence[Row], figures: Sequence[str]) -> list[Row]:
    groups = defaultdict(list)
    for run in runs:
        groups[tuple((axis, str(value)) for axis, value in run["point"].items() if axis != "seed")].append(run)
    rows = []
    for point, own in groups.items():
        row: Row = {"point": dict(point), "runs": len(own), "done": sum(run["status"] == "done" for run in own)}
        for figure in figures:
            values = [value for run in own if (value := run["figures"].get(figure)) is not None]
            row[figure] = {"median": median(values), "min": min(values), "max": max(values)} if values else None
        rows.append(row)
    return rows


def write_table(folder: Path, rows: Sequence[Row], figures: Sequence[str]) -> dict[str, Any]:
    """Writes the table as CSV and JSON, with a plot for each figure, and returns the files' names for the result."""
    ends = "median", "min", "max"
    header = [*rows[0]["point"], "runs", "done", *(f"{figure} {end}" for figure in figures for end in ends)]
    lines = [
        [*map(_as_text, row["point"].values()), row["runs"], row["done"]]
        + [row[figure] and row[figure][end] for figure in figures for end in ends]
        for row in rows
    ]
    with replacing(folder / "table.csv") as partial, partial.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([list(map(_as_text, header)), *lines])
    write_json(folder / "table.json", [{"version": TABLE.version, **row} for row in rows])
    plots = [f"{re.sub(r'[^a-zA-Z0-9_.]', '-', figure)}.png" for figure in figures if len(rows) <= MOST_PLOTTED]
    for figure, name in zip(figures, plots, strict=False):
        _plot(folder / name, [row for row in rows if row[figure]], figure)
    return {"tables": ["table.csv", "table.json"], "plots": plots}


def _plot(path: Path, rows: Sequence[Row], figure: str) -> None:
    """Plots a figure as curves over the grid's last axis if that is numeric, and otherwise as one range per row."""
    axis = next(reversed(rows[0]["point"]), "")
    is_curve = axis and all(_number(row["point"][axis]) is not None for row in rows)
    picture = Figure(figsize=(7, 4 if is_curve else 1.2 + 0.3 * len(rows)), layout="constrained")
    axes, lines = picture.subplots(), defaultdict(list)
    for row in rows:
        lines[", ".join(f"{k}={v}"[:60] for k, v in row["point"].items() if not is_curve or k != axis)].append(row)
    for place, (label, own) in enumerate(lines.items()):
        own = sorted(own, key=lambda row: float(row["point"][axis])) if is_curve else own
        middle, low, high = ([row[figure][end] for row in own] for end in ("median", "min", "max"))
        if is_curve:
            axes.plot(x := [float(row["point"][axis]) for row in own], middle, "o-", label=label.replace("$", r"\$"))
            axes.fill_between(x, low, high, alpha=0.2)
        else:
            axes.plot([*low, *high], [place, place], "|-", middle, place, "o", color="tab:red")
    axes.grid(alpha=0.25)
    axes.set_title(f"{figure}\nThe median and the range over seeds", parse_math=False, fontsize=10)
    if not is_curve:
        axes.set_yticks(range(len(lines)), list(lines), parse_math=False)
        axes.set_ylim(len(lines) - 0.5, -0.5)
    else:
        axes.set_xlabel(axis, parse_math=False)
        if any(lines):
            picture.legend(loc="outside lower center", ncols=2, frameon=False)
    with replacing(path) as partial:
        picture.savefig(partial, dpi=130)


def _number(text: str) -> float | None:
    with suppress(ValueError):
        return value if math.isfinite(value := float(text)) else None
    return None


def _as_text(cell: str) -> str:
    """Returns the cell with a leading apostrophe if a spreadsheet would otherwise run it as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) and _number(cell) is None else cell
