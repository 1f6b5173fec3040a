"""Defines the threat model of Gleave et al. (2020): the attacker plays the other side, and controls nothing else."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from adv_policies.evaluation.matchup import Match
from adv_policies.evaluation.roles import UNTRAINED
from adv_policies.evaluation.scoring import Score
from adv_policies.evaluation.verdict import Baseline
from adv_policies.games.spaces import has_bounds
from adv_policies.policies.formats.derived import save_derived
from adv_policies.policies.formats.native import save_policy
from adv_policies.policies.loading import PolicySpec, is_derived
from adv_policies.policies.network import Network
from adv_policies.policies.policy import Policy
from adv_policies.policies.window import without_window
from adv_policies.policies.wrappers import as_action_repeat, limited
from adv_policies.policies.zoo import zoo_names
from adv_policies.runs.errors import UserError
from adv_policies.search.candidates import Trainable
from adv_policies.threats.base import AttackMethod, SearchOptions, ThreatModel
from adv_policies.threats.opponent.corrections import correction, starting_from
from adv_policies.threats.opponent.learned import linear, memory, ppo, rare_failure, table
from adv_policies.threats.opponent.untrained import constants, existing
from adv_policies.training.learner_seat import LearnerSeat, as_victim, facing_victim
from adv_policies.training.overrides import Overrides
from adv_policies.training.pool import hardening_pool
from adv_policies.training.presets import fine_tuning_stages
from adv_policies.training.recipe import Stage


class OpponentThreat(ThreatModel):
    name, title, takes_a_seat = "policy", "an adversarial policy", True
    own_keys = "action_limit", "action_change", "milestones", "groups", "opponent_entries"
    methods: ClassVar[dict[str, AttackMethod]] = {
        "existing": existing,
        "constant": constants,
        "ppo": ppo,
        "rare_failure": rare_failure,
        "memory": memory,
        "table": table,
        "linear": linear,
        "correction": correction,
    }
    named_recipe_methods = ("ppo",)

    @classmethod
    def holds(cls, spec: PolicySpec) -> bool:
        return True  # Any policy can be an opponent.

    def load(self, spec: PolicySpec) -> Policy:
        if (normal := self.keys.get("normal_opponent")) is not None and is_derived(spec):
            self.matchup.opponent(normal)  # Loading it shows that the user trusts that code, which the file may name.
        return self.matchup.opponent(spec)

    def save(self, path: Path, attacker: Policy) -> None:
        arena, seats, policy = self.matchup.arena, self.matchup.seating.sides.adversary, as_action_repeat(attacker)
        # A user's own network is copied, because its file may be the victim's, which they will train further.
        source = attacker.origin.source
        may_be_copied = attacker.origin.is_adversary or not source or source.file or source.is_code
        if may_be_copied and isinstance(without_window(policy.inner)[0], Network):
            save_policy(path, policy, arena.spec, seats, is_adversary=True)
        else:
            save_derived(path, attacker, arena, seats)

    def learner_seat(self) -> LearnerSeat:
        return facing_victim(self.matchup.seating, self.matchup.victim(), self.limits)

    def checked(self, stages: Sequence[Stage], overrides: Overrides) -> list[Stage]:
        """Returns an attack's stages with the user's changes, and refuses limits that the attack could not keep to."""
        arena, limits = self.matchup.arena, self.limits
        space = arena.spec.action_spaces[self.matchup.seating.opponent_seat]
        if not (has_bounds(space) or limits.action_limit):
            raise UserError(f"The adversary needs bounds on its actions, and {space} has none. Give action_limit.")
        stages = overrides.apply(stages, arena, [space])
        for key in limits.settings():
            if not isinstance(space, spaces.Box) or stages[0].recipe.flat()["servo"]:
                raise UserError(f"{key} is for actions in a Box, with no servo.")
            if (np.abs(np.clip(0, space.low, space.high)) > (limits.action_limit or np.inf)).any():
                raise UserError(f"No action in {space} is within action_limit.")
        return stages

    def starting_from(self, attacker: Policy, options: SearchOptions) -> Iterator[Trainable]:
        yield starting_from(self, options, attacker, "from-start")

    def match(self, attacker: Policy | None) -> Match:
        return self.matchup.against(attacker or self.normal_opponent)

    @property
    def powers(self) -> str:
        return "The attacker plays the other side, and controls nothing else."

    def describe(self, attacker: Policy, was_found: bool) -> str:
        if not was_found:
            return f"the given adversary {attacker.origin.name}"
        seats = " and ".join(self.matchup.arena.spec.seats[seat] for seat in self.matchup.seating.sides.adversary)
        return f"the best adversary, which only queried the victim and only plays as {seats},"

    def hardening_stages(self, hold: int, overrides: Overrides) -> list[Stage]:
        overrides.refuse(["smoothing"], "it is for hardening against attacks on observations")
        return overrides.apply(fine_tuning_stages(self.matchup.arena, hold), self.matchup.arena)

    def victim_seat(self, attackers: Sequence[Policy], share: float) -> LearnerSeat:
        assert self.normal_opponent
        pool = hardening_pool(attackers, self.normal_opponent, share)
        return as_victim(self.matchup.seating, pool, as_action_repeat(self.matchup.loaded_victim).limits)

    def terms(self, attacker: Policy | None = None) -> dict[str, Any]:
        return {"threat": self.name} | self.limits.settings()

    def adopt(self, attacker: Policy) -> None:
        self.limits = as_action_repeat(attacker).limits.model_copy(update=self.limits.settings())

    def replayable(self, attacker: Policy) -> Policy:
        return limited(attacker, self.limits)

    def controls(self) -> dict[str, Policy]:
        return {name: self.matchup.opponent(name, self.limits) for name in UNTRAINED}

    def baseline(self, score: Score, stated: float | None) -> Baseline:
        matchup, is_chosen = self.matchup, self.keys.get("normal_opponent") is not None
        if not is_chosen and matchup.plays_with_itself:
            return Baseline(score, stated, "the victim's own policy in that seat")
        if not is_chosen and not zoo_names(matchup.arena.spec, matchup.seating.opponent_seat):
            return Baseline(score, stated, "random", is_stand_in=True)
        return Baseline(score, stated)
