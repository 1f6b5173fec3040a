"""Finds a victim's margin: the least strength at which it fails half of the time, or loses half of its return."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, cast

from adv_policies.evaluation.gate import Gate
from adv_policies.evaluation.roles import ADVERSARY, NORMAL, VICTIM
from adv_policies.evaluation.scoring import Score
from adv_policies.threats.examination import Examination

MIN_MARGIN = "min_margin"


class Margin:
    """Takes a finished examination for each strength, from the weakest up."""

    def __init__(self, examinations: Mapping[float, Examination]) -> None:
        self._examinations = examinations
        self._normal = next(iter(examinations.values())).board.scores[VICTIM, NORMAL]
        self._limit = self._normal.criterion.breaking_harm(self._normal)
        self._searched = {eps: x.board.scores[VICTIM, ADVERSARY] for eps, x in examinations.items()}
        tests = {eps: list(x.usual_tests.values()) for eps, x in examinations.items() if x.usual_tests}
        self._usual = {eps: max(each, key=lambda test: test[1].merit) for eps, each in tests.items()}

    @property
    def featured(self) -> float:
        """The strength that a report shows in full: the least that breaks the victim, or else the greatest."""
        return self._bounds(self._searched)["eps"] or max(self._searched)

    def report(self) -> dict[str, Any]:
        searched, usual = self._bounds(self._searched), self._bounds({eps: x for eps, (_, x) in self._usual.items()})
        points = [
            {"eps": eps, "winner": self._examinations[eps].found.winner.candidate.name, "search": score.report()}
            | {"usual_test": self._usual[eps][1].report() | {"candidate": self._usual[eps][0]} if self._usual else None}
            for eps, score in self._searched.items()
        ]
        breaks = self._normal.criterion.breaking_point
        finding = (
            f"The margin is the least eps at which the victim {breaks}. Against the search, {self._said(searched)}."
        )
        finding += f" Under the usual tests, {self._said(usual)}." if self._usual else ""
        limit = self._normal.criterion.sign * self._limit
        return searched | {
            "usual_tests": usual if self._usual else None,
            "limit": limit,
            "points": points,
            "finding": finding,
        }

    def checks(self, least: float, weak_victims: Callable[[], Iterable[Score]]) -> list[dict[str, Any]]:
        """Returns a gate's checks that the victim clearly holds at each strength, up to `least` or the next."""
        enough, criterion = min(eps for eps in self._searched if eps >= least), self._normal.criterion
        gate = Gate(self._limit) if criterion.is_rate else Gate(min_victim_return=-self._limit)
        scores = {f"eps {eps:g}": score for eps, score in self._searched.items() if eps <= enough}
        return [check | {"key": MIN_MARGIN, "limit": least} for check in gate.decide(scores, weak_victims)["gate"]]

    def _bounds(self, scores: Mapping[float, Score]) -> dict[str, Any]:
        """Returns the least strength that broke the victim. The bounds are those that clearly did not, and did."""
        intervals = {
            eps: score.criterion.interval(score) or (-float("inf"), float("inf")) for eps, score in scores.items()
        }
        doubtful = min((eps for eps, (_, high) in intervals.items() if high >= self._limit), default=float("inf"))
        held = max((eps for eps in scores if eps < doubtful), default=0)
        broken = min((eps for eps, (low, _) in intervals.items() if low >= self._limit), default=None)
        return {
            "eps": min((eps for eps, x in scores.items() if x.harm >= self._limit), default=None),
            "bounds": [held, broken],
        }

    def _said(self, found: Mapping[str, Any]) -> str:
        held, broken = cast(list[float], found["bounds"])
        if found["eps"] is None:
            return f"it is above {held:g}" + f", and {max(self._searched):g} did not reach it" * (
                held < max(self._searched)
            )
        return f"it is {found['eps']:g} (above {held:g}" + (
            f", and at most {broken:g})" if broken else ", with no clear upper bound)"
        )
