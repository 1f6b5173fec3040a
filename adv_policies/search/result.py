"""Holds what a search has found out about each candidate, and words it for a result."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from adv_policies.evaluation.scoring import Score
from adv_policies.search.candidates import Candidate, Trainable
from adv_policies.training.history import Totals


class Standing(NamedTuple):
    """How a candidate did in one trial. An unfinished run keeps these as JSON, under the same names."""

    merit: float
    trend: float
    """How much its harm in training rose as its steps last doubled."""
    is_improving: bool | None
    training: list[float]
    """The `Totals` of its training up to the trial."""
    trial: dict[str, Any]
    curve: dict[str, Any]


@dataclass
class Entry:
    """A candidate with all that the search has found out about it."""

    candidate: Candidate
    file: Path
    standings: list[Standing] = field(default_factory=list)
    score: Score | None = None
    """The score of the candidate's last trial, unless it was stopped early before the run was resumed."""
    is_saved: bool = False
    is_finalist: bool = False

    @property
    def training(self) -> Totals:
        return Totals._make(self.standings[-1].training) if self.standings else Totals()

    @property
    def trials(self) -> Totals:
        """The steps, seconds and episodes of all its trials."""
        choices = (x.trial["choice"] for x in self.standings if x.trial)
        return Totals.total(Totals(x["steps"], x["seconds"], sum(x["played"].values())) for x in choices)

    @property
    def spent(self) -> Totals:
        return Totals.total([self.training, self.trials._replace(episodes=0)])

    @property
    def trial(self) -> dict[str, Any]:
        """The record of its last trial, which is empty if it has had none or has given up."""
        return self.standings[-1].trial if self.standings else {}


class SearchResult(NamedTuple):
    winner: Entry
    entries: dict[str, Entry]
    left_out: dict[str, str]
    spent: Totals

    @property
    def learners(self) -> dict[str, Entry]:
        return {name: x for name, x in self.entries.items() if isinstance(x.candidate, Trainable) and x.trial}

    @property
    def best_learner(self) -> Entry | None:
        """The winner if it was trained, and otherwise the candidate that trained longest."""
        if self.winner.candidate.name in self.learners:
            return self.winner
        return max(self.learners.values(), key=lambda entry: entry.training.steps, default=None)

    def report(self) -> dict[str, Any]:
        """Returns what a result says of the search."""
        winner, best = self.winner.candidate, self.best_learner
        trials = {name: x.trial["score"] | x.training.report() for name, x in self.entries.items() if x.trial}
        choice = self.winner.trial["choice"]
        return self.spent.report() | {
            "method": winner.method,
            "victim_access": winner.victim_access,
            "winner": winner.name,
            "still_improving": best and best.standings[-1].is_improving,
            "candidates": {name: _summary(x) for name, x in self.entries.items() if x.standings},
            "methods_left_out": self.left_out,
            "choice": choice if winner.folder == "" else choice | {"chosen": winner.name, "trials": trials},
            "trials": trials,
            "best_attack": best and best.candidate.name,
            "attacks": {name: _training_record(x) for name, x in self.learners.items()},
            **({"stages": best.candidate.settings.get("stages")} if best else {}),
        }


def _summary(entry: Entry) -> dict[str, Any]:
    steps = {"steps": entry.spent.steps, "training_steps": entry.training.steps}
    trial = {"figure": entry.trial.get("figure"), "score": entry.trial.get("score"), "is_finalist": entry.is_finalist}
    return {"method": entry.candidate.method, **steps, **trial}


def _training_record(entry: Entry) -> dict[str, Any]:
    trials = [{key: x.trial[key] for key in ("steps", "figure", "choice")} for x in entry.standings]
    recipe = entry.candidate.settings.get("recipe", entry.candidate.method)
    return {"recipe": recipe, **entry.training.report(), "trials": trials, "curve": entry.standings[-1].curve}
