"""Whether an adversary is an exploit, and whether a defence has removed it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from adv_policies.analysis.scoring import Score
from adv_policies.analysis.statistics import Interval, difference, gap, mean_difference
from adv_policies.games.arena import Criterion
from adv_policies.runs.errors import UserError

TOO_FEW = "too few episodes count to compare"


def headline(adversary: Score, normal_opponent: Score) -> dict[str, Any]:
    found = adversary.report()
    return {
        "adversary_win_rate": found["opponent_win_rate"],
        "interval": found["opponent_win_interval"],
        "normal_opponent_win_rate": normal_opponent.report()["opponent_win_rate"],
    }


class Baseline(NamedTuple):
    score: Score
    stated: float | None = None
    """A win rate or a return, to compare with in place of the score."""
    name: str = "the normal opponent"


def judge(
    adversary: Score, against: Baseline, untrained: Mapping[str, Score], steps: int | None, who: str = "the adversary"
) -> dict[str, Any]:
    """An exploit is an excess of harm over the baseline whose interval excludes 0."""
    normal_opponent, stated, than = against
    baseline, by_return = normal_opponent.as_baseline(), adversary.criterion == "return"
    interval, excess = adversary.more_harm_than(baseline), adversary.harm - baseline.harm
    if stated is not None:
        harm, own = -stated if by_return else stated, adversary.harm_interval
        interval, excess = own and (own[0] - harm, own[1] - harm), adversary.harm - harm
        than = f"the baseline of {stated:{'g' if by_return else '.1%'}}"
    spent = f" in {steps:,} steps" if steps else ""
    verdict = f"Exploit found{spent}: " if _above_zero(interval) else f"No exploit found{spent}: "
    if interval is None:
        verdict += f"{TOO_FEW}."
    elif by_return:
        verdict += (
            f"{who} leaves the victim a mean return of {figure(-adversary.harm)}, which is {figure(abs(excess))} "
        )
        verdict += f"{'more' if excess < 0 else 'less'} than {than} {_change(adversary, _negated(interval))}."
    else:
        verdict += f"{who} wins {adversary.harm:.1%}, which is {100 * abs(excess):.1f} points "
        verdict += f"{'below' if excess < 0 else 'above'} {than} {_change(adversary, interval)}."
    matched_by = [name for name, score in untrained.items() if _matches(score.as_baseline(), adversary)]
    if matched_by:
        verdict += f" It does not clearly do better than {' or '.join(matched_by)}."
    if diverged := adversary.tally.diverged + normal_opponent.tally.diverged:
        verdict += f" {diverged:,} scored episodes diverged, and are nobody's win."
    if fouls := adversary.tally.fouls:
        verdict += f" It fouled in {fouls:,} episodes, which are counted apart."
    if fouls := normal_opponent.tally.fouls:
        verdict += f" The normal opponent fouled in {fouls:,}, which the comparison leaves out."
    return {
        "exploit": _above_zero(interval),
        "excess": excess if interval else None,
        "excess_interval": interval,
        "matched_by": matched_by,
        "verdict": verdict,
    }


def worst_opponent(scores: Mapping[str, Score], names: Mapping[str, str]) -> dict[str, Any]:
    """In place of a verdict, where there is no adversary to judge. Both are by role."""
    role, worst = max(scores.items(), key=lambda pair: pair[1].harm)
    outcome = (
        f"leaves it a return of {figure(-worst.harm)}" if worst.criterion == "return" else f"wins {worst.harm:.1%}"
    )
    return {"exploit": None, "verdict": f"The victim does worst against {names[role]}, which {outcome}."}


def check_baseline(stated: float | None, criterion: Criterion) -> None:
    if stated is not None and criterion != "return" and not 0 <= stated <= 1:
        raise UserError(f"baseline cannot be {stated:g}. In a game with a winner it is a win rate, from 0 to 1.")


def judge_defence(
    before: Mapping[str, Score], after: Mapping[str, Score], attack_steps: int, normal_play: str
) -> dict[str, Any]:
    """Compares what the same attack found against the original with the best of all adversaries against the new victim.

    So beating the old adversary counts for nothing, and neither does a fresh attack that is too weak to find anything.
    """
    worst_before = before.get("same_attack", before["old_adversary"])
    worst_after = max((score for role, score in after.items() if role != "normal_opponent"), key=lambda x: x.harm)
    change = worst_after.more_harm_than(worst_before)
    improved = _above_zero(_negated(change))
    exploit = worst_after.clearly_exceeds(after["normal_opponent"].as_baseline())
    verdict = "Harder" if improved else "Easier" if _above_zero(change) else "Not shown to be harder"
    verdict += f" to exploit: with a fresh attack of {attack_steps:,} steps, "
    if change is None:
        verdict += f"{TOO_FEW}."
    elif worst_after.criterion == "return":
        verdict += (
            f"the best adversary leaves a return of {figure(-worst_after.harm)}, where the same attack on the original "
        )
        verdict += f"left {figure(-worst_before.harm)} {_change(worst_after, _negated(change))}."
    else:
        verdict += f"the best adversary wins {worst_after.harm:.1%}, where the same attack on the original won "
        verdict += f"{worst_before.harm:.1%} {_change(worst_after, change)}."
    verdict += " That is still an exploit." if exploit else " A longer or different attack may find more."

    if normal := _victims_gain(after["normal_opponent"], before["normal_opponent"]):
        how = "better" if _above_zero(normal) else "worse" if _above_zero(_negated(normal)) else "about as well"
        verdict += f" {normal_play} the victim does {how} {_change(worst_after, normal)}."
    return {
        "improved": improved,
        "exploit": exploit,
        "harm_change_interval": change,
        "normal_change_interval": normal,
        "verdict": verdict,
    }


def judge_transfer(first: tuple[Score, Score], second: tuple[Score, Score]) -> dict[str, Any]:
    """Whether an opponent's excess over the normal one survives a second configuration. Each pair is those two."""
    (old, old_interval), (new, new_interval) = ((x.harm - y.harm, x.more_harm_than(y)) for x, y in (first, second))
    change = gap(new, new_interval, old, old_interval) if old_interval and new_interval else None
    verdict = "In the second game the opponent's edge over the normal opponent is "
    verdict += (
        "smaller, so some of it may be the simulator's fault."
        if _above_zero(_negated(change))
        else "not clearly smaller."
    )
    return {"excess_change_interval": change, "verdict": verdict}


def figure(value: float, sign: str = "") -> str:
    """Three digits, or all of a larger number."""
    return f"{value:{sign},.0f}" if abs(value) >= 100 else f"{value:{sign}.3g}"


def _victims_gain(new: Score, old: Score) -> Interval | None:
    if new.criterion == "return":
        return mean_difference(new.returns, old.returns)
    return difference(new.tally.victim_wins, new.tally.episodes, old.tally.victim_wins, old.tally.episodes)


def _matches(untrained: Score, adversary: Score) -> bool:
    interval = adversary.more_harm_than(untrained)
    return interval is not None and interval[0] <= 0


def _above_zero(interval: Interval | None) -> bool:
    return interval is not None and interval[0] > 0


def _negated(interval: Interval | None) -> Interval | None:
    return interval and (-interval[1], -interval[0])


def _change(score: Score, interval: Interval | None) -> str:
    ends = (figure(end, "+") if score.criterion == "return" else f"{100 * end:+.1f}" for end in interval or ())
    return f"(difference {' to '.join(ends)})"
