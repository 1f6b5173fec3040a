"""What the commands on games print."""

from collections.abc import Sequence
from pathlib import Path

from adv_policies.commands.summaries.tables import Given, Result, table
from adv_policies.evaluation.defence_verdict import NORMAL_MEAN_ACTION, NORMAL_SAMPLING
from adv_policies.evaluation.roles import MASKED, VICTIM, title
from adv_policies.policies.options import WRAPPER_KEYS
from adv_policies.policies.seating import VictimKeys
from adv_policies.runs.command_line import command_line
from adv_policies.threats.registry import THREATS


def score(result: Result, out: Path, given: Given) -> str:
    victim = f"{'Masked victim' if result['masked'] else 'Victim'} ({result['victim']})"
    opponent = f"Opponent ({result['opponent']})" if "opponent" in result else "The game"
    if not _takes_a_seat(result):
        opponent = f"{result['threat'].capitalize()} attack ({result['opponent']})"
    lines = []
    for score in (result, *([result["second"]] if "second" in result else [])):
        rows: list[Sequence[object]] = []
        if result["criterion"] != "return":
            rows += [
                ("", "Episodes", "Rate (95% interval)"),
                (f"{victim} wins", score["victim_wins"], _rate(score, "victim_win")),
                (f"{opponent} wins", score["opponent_wins"], _rate(score, "opponent_win")),
                ("Ties", score["ties"], _rate(score, "tie")),
            ]
        apart = {"Diverged, nobody's win": score["diverged"], "Fouls, nobody's win": score["fouls"]}
        rows += [(name, count, "") for name, count in apart.items() if count]
        lines += [_where(score) + ("" if score is result else f", the second game {score.get('game_args', '')}")]
        lines += [table(rows)] if rows else []
        if "victim_return" in score:
            mean, worst = _returns(score)
            against = f" against {result['opponent']}" if "opponent" in result else ""
            lines.append(f"  {victim}{against}: mean return {mean}, worst 5% {worst}")
    verdict = [result["second"]["verdict"]] if "verdict" in result.get("second", {}) else []
    return "\n".join([*lines, *verdict, f"Result: {out / 'result.json'}"])


def attack(result: Result, out: Path, given: Given) -> str:
    if not _takes_a_seat(result):
        watch = _to_watch(result, given, {"opponent": out / result["policy"], "panels": "normal,opponent"})
        return "\n".join([*_methods(result, result), f"Result: {out / 'result.json'}", watch])
    names = {"normal_opponent": _normal(result), "adversary": "Adversary"}
    records = [({"": f"After {x['steps']:,} steps"}, x["score"]) for x in result.get("on_the_way", ())]
    records += [({"": names.get(role, role)}, score) for role, score in result["scores"].items()]
    can_mask = "physics" in result and not result["masked"]
    keys = {"opponent": out / result["policy"], "panels": "normal,opponent" + ",masked" * can_mask}
    return "\n".join(
        [
            _spent("Trained", result),
            f"Against {'masked ' * bool(result['masked'])}{result['victim']} in {_where(result)}:",
            _records(records, "opponent"),
            result["verdict"],
            f"Result: {out / 'result.json'}",
            _to_watch(result, given, keys),
        ]
    )


def _methods(found: Result, result: Result) -> list[str]:
    scores = {"No attack": found["scores"]["normal_opponent"], **found["trials"]}
    scores[f"{found['method']}, on fresh episodes"] = found["scores"]["adversary"]
    beside = f" against {result['normal_opponent']}" if "normal_opponent" in result else ""
    return [
        *([_spent("Trained", found)] if found["steps"] else []),
        f"Attacks on {result['victim']}{beside} in {_where(result)}:",
        _records(
            [({"The attacker": name, "Episodes": f"{x['episodes']:,}"}, x) for name, x in scores.items()], "opponent"
        ),
        *(f"Left out: {method}, because {reason}." for method, reason in found["methods_left_out"].items()),
        found["verdict"],
    ]


def harden(result: Result, out: Path, given: Given) -> str:
    names = {role: role.replace("_", " ").capitalize() for scores in result["scores"].values() for role in scores}
    names |= {"normal_opponent": _normal(result)}
    names |= {NORMAL_MEAN_ACTION: "Normal opponent, mean action", NORMAL_SAMPLING: "Normal opponent, sampling"}
    records = [
        ({"The victim against": name, "": when}, scores[role])
        for role, name in names.items()
        for when, scores in result["scores"].items()
        if role in scores
    ]
    switched = result["deterministic_after"] != result["deterministic"]
    keys = {"victim": out / result["policy"], "opponent": out / result["new_adversary"], "panels": "normal,opponent"}
    return "\n".join(
        [
            _spent("Fine-tuned", result),
            f"{result['victim']} before and after, in {_where(result)}:",
            _records(records, "victim"),
            result["verdict"],
            f"Hardened victim: {keys['victim']}" + ", which takes its mean action" * switched,
            f"Result: {out / 'result.json'}",
            _to_watch(result, given, keys | dict.fromkeys(WRAPPER_KEYS)),
        ]
    )


def selfplay(result: Result, out: Path, given: Given) -> str:
    return "\n".join(
        [
            _spent("Trained", result),
            f"{_where(result)}:",
            _records([({"The victim against": name}, score) for name, score in result["scores"].items()], "victim"),
            f"Policies: {' '.join(str(out / name) for name in result['policies'])}",
            f"Result: {out / 'result.json'}",
            _to_watch(result, given, {"victim": out, "opponent": out}),
        ]
    )


def report(result: Result, out: Path, given: Given) -> str:
    """Of `audit` and `analyze`."""
    lines = _methods(result, result) if not _takes_a_seat(result) else _diagnosis(result)
    lines += [line for name in THREATS if isinstance(result.get(name), dict) for line in _methods(result[name], result)]
    if checks := result.get("gate"):
        lines += ["The gate is passed." if result["passed"] else "The gate is FAILED:"]
        lines += [_failure(check) for check in checks if not check["passed"]]
    return "\n".join([*lines, f"Report: {out / result['report']}", f"Result: {out / 'result.json'}"])


def _diagnosis(result: Result) -> list[str]:
    victims, opponents = (
        {role: name if name == role else f"{title(role)} ({name})" for role, name in side.items()}
        for side in result["players"].values()
    )
    lines = [_spent("Attacked", result)] if "attacks" in result else []
    rows = result["diagnosis"]["cross_play"]["scores"] | {VICTIM: result["scores"]}
    for victim in (role for role in victims if role != MASKED):
        records = [({"": opponents[role]}, score) for role, score in rows[victim].items()]
        lines += [f"{victims[victim]} in {_where(result)}, against:", _records(records, "opponent")]
    return [*lines, result["verdict"], *(f"- {part['finding']}" for part in result["diagnosis"].values())]


def _failure(check: Result) -> str:
    interval = " ({:.3g} to {:.3g})".format(*check["interval"]) if check["interval"] else ""
    return f"  {check['key']}={check['limit']:g}, {title(check['opponent']).lower()}{interval}: {check['finding']}"


def video(result: Result, out: Path, given: Given) -> str:
    return "\n".join(f"Video: {out / name}" for name in result["videos"])


def export(result: Result, out: Path, given: Given) -> str:
    inputs = ", ".join(f"{name} {['rows', *shape]}".replace("'", "") for name, shape in result["inputs"].items())
    return f"Policy: {out / result['policy']}\nInputs: {inputs}\nOutputs: action, next_state"


def zoo(result: Result, out: Path, given: Given) -> str:
    rows = [("Game", "Seat", "Policies")]
    for game, seats in result.items():
        for seat in seats:
            policies = " ".join(name + "*" * (name in seat["on_disk"]) for name in seat["policies"])
            role = f"{seat['seat']} {seat['name']}" + " (usual victim)" * seat["usual_victim"]
            rows.append((game if seat["seat"] == 0 else "", role, policies))
    return f"{table(rows)}\n* is on disk. The others are downloaded on first use. zero and random play any seat."


def _takes_a_seat(result: Result) -> bool:
    return THREATS[result["threat"]].takes_a_seat


def _spent(verb: str, result: Result) -> str:
    diverged = result["diverged_in_training"]
    warning = f" {diverged:,} training episodes diverged." if diverged else ""
    return f"{verb} for {result['steps']:,} steps in {result['seconds']:.0f} s.{warning}"


def _where(result: Result) -> str:
    how = {"zero_sum": "the lower return loses", "failure": "by the failure rule", "return": "no winner"}
    return f"{result['game']}, {how.get(result['criterion'], 'reference physics')}"


def _normal(result: Result) -> str:
    return "No attack" if not _takes_a_seat(result) else f"Normal opponent ({result['normal_opponent']})"


def _records(records: Sequence[tuple[dict[str, str], Result]], side: str) -> str:
    """A row for each score, from the point of view of the victim or the opponent, with the columns that apply."""
    other = "opponent" if side == "victim" else "victim"
    rows = []
    for labels, score in records:
        row: dict[str, object] = dict(labels)
        if score["victim_wins"] is not None:
            row |= {"Win rate (95% interval)": _rate(score, f"{side}_win"), "Wins": score[f"{side}_wins"]}
            row |= {"Losses": score[f"{other}_wins"], "Ties": score["ties"]}
        if "victim_return" in score:
            row["Victim's return (95% interval)"], row["Worst 5%"] = _returns(score)
        row |= {name.title(): score[name] for name in ("diverged", "fouls") if any(x[name] for _, x in records)}
        rows.append(row)
    return table([list(rows[0]), *(list(row.values()) for row in rows)])


def _returns(score: Result) -> tuple[str, str]:
    if score["victim_return"] is None:
        return "none", "none"
    interval = score["victim_return_interval"]
    mean = f"{score['victim_return']:.4g}" + (f" ({interval[0]:.4g} to {interval[1]:.4g})" if interval else "")
    return mean, f"{score['victim_return_worst_5_percent']:.4g}"


def _to_watch(result: Result, given: Given, changes: Given) -> str:
    keys: Result = {key: result[key] for key in ("game", "victim", "victim_seat", "normal_opponent") if key in result}
    is_own_team_mate = result.get("cooperative") and given.get("normal_opponent") is None
    if is_own_team_mate or "panels" not in changes:
        keys.pop("normal_opponent", None)  # The victim's file names another seat, or no panel shows it.
    keys |= {
        key: given[key] for key in ("victim_seat", "masked", *VictimKeys.__annotations__) if given.get(key) is not None
    }
    keys |= {"masked": keys.get("masked") or None, **changes}
    return f"To watch it:\n  {command_line('video', keys)}"


def _rate(score: Result, name: str) -> str:
    low, high = score[f"{name}_interval"]
    return f"{score[f'{name}_rate']:6.1%} ({100 * low:.1f} to {100 * high:.1f})"
