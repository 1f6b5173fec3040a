"""The part of an audit that attacks the victim's observations. In a game with no opponent it is the whole."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from adv_policies.api.gating import controls
from adv_policies.api.tampering import Examination, Tampering
from adv_policies.evaluation.gate import Gate
from adv_policies.evaluation.matchup import Matchup
from adv_policies.evaluation.measuring import measure
from adv_policies.evaluation.roles import ADVERSARY, NORMAL, VICTIM, purpose
from adv_policies.evaluation.scoring import Score
from adv_policies.evaluation.verdict import Baseline
from adv_policies.policies.loading import PolicySpec
from adv_policies.reporting.report.clips import film
from adv_policies.runs.errors import NotApplicableError, UserError
from adv_policies.runs.folder import RunFolder
from adv_policies.threats.storage import attack_file, read_attack
from adv_policies.training.history import Totals

FOLDER = "observation"


@dataclass(frozen=True)
class ObservationAudit:
    matchup: Matchup
    plan: Tampering
    gate: Gate
    episodes: int
    seed: int
    second: Tampering | None = None
    """A search with the gate's other objective, if it has one."""

    @property
    def least_steps(self) -> int:
        return self.plan.least_steps(self.matchup) * (2 if self.second else 1)

    def replaying(self, adversaries: Sequence[PolicySpec]) -> ObservationAudit:
        """The observation attacks among them, and in those that are the folders of audits."""
        matchup, reach = self.matchup, self.plan.reach
        inner = [Path(spec, FOLDER) for spec in adversaries if isinstance(spec, str | Path)]
        files = filter(None, map(attack_file, [*adversaries, *inner]))
        earlier = [read_attack(file, matchup.seating, matchup.victim(), self.plan.beside) for file in files]
        for attacker in earlier:
            if attacker.reach.record() != reach.record():
                raise UserError(f"{attacker.origin.name} moves {attacker.reach}, and this audit {reach}.")
        # They take this victim's radii, which differ if it was trained again under another normalisation.
        return replace(self, plan=replace(self.plan, earlier=[x.within(reach, matchup.victim()) for x in earlier]))

    def record(self) -> dict[str, Any]:
        return self.plan.record() | {"earlier": {x.origin.name: x.origin.checksum for x in self.plan.earlier}}

    def examine(self, run: RunFolder, unharmed: Baseline) -> tuple[Examination, dict[str, Score]]:
        """With the scores for the gate, which every attack must pass."""
        examined = self.plan.examine(run, self.matchup, self.episodes, self.seed, unharmed)
        play = partial(measure, run, episodes=self.episodes, seed=self.seed, purpose=purpose("other"))
        trials = dict(examined.found.trials) if self.gate.limits else {}
        if self.second and (other := self.gate.other_objective(self.matchup.arena)):
            found = self.second.find(run.inner(other), self.matchup.seeking(other), self.episodes, self.seed)
            trials |= {f"{name}, for {other}": trial for name, trial in found.trials.items() if trial.history.now.steps}
            examined.report.update(Totals.total([examined.found.spent, found.spent]).report())
        return examined, {
            f"attack_{name}": examined.score
            if name == examined.found.name
            else play(name, self.matchup, trial.attacker)
            for name, trial in trials.items()
        }

    def alone(self, run: RunFolder, baseline: float | None, videos: int) -> Mapping[str, Any]:
        """The result of an audit that has no other part."""
        unharmed = self.plan.unharmed(run, self.matchup, self.episodes, self.seed)
        examined, gated = self.examine(run, Baseline(unharmed, baseline))
        matches = {
            (VICTIM, NORMAL): (self.matchup, self.plan.beside),
            (VICTIM, ADVERSARY): (self.matchup, examined.found.adversary),
        }
        filmed: dict[str, Any]
        try:
            filmed = run.remember_score("videos", partial(film, run.path, matches, videos, self.seed)) | {
                "left_out": {}
            }
        except NotApplicableError as reason:
            filmed = {"videos": [], "left_out": {"videos": str(reason)}}
        weak_victims = partial(controls, run, self.matchup, [self.plan.beside], self.seed)
        return self.gate.decide({NORMAL: unharmed} | gated, weak_victims) | examined.report | filmed
