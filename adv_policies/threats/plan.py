"""Plans and runs what an audit tries under one threat model: its search, and any second search for its gate."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

from adv_policies.evaluation.gate import Gate
from adv_policies.evaluation.scoring import Score
from adv_policies.policies.policy import Policy
from adv_policies.search.candidates import Learned
from adv_policies.search.successive_halving import Search
from adv_policies.threats.base import SearchOptions, ThreatModel
from adv_policies.threats.examination import Examination
from adv_policies.threats.portfolio import make_search
from adv_policies.training.history import Budget


class Plan(NamedTuple):
    """What an audit will try under one threat model."""

    threat: ThreatModel
    search: Search
    second: Search | None
    """A search for the gate's other objective, if it has one and any of the methods can be trained for it."""
    earlier: dict[str, Policy]
    options: SearchOptions

    @classmethod
    def of(cls, threat: ThreatModel, gate: Gate, budget: Budget, options: SearchOptions, earlier: list[Policy]) -> Plan:
        other, second, named = gate.other_objective(threat.matchup.arena), None, threat.named(earlier)
        if other and options.restarts:
            options = replace(options, restarts=math.ceil(options.restarts / 2))
        # With `auto` the controls are among the methods. Otherwise they are added, so that they can still win.
        search = make_search(threat, budget, options, named | ({} if options.recipe == "auto" else threat.controls()))
        if other:
            seeking_other = threat.against(threat.matchup.seeking(other))
            second = make_search(seeking_other, budget, replace(options, second_objective=other))
        rates = [x.stages[-1].recipe.ppo.learning_rate for x in search.candidates if isinstance(x, Learned)]
        noise = {x.method for x in search.candidates if x.control}
        is_skilled = not threat.takes_a_seat and any(x.method not in noise for x in search.candidates)
        gate.check_search(rates, is_only_noise=not (search.learners or is_skilled))
        return cls(threat, search, second if second and second.candidates else None, named, options)

    @property
    def rivals(self) -> dict[str, Policy]:
        """The earlier attackers, if they take a seat. They are then scored in full, and in the diagnosis."""
        return self.earlier if self.threat.takes_a_seat else {}

    def settings(self) -> dict[str, Any]:
        earlier = {x.origin.name: x.origin.checksum for name, x in self.earlier.items() if name not in self.rivals}
        second = self.second and self.second.settings
        return self.threat.terms() | self.search.settings | {"earlier": earlier, "second_search": second}

    def examine(
        self, examination: Examination, gate: Gate, baseline: float | None
    ) -> tuple[dict[str, Any], dict[str, Score]]:
        """Returns the result under this threat model, and the scores that the gate must check."""
        examination.play_known(bool(gate.limits))  # An opponent that cannot play then stops the run before training.
        run, how = examination.board.run, (examination.episodes, examination.board.seed)
        other = gate.other_objective(self.threat.matchup.arena)
        second = self.second.run(run.inner(str(other)), *how)[0] if self.second else None
        found, _ = self.search.run(run, *how)
        gate.check_search((), is_only_noise=bool(self.search.learners) and not found.learners)  # All may have given up.
        result = examination.confirm(found, baseline, second, in_full=True)
        return result, examination.gated_scores(second, other) if gate.limits else {}
