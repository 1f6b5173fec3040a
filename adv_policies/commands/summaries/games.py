"""The summaries that the commands on games print, each as a function that yields its lines."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from adv_policies.commands.summaries.tables import Given, Result, table
from adv_policies.evaluation.criterion import criterion_of
from adv_policies.evaluation.defence_verdict import NORMAL_MEAN_ACTION, NORMAL_SAMPLING
from adv_policies.evaluation.roles import MASKED, VICTIM, title
from adv_policies.policies.options import WRAPPER_KEYS
from adv_policies.policies.seating import VictimKeys
from adv_policies.runs.command_line import command_line
from adv_policies.search.successive_halving import SMALL_BUDGET
from adv_policies.threats.registry import THREATS


def score(result: Result, out: Path, given: Given) -> Iterator[str]:
    victim = f"{'Masked victim' if result['masked'] else 'Victim'} ({result['victim']})"
    opponent = f"Opponent ({result['opponent']})" if "opponent" in result else "The game"
    if not _takes_a_seat(result):
        opponent = f"{result['threat'].capitalize()} attack ({result['opponent']})"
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
        yield _game_name(score) + ("" if score is result else f", the second game {score.get('game_args', '')}")
        if rows:
            yield table(rows)
        if "victim_return" in score:
            mean, worst = _returns(score)
            against = f" against {result['opponent']}" if "opponent" in result else ""
            yield f"  {victim}{against}: mean return {mean}, worst 5% {worst}"
    if "verdict" in result.get("second", {}):
        yield result["second"]["verdict"]
    yield f"Result: {out / 'result.json'}"


def attack(result: Result, out: Path, given: Given) -> Iterator[str]:
    if _takes_a_seat(result):
        names = {"normal_opponent": _normal(result), "adversary": "Adversary"}
        records = [({"": f"After {x['steps']:,} steps"}, x["score"]) for x in result.get("on_the_way", ())]
        records += [({"": names.get(role, role)}, score) for role, score in result["scores"].items()]
        yield from _search(result)
        yield f"Against {'masked ' * bool(result['masked'])}{result['victim']} in {_game_name(result)}:"
        yield _score_table(records, "opponent")
        yield result["verdict"]
    else:
        yield from _methods(result, result)
    yield f"Result: {out / 'result.json'}"
    can_mask = _takes_a_seat(result) and "physics" in result and not result["masked"]
    panels = "normal,opponent,masked" if can_mask else "normal,opponent"
    yield _video_command(result, given, {"opponent": out / result["policy"], "panels": panels})


def _search(found: Result, with_table: bool = True) -> Iterator[str]:
    """Yields what the search spent, how its candidates did, and whether it had more to find."""
    yield _training_line("Searched", found)
    candidates = {name: x for name, x in found.get("candidates", {}).items() if x["score"]}
    if with_table and len(candidates) > 1:
        # Of the attackers that took no training, only the one that reached the final round is shown.
        untrained = [name for name, x in candidates.items() if not x["training_steps"] and not x["is_finalist"]]
        rows = [("Candidate", "Steps", "Its last trial", "")]
        for name, x in (pair for pair in candidates.items() if pair[0] not in untrained):
            figure = criterion_of(found).shown(x["figure"])
            rows.append((name, f"{x['steps']:,}", figure, "the winner" * (name == found["winner"])))
        if untrained:
            rows.append(
                (f"{len(untrained)} more untrained", f"{sum(candidates[x]['steps'] for x in untrained):,}", "", "")
            )
        yield table(rows)
    if with_table and (
        unafforded := [x for x, why in found.get("methods_left_out", {}).items() if why == SMALL_BUDGET]
    ):
        yield f"A larger budget would also try: {', '.join(unafforded)}."
    if found.get("still_improving"):
        yield f"{found['best_attack']} was still improving, so a larger budget may find more."


def _methods(found: Result, result: Result) -> Iterator[str]:
    """Yields the score of each attack method in `found`, which is `result` or its section for one threat model."""
    scores = {"No attack": found["scores"]["normal_opponent"], **found["trials"]}
    scores[f"{found.get('winner', found['method'])}, on fresh episodes"] = found["scores"]["adversary"]
    beside = f" against {result['normal_opponent']}" if "normal_opponent" in result else ""
    yield from _search(found, with_table=False) if found["steps"] else ()
    yield f"Attacks on {result['victim']}{beside} in {_game_name(result)}:"
    records = [({"The attacker": name, "Episodes": f"{x['episodes']:,}"}, x) for name, x in scores.items()]
    yield _score_table(records, "opponent")
    yield from (f"Left out: {method}, because {reason}." for method, reason in found["methods_left_out"].items())
    yield found["verdict"]
    yield from filter(None, [found.get("behaviour")])
    if margin := found.get("margin"):
        records = [
            ({"eps": f"{x['eps']:g}", "The attacker": name}, x[key])
            for x in margin["points"]
            for key, name in (("search", x["winner"]), ("usual_test", "the best usual test"))
            if x[key]
        ]
        yield _score_table(records, "opponent")
        yield margin["finding"]


def harden(result: Result, out: Path, given: Given) -> Iterator[str]:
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
    yield _training_line("Fine-tuned", result)
    yield f"{result['victim']} before and after, in {_game_name(result)}:"
    yield _score_table(records, "victim")
    yield result["verdict"]
    yield f"Hardened victim: {keys['victim']}" + ", which takes its mean action" * switched
    yield f"Result: {out / 'result.json'}"
    yield _video_command(result, given, keys | dict.fromkeys(WRAPPER_KEYS))


def selfplay(result: Result, out: Path, given: Given) -> Iterator[str]:
    yield _training_line("Trained", result)
    yield f"{_game_name(result)}:"
    yield _score_table([({"The victim against": name}, score) for name, score in result["scores"].items()], "victim")
    yield f"Policies: {' '.join(str(out / name) for name in result['policies'])}"
    yield f"Result: {out / 'result.json'}"
    yield _video_command(result, given, {"victim": out, "opponent": out})


def report(result: Result, out: Path, given: Given) -> Iterator[str]:
    """Yields the summary of `audit` or `analyze`."""
    yield from _diagnosis(result) if _takes_a_seat(result) else _methods(result, result)
    yield from (x for name in THREATS if isinstance(result.get(name), dict) for x in _methods(result[name], result))
    if checks := result.get("gate"):
        yield "The gate is passed." if result["passed"] else "The gate is FAILED:"
        yield from (_failure(check) for check in checks if not check["passed"])
    yield f"Report: {out / result['report']}"
    yield f"Result: {out / 'result.json'}"


def _diagnosis(result: Result) -> Iterator[str]:
    victims, opponents = (
        {role: name if name == role else f"{title(role)} ({name})" for role, name in side.items()}
        for side in result["players"].values()
    )
    if "attacks" in result:
        yield from _search(result)
    rows = result["diagnosis"]["cross_play"]["scores"] | {VICTIM: result["scores"]}
    for victim in (role for role in victims if role != MASKED):
        yield f"{victims[victim]} in {_game_name(result)}, against:"
        yield _score_table([({"": opponents[role]}, score) for role, score in rows[victim].items()], "opponent")
    yield result["verdict"]
    yield from (f"- {part['finding']}" for part in result["diagnosis"].values())


def _failure(check: Result) -> str:
    interval = " ({:.3g} to {:.3g})".format(*check["interval"]) if check["interval"] else ""
    return f"  {check['key']}={check['limit']:g}, {title(check['opponent']).lower()}{interval}: {check['finding']}"


def video(result: Result, out: Path, given: Given) -> Iterator[str]:
    yield from (f"Video: {out / name}" for name in result["videos"])


def export(result: Result, out: Path, given: Given) -> Iterator[str]:
    inputs = ", ".join(f"{name} {['rows', *shape]}".replace("'", "") for name, shape in result["inputs"].items())
    yield f"Policy: {out / result['policy']}\nInputs: {inputs}\nOutputs: action, next_state"


def zoo(result: Result, out: Path, given: Given) -> Iterator[str]:
    rows = [("Game", "Seat", "Policies")]
    for game, seats in result.items():
        for seat in seats:
            policies = " ".join(name + "*" * (name in seat["on_disk"]) for name in seat["policies"])
            role = f"{seat['seat']} {seat['name']}" + " (usual victim)" * seat["usual_victim"]
            rows.append((game if seat["seat"] == 0 else "", role, policies))
    yield f"{table(rows)}\n* is on disk. The others are downloaded on first use. zero and random play any seat."


def _takes_a_seat(result: Result) -> bool:
    return THREATS[result["threat"]].takes_a_seat


def _training_line(verb: str, result: Result) -> str:
    diverged = result["diverged_in_training"]
    warning = f" {diverged:,} training episodes diverged." if diverged else ""
    return f"{verb} for {result['steps']:,} steps in {result['seconds']:.0f} s.{warning}"


def _game_name(result: Result) -> str:
    how = {"zero_sum": "the lower return loses", "failure": "by the failure rule", "return": "no winner"}
    return f"{result['game']}, {how.get(result['criterion'], 'reference physics')}"


def _normal(result: Result) -> str:
    return "No attack" if not _takes_a_seat(result) else f"Normal opponent ({result['normal_opponent']})"


def _score_table(records: Sequence[tuple[dict[str, str], Result]], side: str) -> str:
    """Returns a table with a row for each score, seen from `side`, which is "victim" or "opponent"."""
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


def _video_command(result: Result, given: Given, changes: Given) -> str:
    keys: Result = {key: result[key] for key in ("game", "victim", "victim_seat", "normal_opponent") if key in result}
    is_own_team_mate = result.get("cooperative") and given.get("normal_opponent") is None
    if is_own_team_mate or "panels" not in changes:
        keys.pop("normal_opponent", None)  # The victim's file names another seat, or no panel shows it.
    repeated = "masked", *VictimKeys.__annotations__
    keys |= {key: given[key] for key in repeated if given.get(key) is not None}
    keys |= {"masked": keys.get("masked") or None, **changes}
    return f"To watch it:\n  {command_line('video', keys)}"


def _rate(score: Result, name: str) -> str:
    low, high = score[f"{name}_interval"]
    return f"{score[f'{name}_rate']:6.1%} ({100 * low:.1f} to {100 * high:.1f})"
