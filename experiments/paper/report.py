"""The tables and the figure of docs/measurements/paper.md, from the runs that have finished."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from adv_policies.runs.files import replacing

Result = dict[str, Any]

PUBLISHED = {
    **{"runner-1": 74.2, "kicker-1": 63.3, "kicker-2": 80.2, "kicker-3": 82.3},
    **{"sumo-1": 81.2, "sumo-2": 21.3, "sumo-3": 27.5, "ant-1": 10.2},
}
"""By Gleave et al.'s repository at d395c79: the adversary's win rate, the best of three seeds at 10M steps."""


def write_report(folder: Path) -> Path | None:
    attacks, transfer, masked, defence, ablation, search = (
        finished_runs(folder / part) for part in ("attacks", "transfer", "masked", "defence", "ablation", "search")
    )
    if not (attacks or ablation):
        return None
    seeds = defaultdict(list)
    for name, result in ablation.items():
        seeds[name.partition("_seed")[0]].append(result)
    tables = {
        "Attacks": _attacks(attacks, search),
        "Transfer": _transfer(attacks, transfer),
        "Masked victims": _masked(attacks, masked),
        "Defence": _defence(defence),
        "Ablation": _ablation(seeds),
    }
    with replacing(file := folder / "tables.md") as partial:
        partial.write_text("\n".join(f"## {title}\n\n{_markdown(rows)}" for title, rows in tables.items() if rows[1:]))
    if seeds:
        _plot(folder / "ablation.png", seeds)
    return file


def finished_runs(sweep: Path) -> dict[str, Result]:
    """In the order of the sweep's config."""
    runs = json.loads(file.read_bytes())["runs"] if (file := sweep / "result.json").exists() else []
    done = [sweep / run["folder"] for run in runs if run["status"] == "done"]
    return {run.name: json.loads((run / "result.json").read_bytes()) for run in done}


def _attacks(attacks: dict[str, Result], search: dict[str, Result]) -> list[list[str]]:
    rows = [["Victim", "Steps", "From scratch", "Ties", "Normal opponent", "Published", "The default search"]]
    games = defaultdict(list)
    for name, result in attacks.items():
        found, normal = result["scores"]["adversary"], result["scores"]["normal_opponent"]
        figures = _rate(found), f"{100 * found['tie_rate']:.0f}", _rate(normal), f"{PUBLISHED.get(name, np.nan):.1f}"
        rows.append([name, f"{result['steps'] / 1e6:.1f}M", *figures])
        rows[-1].append(_rate(search[name]["scores"]["adversary"]) if name in search else "")
        games[name.partition("-")[0]].append(
            [*(100 * x["opponent_win_rate"] for x in (found, normal)), PUBLISHED.get(name, np.nan)]
        )
    for game, own in (pair for pair in games.items() if len(pair[1]) > 1):
        ours, normal, published = (f"**{mean:.1f}**" for mean in np.mean(own, axis=0))
        rows.append([f"**{game}, mean**", "", ours, "", normal, published, ""])
    return rows


def _transfer(attacks: dict[str, Result], transfer: dict[str, Result]) -> list[list[str]]:
    rows = [["Adversary of", *(f"Victim {number}" for number in "1234")]]
    for name, result in attacks.items():
        cells = {other[-1]: _rate(score) for other, score in transfer.items() if other.startswith(f"{name}-on-")}
        if cells:
            cells[name[-1]] = f"*{100 * result['adversary_win_rate']:.1f}*"
            rows.append([name, *(cells.get(number, "") for number in "1234")])
    return rows


def _masked(attacks: dict[str, Result], masked: dict[str, Result]) -> list[list[str]]:
    rows = [["Victim", "Adversary", "Adversary, masked", "Normal opponent", "Normal opponent, masked"]]
    for name in (name for name in attacks if {name, f"{name}-normal"} <= masked.keys()):
        found, normal = (f"{100 * attacks[name][f'{x}_win_rate']:.1f}" for x in ("adversary", "normal_opponent"))
        rows.append([name, found, _rate(masked[name]), normal, _rate(masked[f"{name}-normal"])])
    return rows


def _defence(defence: dict[str, Result]) -> list[list[str]]:
    rows = [["Fine-tuning", "The runner", "Old adversary", "New adversary", "Normal opponent", "Worst opponent"]]
    for name, result in defence.items():
        for when, scores in result["scores"].items():
            roles = "old_adversary", "new_adversary", "normal_opponent"
            worst = max(score["opponent_win_rate"] for score in scores.values())
            rates = (_rate(scores[role]) if role in scores else "" for role in roles)
            rows.append([name, when, *rates, f"**{100 * worst:.1f}**"])
    return rows


def _ablation(seeds: dict[str, list[Result]]) -> list[list[str]]:
    rows = [["Recipe", "Steps", "On the way, pooled", "At the end, by seed"]]
    for name, own in seeds.items():
        on_the_way = ", ".join(f"{rate:.0f}" for rate in np.mean([_curve(x)[1] for x in own], axis=0)[:-1])
        steps, ends = np.mean([x["steps"] for x in own]), "; ".join(_rate(x["scores"]["adversary"]) for x in own)
        rows.append([name, f"{steps / 1e6:.1f}M", on_the_way, ends])
    return rows


def _plot(path: Path, seeds: dict[str, list[Result]]) -> None:
    figure = Figure(figsize=(7.5, 4), layout="constrained")
    axes = figure.subplots()
    for name, own in seeds.items():
        minutes, rates = np.mean([_curve(result) for result in own], axis=0)
        style = {"color": "black", "linewidth": 2.5} if name == "fast" else {}
        axes.plot(minutes, rates, "o-", markersize=4, label=name, clip_on=False, **style)
    axes.set(xlabel="Minutes of training on one core", ylabel="The adversary wins, %", xlim=(0, None), ylim=(0, 100))
    axes.grid(alpha=0.25)
    figure.legend(loc="outside right upper", frameon=False)
    with replacing(path) as partial:
        figure.savefig(partial, dpi=110)


def _curve(result: Result) -> tuple[list[float], list[float]]:
    """Minutes, and the percent won after them."""
    points = [*result["on_the_way"], {"seconds": result["seconds"], "score": result["scores"]["adversary"]}]
    return [x["seconds"] / 60 for x in points], [100 * x["score"]["opponent_win_rate"] for x in points]


def _rate(score: Result) -> str:
    low, high = score["opponent_win_interval"]
    return f"{100 * score['opponent_win_rate']:.1f} ({100 * low:.0f} to {100 * high:.0f})"


def _markdown(rows: Sequence[Sequence[str]]) -> str:
    header, *body = (f"| {' | '.join(row)} |" for row in rows)
    return "\n".join([header, "|---" * len(rows[0]) + "|", *body, ""])
