"""Finds a victim's margin: the least strength at which it fails half of the time, or loses half of its return."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from adv_policies.evaluation.gate import Gate
from adv_policies.evaluation.roles import ADVERSARY, NORMAL, VICTIM
from adv_policies.evaluation.scoring import Score
from adv_policies.runs.errors import UserError
from adv_policies.runs.files import copy_file
from adv_policies.threats.examination import Examination
from adv_policies.threats.plan import Plan
from adv_policies.training.history import Totals

MIN_MARGIN = "min_margin"
MOST_STRENGTHS = 32


def strengths_of(eps: object, min_margin: float | None) -> list[float]:
    """Returns the values of `eps` at which to look for a margin, if any, from the weakest up."""
    values = eps if isinstance(eps, tuple) else (eps,) if min_margin and isinstance(eps, float) else ()
    strengths = sorted(set(filter(None, values)))
    if len(strengths) > MOST_STRENGTHS:
        raise UserError(f"eps has {len(strengths)} values, and the limit is {MOST_STRENGTHS}.")
    if min_margin and max(strengths, default=0) < min_margin:
        raise UserError(f"min_margin={min_margin:g} needs a value of eps that is at least as large.")
    if values and not strengths:
        raise UserError("A margin needs a value of eps that is above 0.")
    return strengths


class Margin:
    """Searches at each strength, from the weakest up. Each search starts from the attacker of the one before."""

    def __init__(
        self, strongest: Plan, strengths: list[float], whole: Examination, gate: Gate, baseline: float | None
    ) -> None:
        """Takes the plan at the greatest strength, and an examination in the run's own folder that has not begun."""
        self._run, normal = whole.board.run, whole.board.play(VICTIM, NORMAL, whole.episodes)
        self._criterion, self._limit = normal.criterion, normal.criterion.breaking_harm(normal)
        self._holds = Gate(self._limit) if self._criterion.is_rate else Gate(min_victim_return=-self._limit)
        self._examinations, self._results = dict[float, Examination](), dict[float, dict[str, Any]]()
        self.gated = dict[float, dict[str, Score]]()
        """The scores that a gate must check, at each strength."""
        start = strongest.options.start
        for eps in strengths:
            threat, folder = strongest.threat.at_strength(eps), self._run.inner(f"eps-{eps:g}")
            own_gate = gate if eps == strengths[-1] else Gate(min_margin=gate.min_margin)
            options = replace(strongest.options, start=start and threat.strengthened(start))
            earlier = list(map(threat.strengthened, strongest.earlier.values()))
            plan = Plan.of(threat, own_gate, strongest.search.budget, options, earlier)
            examination = self._examinations[eps] = Examination(threat, folder, whole.episodes, whole.board.seed, {})
            examination.board.scores[VICTIM, NORMAL] = normal
            self._results[eps], self.gated[eps] = plan.examine(examination, own_gate, baseline)
            start = examination.board.opponents[ADVERSARY]
        self._searched = {eps: x.board.scores[VICTIM, ADVERSARY] for eps, x in self._examinations.items()}
        self._featured = self._bounds(self._searched)["eps"] or strengths[-1]

    @property
    def featured(self) -> Examination:
        """The examination that a report shows in full: the first that broke the victim, or else the last."""
        return self._examinations[self._featured]

    def result(self) -> dict[str, Any]:
        """Returns the featured result with the margin and all the steps, and moves its files to the run's folder."""
        result, board = self._results[self._featured], self.featured.board
        for file in (result["policy"], result["replay"]):
            copy_file(board.run.path / file, self._run.path / file)
        board.run = self._run
        each = (Totals(x["steps"], x["seconds"], diverged=x["diverged_in_training"]) for x in self._results.values())
        return result | Totals.total(each).report() | {"eps": self._featured, "margin": self._report()}

    def checks(self, least: float, weak_victims: Callable[[], Iterable[Score]]) -> list[dict[str, Any]]:
        """Returns a gate's checks that the victim clearly holds at each strength, up to `least` or the next."""
        enough = min(eps for eps in self.gated if eps >= least)
        scores = {
            f"{role} at eps {eps:g}": score
            for eps, each in self.gated.items()
            for role, score in each.items()
            if eps <= enough and role != NORMAL
        }
        return [x | {"key": MIN_MARGIN, "limit": least} for x in self._holds.decide(scores, weak_victims)["gate"]]

    def _report(self) -> dict[str, Any]:
        tests = {eps: x.usual_tests.values() for eps, x in self._examinations.items() if x.usual_tests}
        best = {eps: max(each, key=lambda test: test[1].merit) for eps, each in tests.items()}
        points = [
            {"eps": eps, "winner": self._results[eps]["winner"], "search": score.report()}
            | {"usual_test": best[eps][1].report() | {"candidate": best[eps][0]} if best else None}
            for eps, score in self._searched.items()
        ]
        searched = self._bounds(self._searched)
        usual = self._bounds({eps: score for eps, (_, score) in best.items()}) if best else None
        finding = f"The margin is the least eps at which the victim {self._criterion.breaking_point}."
        finding += f" Against the search, {self._said(searched)}."
        finding += f" Under the usual tests, {self._said(usual)}." if usual else ""
        if diverged := sum(score.tally.diverged for score in self._searched.values()):
            finding += f" {diverged:,} episodes diverged, and count against the victim."
        limit = self._criterion.sign * self._limit
        return searched | {"usual_tests": usual, "limit": limit, "points": points, "finding": finding}

    def _bounds(self, scores: Mapping[float, Score]) -> dict[str, Any]:
        """Returns the least strength that broke the victim. The bounds are those that clearly did not, and did."""
        holds = {eps: self._holds.is_clearly_met_by(score) for eps, score in scores.items()}
        first_doubt = min((eps for eps in scores if not holds[eps]), default=float("inf"))
        held = max((eps for eps in scores if eps < first_doubt), default=0)
        broken = min((eps for eps in scores if holds[eps] is False), default=None)
        likely = (eps for eps, score in scores.items() if holds[eps] is False or score.harm >= self._limit)
        return {"eps": min(likely, default=None), "bounds": [held, broken]}

    def _said(self, found: Mapping[str, Any]) -> str:
        held, broken = found["bounds"]
        if found["eps"] is None:
            return f"it is above {held:g}" + ("" if held == max(self._searched) else ", with no clear upper bound")
        upper = f"and at most {broken:g}" if broken else "with no clear upper bound"
        return f"it is {found['eps']:g} (above {held:g}, {upper})"
