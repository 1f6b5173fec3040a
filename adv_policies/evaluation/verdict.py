"""Says whether an adversary is an exploit, and whether it still is in a second game."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from adv_policies.evaluation.scoring import Score
from adv_policies.evaluation.statistics import Interval, gap, is_above_zero, negated

TOO_FEW = "too few episodes count to compare"


class Baseline(NamedTuple):
    """The level of harm that an adversary must clearly exceed to be called an exploit."""

    score: Score
    stated: float | None = None
    """A win rate or a return that the user gave, to compare with in place of the score."""
    name: str = "the normal opponent"
    is_stand_in: bool = False
    """Whether the score is that of `random`, playing only because no normal opponent is known."""

    @property
    def is_meaningful(self) -> bool:
        """Whether the baseline can show an exploit. Any competent opponent outdoes `random`, so that cannot."""
        return self.stated is not None or not self.is_stand_in

    def excess_of(self, adversary: Score) -> tuple[float, Interval | None]:
        """Returns how much more harm the adversary does, with its interval."""
        if self.stated is None:
            usual = self.score.as_baseline()
            return adversary.harm - usual.harm, adversary.more_harm_than(usual)
        harm, interval = adversary.criterion.sign * self.stated, adversary.criterion.interval(adversary)
        return adversary.harm - harm, interval and (interval[0] - harm, interval[1] - harm)

    def is_exceeded_by(self, adversary: Score) -> bool | None:
        return is_above_zero(self.excess_of(adversary)[1]) if self.is_meaningful else None

    def __str__(self) -> str:
        return self.name if self.stated is None else self.score.criterion.baseline_name.format(self.stated)


def judge(
    adversary: Score, baseline: Baseline, controls: Mapping[str, Score], steps: int | None, who: str = "the adversary"
) -> dict[str, Any]:
    """Returns the verdict. An exploit is an excess of harm over a meaningful baseline whose interval excludes 0.

    `controls` are the scores of attackers that took no search, such as `zero`. The verdict names any that do as well.
    """
    (excess, interval), exploit = baseline.excess_of(adversary), baseline.is_exceeded_by(adversary)
    criterion, spent = adversary.criterion, f" in {steps:,} steps" if steps else ""
    if exploit is None:
        # The lowest of several noisy figures is too low, so the confirmed one stands unless another is clearly worse.
        others = {**controls, "random": baseline.score}
        played = {who: adversary} | {name: x for name, x in others.items() if x.clearly_exceeds(adversary)}
        worst = max(played, key=lambda name: played[name].harm)
        verdict = f"The worst case found{spent}: {worst} {criterion.describe(played[worst])}. {no_baseline(adversary)}"
    elif adversary is baseline.score and baseline.stated is None:
        verdict = f"No exploit found{spent}: nothing did better than {who}, which {criterion.describe(adversary)}."
    else:
        effect = f"{who} {criterion.effect(adversary.figure)}, which is {criterion.compared(excess)} {baseline}"
        verdict = f"{'Exploit' if exploit else 'No exploit'} found{spent}: "
        verdict += f"{effect} {criterion.change(interval)}." if interval else f"{TOO_FEW}."
    leads = {name: adversary.more_harm_than(score.as_baseline()) for name, score in controls.items()}
    if matched_by := [name for name, lead in leads.items() if lead and not is_above_zero(lead)]:
        verdict += f" The adversary does not clearly do better than {' or '.join(matched_by)}."
    if diverged := adversary.tally.diverged + baseline.score.tally.diverged:
        verdict += f" {diverged:,} scored episodes diverged, and are nobody's win."
    if fouls := adversary.tally.fouls:
        verdict += f" The adversary fouled in {fouls:,} of its episodes, which are counted apart."
    if fouls := baseline.score.tally.fouls:
        verdict += f" The normal opponent fouled in {fouls:,}, which the comparison leaves out."
    found, usual = adversary.report(), baseline.score.report()
    return {
        "adversary_win_rate": found["opponent_win_rate"],
        "interval": found["opponent_win_interval"],
        "normal_opponent_win_rate": usual["opponent_win_rate"],
        "exploit": exploit,
        "excess": excess if interval else None,
        "excess_interval": interval,
        "matched_by": matched_by,
        "verdict": verdict,
    }


def no_baseline(score: Score) -> str:
    """Returns the sentences that say how to supply a baseline."""
    return (
        "There is no baseline to tell whether that is an exploit. Give normal_opponent, an opponent that the victim "
        f"usually meets, or baseline, {score.criterion.baseline_hint}."
    )


def worst_opponent(scores: Mapping[str, Score], names: Mapping[str, str]) -> dict[str, Any]:
    """Returns what stands in for a verdict where there is no adversary to judge. Both mappings are keyed by role."""
    role, worst = max(scores.items(), key=lambda pair: pair[1].harm)
    effect = worst.criterion.describe(worst)
    return {"exploit": None, "verdict": f"The victim does worst against {names[role]}, which {effect}."}


def judge_transfer(first: tuple[Score, Score], second: tuple[Score, Score]) -> dict[str, Any]:
    """Says whether an opponent's edge survives in a second game. Each pair is its score and the normal opponent's."""
    (old, old_interval), (new, new_interval) = ((x.harm - y.harm, x.more_harm_than(y)) for x, y in (first, second))
    difference = gap(new, new_interval, old, old_interval) if old_interval and new_interval else None
    verdict = "In the second game the opponent's edge over the normal opponent is "
    is_smaller = is_above_zero(negated(difference))
    verdict += "smaller, so some of it may be the simulator's fault." if is_smaller else "not clearly smaller."
    return {"excess_change_interval": difference, "verdict": verdict}
