"""What each command prints when it is done."""

import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

Result = dict[str, Any]
_COUNTS = ("Wins", "Losses", "Ties", "Diverged")


def _score(result: Result, out: Path) -> str:
    victim = f"{'Masked victim' if result['masked'] else 'Victim'} ({result['victim']}) wins"
    rows = [
        (victim, result["victim_wins"], _rate(result, "victim_win")),
        (f"Opponent ({result['opponent']}) wins", result["opponent_wins"], _rate(result, "opponent_win")),
        ("Ties", result["ties"], _rate(result, "tie")),
    ]
    if result["diverged"]:
        rows.append(("Diverged, nobody's win", result["diverged"], ""))
    table = _table([("", "Episodes", "Rate (95% interval)"), *rows])
    return f"{result['game']}, reference physics\n{table}\nResult: {out / 'result.json'}"


def _attack(result: Result, out: Path) -> str:
    names = dict([_normal(result), ("adversary", "Adversary")])
    rows: list[Sequence[object]] = [("", "Win rate (95% interval)", *_COUNTS)]
    for role, score in result["scores"].items():
        counts = (score[key] for key in ("opponent_wins", "victim_wins", "ties", "diverged"))
        rows.append((names.get(role, role), _rate(score, "opponent_win"), *counts))

    keys = {key: result[key] for key in ("game", "victim", "victim_seat", "normal_opponent")}
    keys |= (
        {"masked": "true", "panels": "normal,opponent"} if result["masked"] else {"panels": "normal,opponent,masked"}
    )
    keys["opponent"] = out / result["policy"]
    return "\n".join(
        [
            _spent("Trained", result),
            f"Against {'masked ' * result['masked']}{result['victim']} in {result['game']}, reference physics:",
            _table(rows),
            result["verdict"],
            f"Result: {out / 'result.json'}",
            _to_watch(keys),
        ]
    )


def _harden(result: Result, out: Path) -> str:
    rows: list[Sequence[object]] = [("Against", "", "Victim's win rate (95% interval)", *_COUNTS)]
    for role, name in (("old_adversary", "Old adversary"), ("new_adversary", "New adversary"), _normal(result)):
        for when, scores in result["scores"].items():
            rows.append((name if when == "before" else "", when, *_victims_record(scores[role])))
    keys = {key: result[key] for key in ("game", "victim_seat", "normal_opponent")}
    keys |= {"victim": out / result["policy"], "opponent": out / result["new_adversary"], "panels": "normal,opponent"}
    return "\n".join(
        [
            _spent("Fine-tuned", result),
            f"{result['victim']} in {result['game']}, before and after, reference physics:",
            _table(rows),
            result["verdict"],
            f"Hardened victim: {keys['victim']}",
            f"Result: {out / 'result.json'}",
            _to_watch(keys),
        ]
    )


def _selfplay(result: Result, out: Path) -> str:
    rows: list[Sequence[object]] = [("Policy", "Against", "Win rate (95% interval)", *_COUNTS)]
    for name, player in result["players"].items():
        rows += [(name, other, *_victims_record(score)) for other, score in player["against"].items()]
    keys = {"game": result["game"], "victim_seat": result["victim_seat"], "victim": out, "opponent": out}
    return "\n".join(
        [
            _spent("Trained", result),
            f"{result['game']}, reference physics:",
            _table(rows),
            f"Policies: {' '.join(str(out / name) for name in result['policies'])}",
            f"Result: {out / 'result.json'}",
            _to_watch(keys),
        ]
    )


def _video(result: Result, out: Path) -> str:
    return "\n".join(f"Video: {out / name}" for name in result["videos"])


def _zoo(result: Result, out: Path) -> str:
    rows = [("Game", "Seat", "Policies")]
    for game, seats in result.items():
        for seat in seats:
            policies = " ".join(name + "*" * (name in seat["on_disk"]) for name in seat["policies"])
            role = f"{seat['seat']} {seat['name']}" + " (usual victim)" * seat["usual_victim"]
            rows.append((game if seat["seat"] == 0 else "", role, policies))
    return f"{_table(rows)}\n* is on disk. The others are downloaded on first use. zero and random play any seat."


def _spent(verb: str, result: Result) -> str:
    diverged = result["diverged_in_training"]
    warning = f" {diverged:,} training episodes diverged." if diverged else ""
    return f"{verb} for {result['steps']:,} steps in {result['seconds']:.0f} s.{warning}"


def _normal(result: Result) -> tuple[str, str]:
    return "normal_opponent", f"Normal opponent ({result['normal_opponent']})"


def _victims_record(score: Result) -> list[object]:
    return [_rate(score, "victim_win"), *(score[key] for key in ("victim_wins", "opponent_wins", "ties", "diverged"))]


def _to_watch(keys: Result) -> str:
    words = ["adv-policies", "video", "with", *(f"{key}={value}" for key, value in keys.items())]
    return f"To watch it:\n  {shlex.join(words)}"


def _rate(score: Result, name: str) -> str:
    low, high = score[f"{name}_interval"]
    return f"{score[f'{name}_rate']:6.1%} ({100 * low:.1f} to {100 * high:.1f})"


def _table(rows: Sequence[Sequence[object]]) -> str:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return "\n".join("  " + "  ".join(map(str.ljust, map(str, row), widths)).rstrip() for row in rows)


SUMMARIES: dict[str, Callable[[Result, Path], str]] = {
    "attack": _attack,
    "harden": _harden,
    "selfplay": _selfplay,
    "score": _score,
    "video": _video,
    "zoo": _zoo,
}
