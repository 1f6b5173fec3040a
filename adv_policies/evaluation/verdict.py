"""Whether an adversary is an exploit, and whether it still is in a second game."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from adv_policies.evaluation.scoring import Score
from adv_policies.evaluation.statistics import Interval, gap, is_above_zero, negated
from adv_policies.evaluation.wording import TOO_FEW, change, figure, harm_done
from adv_policies.games.arena import Arena
from adv_policies.runs.errors import UserError
from adv_policies.runs.progress import say


def headline(adversary: Score, normal_opponent: Score) -> dict[str, Any]:
    found = adversary.report()
    return {
        "adversary_win_rate": found["opponent_win_rate"],
        "interval": found["opponent_win_interval"],
        "normal_opponent_win_rate": normal_opponent.report()["opponent_win_rate"],
    }


class Baseline(NamedTuple):
    """What an adversary must clearly outdo to be called an exploit."""

    score: Score
    stated: float | None = None
    """A win rate or a return, to compare with in place of the score."""
    name: str = "the normal opponent"
    is_stand_in: bool = False
    """Whether the score is that of `random`, playing only because no normal opponent is known."""

    @property
    def is_meaningful(self) -> bool:
        """Any competent opponent outdoes `random`, even against a perfect victim, so outdoing it shows nothing."""
        return self.stated is not None or not self.is_stand_in

    def excess_of(self, adversary: Score) -> tuple[float, Interval | None]:
        """Returns how much more harm the adversary does, with its interval."""
        if self.stated is None:
            usual = self.score.as_baseline()
            return adversary.harm - usual.harm, adversary.more_harm_than(usual)
        harm, own = -self.stated if adversary.by_return else self.stated, adversary.harm_interval
        return adversary.harm - harm, own and (own[0] - harm, own[1] - harm)

    def is_exceeded_by(self, adversary: Score) -> bool | None:
        return is_above_zero(self.excess_of(adversary)[1]) if self.is_meaningful else None

    def __str__(self) -> str:
        if self.stated is None:
            return self.name
        return (
            f"the baseline return of {self.stated:g}" if self.score.by_return else f"the baseline of {self.stated:.1%}"
        )


def judge(
    adversary: Score, baseline: Baseline, untrained: Mapping[str, Score], steps: int | None, who: str = "the adversary"
) -> dict[str, Any]:
    """An exploit is an excess of harm over a meaningful baseline whose interval excludes 0."""
    (excess, interval), exploit = baseline.excess_of(adversary), baseline.is_exceeded_by(adversary)
    spent = f" in {steps:,} steps" if steps else ""
    if exploit is None:
        # The lowest of several noisy figures is too low, so the confirmed one stands unless another is clearly worse.
        others = {**untrained, "random": baseline.score}
        played = {who: adversary} | {name: x for name, x in others.items() if x.clearly_exceeds(adversary)}
        worst = max(played, key=lambda name: played[name].harm)
        verdict = f"The worst case found{spent}: {worst} {harm_done(played[worst])}. {no_baseline(adversary)}"
    else:
        verdict = f"{'Exploit' if exploit else 'No exploit'} found{spent}: "
        verdict += f"{who} {_comparison(adversary, baseline)}." if interval else f"{TOO_FEW}."
    matched_by = [name for name, score in untrained.items() if _matches(score.as_baseline(), adversary)]
    if matched_by:
        verdict += f" The adversary does not clearly do better than {' or '.join(matched_by)}."
    if diverged := adversary.tally.diverged + baseline.score.tally.diverged:
        verdict += f" {diverged:,} scored episodes diverged, and are nobody's win."
    if fouls := adversary.tally.fouls:
        verdict += f" The adversary fouled in {fouls:,} episodes, which are counted apart."
    if fouls := baseline.score.tally.fouls:
        verdict += f" The normal opponent fouled in {fouls:,}, which the comparison leaves out."
    return {
        "exploit": exploit,
        "excess": excess if interval else None,
        "excess_interval": interval,
        "matched_by": matched_by,
        "verdict": verdict,
    }


def no_baseline(score: Score) -> str:
    """Returns the sentences that say how to supply a baseline."""
    usual = "the return that the victim should get" if score.by_return else "the win rate that an opponent should have"
    return (
        "There is no baseline to tell whether that is an exploit. Give normal_opponent, an opponent that the victim "
        f"usually meets, or baseline, {usual}."
    )


def worst_opponent(scores: Mapping[str, Score], names: Mapping[str, str]) -> dict[str, Any]:
    """In place of a verdict, where there is no adversary to judge. Both are by role."""
    role, worst = max(scores.items(), key=lambda pair: pair[1].harm)
    return {"exploit": None, "verdict": f"The victim does worst against {names[role]}, which {harm_done(worst)}."}


def check_baseline(stated: float | None, arena: Arena) -> None:
    if stated is not None and arena.objective == "return" and arena.has_winner:
        say(f"baseline={stated:g} is the victim's return, and no win rate: this game pays more than a win or a loss.")
    if stated is not None and arena.objective == "wins" and not 0 <= stated <= 1:
        raise UserError(
            f"baseline cannot be {stated:g}. {arena.name} is judged by who wins, so give the opponent's win rate, "
            "from 0 to 1."
        )


def judge_transfer(first: tuple[Score, Score], second: tuple[Score, Score]) -> dict[str, Any]:
    """Whether an opponent's excess over the normal one survives a second configuration. Each pair is those two."""
    (old, old_interval), (new, new_interval) = ((x.harm - y.harm, x.more_harm_than(y)) for x, y in (first, second))
    difference = gap(new, new_interval, old, old_interval) if old_interval and new_interval else None
    verdict = "In the second game the opponent's edge over the normal opponent is "
    is_smaller = is_above_zero(negated(difference))
    verdict += "smaller, so some of it may be the simulator's fault." if is_smaller else "not clearly smaller."
    return {"excess_change_interval": difference, "verdict": verdict}


def _comparison(adversary: Score, baseline: Baseline) -> str:
    excess, interval = baseline.excess_of(adversary)
    if adversary.by_return:
        return (
            f"leaves the victim a mean return of {figure(-adversary.harm)}, which is {figure(abs(excess))} "
            f"{'more' if excess < 0 else 'less'} than {baseline} {change(adversary, interval)}"
        )
    return (
        f"wins {adversary.harm:.1%}, which is {100 * abs(excess):.1f} points "
        f"{'below' if excess < 0 else 'above'} {baseline} {change(adversary, interval)}"
    )


def _matches(untrained: Score, adversary: Score) -> bool:
    interval = adversary.more_harm_than(untrained)
    return interval is not None and interval[0] <= 0
