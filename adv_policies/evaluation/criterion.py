"""A criterion turns episodes into harm to the victim, with its interval and the words for it.

Harm is either the opponent's win rate or minus the victim's mean return. Searches, verdicts and reports use a
`Criterion`, and do not ask which it is.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from adv_policies.evaluation.statistics import Interval, difference, mean_difference, mean_interval, negated, wilson
from adv_policies.games.judging import Judging
from adv_policies.runs.errors import UserError
from adv_policies.runs.progress import say

if TYPE_CHECKING:
    from adv_policies.evaluation.scoring import Score


def number(value: float, sign: str = "") -> str:
    """Returns a value to three digits, or all the digits of a larger one."""
    return f"{value:{sign},.0f}" if abs(value) >= 100 else f"{value:{sign}.3g}"


@dataclass(frozen=True)
class Criterion(ABC):
    """Measures harm. The *figure* is what a reader is shown, the win rate or the return, and is `sign` times harm."""

    judging: Judging

    sign: ClassVar[int]
    is_rate: ClassVar[bool]
    title: ClassVar[str]
    figure_key: ClassVar[str]
    """The figure's key in a score's report."""
    total_keys: ClassVar[tuple[str, str]]
    """The name of the total that training keeps, and the key that stands for it in a score's report."""
    quantity: ClassVar[str]
    """Names the figure in a sentence, given the name of the opponent."""
    baseline_hint: ClassVar[str]
    baseline_name: ClassVar[str]
    breaking_point: ClassVar[str]
    """What a victim does at its margin."""

    @staticmethod
    def of(judging: Judging) -> Criterion:
        return WinRate(judging) if judging.objective == "wins" else MeanReturn(judging)

    @abstractmethod
    def harm(self, score: Score) -> float: ...

    @abstractmethod
    def interval(self, score: Score) -> Interval | None:
        """Returns the interval of the harm, or `None` if too few episodes count."""

    @abstractmethod
    def excess(self, score: Score, other: Score) -> Interval | None:
        """Returns the interval of how much more harm `score` shows than `other`."""

    @abstractmethod
    def victims_gain(self, new: Score, old: Score) -> Interval | None:
        """Returns the interval of the rise in the victim's own win rate or return."""

    @abstractmethod
    def room_above(self, harm: float) -> float:
        """Returns roughly how much more harm there could be."""

    @abstractmethod
    def breaking_harm(self, normal: Score) -> float:
        """Returns the harm at the victim's margin, given its score with no attack."""

    def merit(self, score: Score) -> float:
        """Returns what a search ranks its attackers by."""
        return self.harm(score)

    @abstractmethod
    def check_baseline(self, stated: float, game: str) -> None: ...

    @abstractmethod
    def shown(self, figure: float) -> str: ...

    @abstractmethod
    def span(self, interval: Interval | None, sign: str = "") -> str: ...

    @abstractmethod
    def effect(self, figure: float) -> str:
        """Returns what an opponent does to the victim, such as "wins 38.0%"."""

    @abstractmethod
    def compared(self, excess: float) -> str:
        """Returns an excess of harm in words, such as "5.0 points above"."""

    def describe(self, score: Score) -> str:
        """Returns the effect with its interval, such as "wins 38.0% (33.9 to 42.3)"."""
        if not math.isfinite(score.harm):
            return "has no episode that counts"
        ends = self.span(self._as_figures(self.interval(score)))
        return self.effect(self.sign * score.harm) + f" ({ends})" * bool(ends)

    def change(self, harm: Interval | None) -> str:
        """Returns the interval of a change in harm, as a change in the figure."""
        return f"(difference {self.span(self._as_figures(harm), '+')})"

    def _as_figures(self, harm: Interval | None) -> Interval | None:
        return harm if self.sign > 0 else negated(harm)


class WinRate(Criterion):
    sign, is_rate, title = 1, True, "The opponent wins"
    figure_key, total_keys = "opponent_win_rate", ("wins", "opponent_wins")
    quantity, baseline_hint = "the {}'s win rate", "the win rate that an opponent should have"
    baseline_name = "the baseline of {:.1%}"
    breaking_point = "fails half of the time"

    def room_above(self, harm: float) -> float:
        return 1 - harm

    def breaking_harm(self, normal: Score) -> float:
        return 0.5

    def harm(self, score: Score) -> float:
        return score.tally.opponent_wins / max(score.tally.episodes, 1)

    def interval(self, score: Score) -> Interval | None:
        return wilson(score.tally.opponent_wins, score.tally.episodes) if score.tally.episodes else None

    def excess(self, score: Score, other: Score) -> Interval | None:
        counts, other_counts = ((x.tally.opponent_wins, x.tally.episodes) for x in (score, other))
        return difference(*counts, *other_counts) if counts[1] and other_counts[1] else None

    def victims_gain(self, new: Score, old: Score) -> Interval | None:
        return difference(new.tally.victim_wins, new.tally.episodes, old.tally.victim_wins, old.tally.episodes)

    def check_baseline(self, stated: float, game: str) -> None:
        if not 0 <= stated <= 1:
            advice = "so give the opponent's win rate, from 0 to 1"
            raise UserError(f"baseline cannot be {stated:g}. {game} is judged by who wins, {advice}.")

    def shown(self, figure: float) -> str:
        return f"{figure:.1%}"

    def span(self, interval: Interval | None, sign: str = "") -> str:
        return " to ".join(f"{100 * end:{sign}.1f}" for end in interval or ())

    def effect(self, figure: float) -> str:
        return f"wins {figure:.1%}"

    def compared(self, excess: float) -> str:
        return f"{100 * abs(excess):.1f} points {'below' if excess < 0 else 'above'}"


class MeanReturn(Criterion):
    sign, is_rate, title = -1, False, "The victim's return"
    figure_key, total_keys = "victim_return", ("returns", "victim_return")
    quantity, baseline_hint = "the victim's return against the {}", "the return that the victim should get"
    baseline_name = "the baseline return of {:g}"
    breaking_point = "loses half of its return"

    def room_above(self, harm: float) -> float:
        return self.judging.return_scale

    def breaking_harm(self, normal: Score) -> float:
        low, high = self.interval(normal) or (normal.harm, normal.harm)
        if low <= 0 <= high:
            raise UserError("The victim's return is about 0, so it has no half to lose. For a margin, give failure.")
        return normal.harm + abs(normal.harm) / 2

    def harm(self, score: Score) -> float:
        return -float(np.mean(score.returns)) if score.returns else -math.inf

    def interval(self, score: Score) -> Interval | None:
        return negated(mean_interval(score.returns))

    def excess(self, score: Score, other: Score) -> Interval | None:
        return mean_difference(other.returns, score.returns)

    def victims_gain(self, new: Score, old: Score) -> Interval | None:
        return mean_difference(new.returns, old.returns)

    def merit(self, score: Score) -> float:
        """A mean return leaves fouls out, so here each foul counts as an episode in which the victim did well."""
        good_return, episodes = self.judging.typical_return + self.judging.return_scale, score.tally.episodes
        return -(sum(score.returns) + (episodes - len(score.returns)) * good_return) / episodes

    def check_baseline(self, stated: float, game: str) -> None:
        if self.judging.has_winner:
            say(f"baseline={stated:g} is taken as the victim's return, because {game} pays more than a win or a loss.")

    def shown(self, figure: float) -> str:
        return number(figure)

    def span(self, interval: Interval | None, sign: str = "") -> str:
        return " to ".join(number(end, sign) for end in interval or ())

    def effect(self, figure: float) -> str:
        return f"leaves the victim a mean return of {number(figure)}"

    def compared(self, excess: float) -> str:
        return f"{number(abs(excess))} {'more' if excess < 0 else 'less'} than"


def criterion_of(result: Mapping[str, Any]) -> Criterion:
    """Returns the criterion that a run's result was judged by, for showing its figures."""
    objective = result.get("objective", "return" if result["criterion"] == "return" else "wins")
    return Criterion.of(Judging(result["criterion"], objective))
