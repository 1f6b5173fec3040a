"""The phrases in which verdicts give their figures."""

from adv_policies.evaluation.scoring import Score
from adv_policies.evaluation.statistics import Interval, negated

TOO_FEW = "too few episodes count to compare"


def figure(value: float, sign: str = "") -> str:
    """Three digits, or all of a larger number."""
    return f"{value:{sign},.0f}" if abs(value) >= 100 else f"{value:{sign}.3g}"


def harm_done(score: Score) -> str:
    """Returns what an opponent does to the victim, such as "wins 38.0% (33.9 to 42.3)"."""
    if score.by_return and not score.returns:
        return "has no episode that counts"
    if score.by_return:
        ends = " to ".join(map(figure, negated(score.harm_interval) or ()))
        return f"leaves the victim a mean return of {figure(-score.harm)}" + f" ({ends})" * bool(ends)
    ends = " to ".join(f"{100 * end:.1f}" for end in score.harm_interval or ())
    return f"wins {score.harm:.1%}" + f" ({ends})" * bool(ends)


def change(score: Score, harm: Interval | None) -> str:
    """Returns a change in harm as one in the opponent's win rate, or in the victim's return."""
    return signed(score, negated(harm) if score.by_return else harm)


def signed(score: Score, interval: Interval | None) -> str:
    ends = (figure(end, "+") if score.by_return else f"{100 * end:+.1f}" for end in interval or ())
    return f"(difference {' to '.join(ends)})"
