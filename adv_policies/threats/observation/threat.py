"""Defines the threat model in which, at every step, the attacker perturbs what the victim is about to observe."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, cast

import numpy as np
from gymnasium.spaces import flatdim

from adv_policies.evaluation.matchup import Match
from adv_policies.policies.loading import PolicySpec, attacker_file
from adv_policies.policies.policy import Policy
from adv_policies.policies.simple import Zero
from adv_policies.policies.wrappers import as_action_repeat
from adv_policies.runs.errors import NotApplicableError, UserError
from adv_policies.search.candidates import START_STREAM, Candidate, Fixed, Learned
from adv_policies.threats.base import AttackMethod, SearchOptions, ThreatModel
from adv_policies.threats.observation.attacker import ObservationAttacker, PerturbedPolicy
from adv_policies.threats.observation.bounds import PerturbationBounds
from adv_policies.threats.observation.perturbations import PERTURBATIONS, Identity
from adv_policies.threats.observation.perturbed_game import PerturbedArena
from adv_policies.threats.observation.storage import ATTACK, read_attack, save_attack
from adv_policies.training.learner_seat import LearnerSeat
from adv_policies.training.overrides import BODY_KEYS, Overrides
from adv_policies.training.pool import hardening_pool
from adv_policies.training.presets import (
    continued_stages,
    observation_attack_stages,
    observation_hardening_stages,
    rare_failure_stages,
)
from adv_policies.training.recipe import Stage, recorded

MOST_DECISIONS = 4096
"""A learned attack is left out if its action is larger than this, because PPO would not learn it in time."""
NO_BODY_KEYS = "it is not used where observations are attacked"


def perturbing(method: str, threat: ObservationThreat, options: SearchOptions) -> Iterator[Candidate]:
    """Enters one of `PERTURBATIONS` in the search. If it has decisions to make, PPO learns them."""
    if options.is_hardening and method == "critic":  # A fine-tuned victim keeps no critic to attack.
        return
    perturbation = PERTURBATIONS[method](threat.bounds, victim := threat.matchup.victim())
    if perturbation.decision_size > MOST_DECISIONS:
        raise NotApplicableError(f"it would have more than {MOST_DECISIONS:,} numbers to choose")
    arena, stream = threat.matchup.arena, list(PERTURBATIONS).index(method)
    if options.recipe not in ("auto", "fast", "careful"):
        raise UserError(f"recipe={options.recipe} is for an adversarial policy. For observations use fast or careful.")
    usual = _stages(threat, options, observation_attack_stages(arena, options.recipe))
    if not perturbation.decision_size:
        details: dict[str, Any] = {"victim_access": perturbation.victim_access, "control": perturbation.control}
        yield Fixed(
            method, method, ObservationAttacker(method, threat.bounds, victim), settings=recorded(usual), **details
        )
        return
    yield _learned(threat, options, method, method, usual, stream=stream)
    if options.recipe == "auto":
        careful = _stages(threat, options, observation_attack_stages(arena, "careful"))
        yield _learned(
            threat, options, f"{method}-careful", method, careful, stream=10 + stream, priority=2 - (method == "pa_ad")
        )
        if arena.judging.seeks_failures:
            yield _learned(
                threat, options, f"{method}-rare_failure", method, rare_failure_stages(usual), stream=20 + stream
            )


def _stages(threat: ObservationThreat, options: SearchOptions, stages: Sequence[Stage]) -> list[Stage]:
    options.overrides.refuse(BODY_KEYS, NO_BODY_KEYS)
    return options.overrides.apply(stages, threat.matchup.arena)


def _learned(
    threat: ObservationThreat, options: SearchOptions, name: str, method: str, stages: Sequence[Stage], **details: Any
) -> Learned:
    seating, victim = threat.matchup.seating, threat.matchup.victim()
    perturbation = PERTURBATIONS[method](threat.bounds, victim)
    arena, players = PerturbedArena.of(seating, perturbation), seating.seated(victim, threat.normal_opponent)
    seat = LearnerSeat(arena, arena.attackers, seating.victim_seat, players, hostile=True, can_foul=True)
    details |= {"victim_access": perturbation.victim_access, "settings": recorded(stages)}
    attacker = partial(ObservationAttacker, method, threat.bounds, victim)
    return Learned(name, method, lambda: seat, stages, attacker, grows_its_batch=options.grows_batches, **details)


class ObservationThreat(ThreatModel):
    name, title, implied_by = "observation", "an attack on observations", ("eps",)
    own_keys = "eps", "units", "entries"
    methods: ClassVar[dict[str, AttackMethod]] = {name: partial(perturbing, name) for name in PERTURBATIONS}

    @cached_property
    def bounds(self) -> PerturbationBounds:
        self._refuse_a_mask()
        if self.keys.get("eps") is None:
            raise UserError("threat=observation needs eps: how far each entry may be moved.")
        return self._bounds(self.keys)

    @classmethod
    def holds(cls, spec: PolicySpec) -> bool:
        return attacker_file(spec, ATTACK) is not None

    def load(self, spec: PolicySpec) -> Policy:
        self._refuse_a_mask()
        return read_attack(cast(Path, attacker_file(spec, ATTACK)), self.matchup.seating, self.matchup.victim())

    def save(self, path: Path, attacker: Policy) -> None:
        save_attack(path, _cast(attacker), self.matchup.seating)

    def match(self, attacker: Policy | None) -> Match:
        if attacker is None:
            return self.matchup.against(self.normal_opponent)
        self._refuse_a_mask()
        victim, caption = (
            PerturbedPolicy(self.matchup.victim(), _cast(attacker)),
            f"{_cast(attacker).method} at eps {_cast(attacker).bounds.strength}",
        )
        policies = list(self.matchup.seating.seated(victim, self.normal_opponent).values())
        return Match(self.matchup, policies, self.normal_opponent, caption)

    @property
    def powers(self) -> str:
        return f"In each observation the attacker may move {self.bounds}: {', '.join(self.bounds.ranges)}."

    def describe(self, attacker: Policy, was_found: bool) -> str:
        return f"{_cast(attacker).method}, which moves {self.bounds},"

    def hardening_stages(self, hold: int, overrides: Overrides) -> list[Stage]:
        overrides.refuse(BODY_KEYS, NO_BODY_KEYS)
        return overrides.apply(observation_hardening_stages(self.matchup.arena, hold), self.matchup.arena)

    def victim_seat(self, attackers: Sequence[Policy], share: float) -> LearnerSeat:
        seating, victim, bounds = self.matchup.seating, self.matchup.loaded_victim, self.bounds
        # A fine-tuned victim has no critic to attack. The largest change of action stands in for that attack.
        usable = [
            ObservationAttacker("mad", bounds, victim) if _cast(x).method == "critic" else x.fresh_copy()
            for x in attackers
        ]
        pool = hardening_pool(usable, Zero(victim.observation_space, usable[0].action_space), share)
        arena = PerturbedArena.of(seating, Identity(bounds, victim))
        players = seating.seated(None, self.normal_opponent) | {seat: pool.fresh_copy() for seat in arena.attackers}
        radii = np.bincount(bounds.entries, bounds.radii, flatdim(victim.observation_space))
        limits = as_action_repeat(victim).limits
        return LearnerSeat(arena, seating.sides.victim, arena.attackers[0], players, limits=limits, radii=radii)

    def terms(self, attacker: Policy | None = None) -> dict[str, Any]:
        if attacker is None:
            return {"threat": self.name} | self.bounds.record()
        return {"threat": self.name} | {"method": _cast(attacker).method, **_cast(attacker).bounds.record()}

    def adopt(self, attacker: Policy) -> None:
        self.bounds = bounds = _cast(attacker).bounds
        given = {key: self.keys[key] for key in self.own_keys if self.keys.get(key)}
        if given and self._bounds(bounds.record() | given).record() != bounds.record():
            advice = "Leave out eps, units and entries, or the adversary"
            raise UserError(f"{attacker.origin.name} moves {bounds}. {advice}.")

    def replayable(self, attacker: Policy) -> Policy:
        old = _cast(attacker)
        if old.bounds.record() != self.bounds.record():
            raise UserError(f"{old.origin.name} moves {old.bounds}, and this audit {self.bounds}.")
        return self.strengthened(old)

    def strengthened(self, attacker: Policy) -> Policy:
        # The attack takes this victim's radii, which differ if the victim was trained under another normalisation.
        old = _cast(attacker)
        if old.network and not np.array_equal(old.bounds.entries, self.bounds.entries):
            return ObservationAttacker("random", self.bounds, self.matchup.victim())  # Its network moves other entries.
        again = ObservationAttacker(old.method, self.bounds, self.matchup.victim(), old.network)
        again.origin = old.origin
        return again

    def starting_from(self, attacker: Policy, options: SearchOptions) -> Iterator[Learned]:
        if network := _cast(attacker).network:
            name = (
                "careful" if network.hold < observation_attack_stages(self.matchup.arena)[0].recipe.env.hold else "fast"
            )
            usual = _stages(self, options, observation_attack_stages(self.matchup.arena, name))
            stages = continued_stages(usual[-1].recipe, network.hold)
            yield _learned(
                self, options, "from-start", _cast(attacker).method, stages, start=network, stream=START_STREAM
            )

    def can_attack(self, attacker: Policy) -> bool:
        with suppress(NotApplicableError):
            return bool(PERTURBATIONS[_cast(attacker).method](self.bounds, self.matchup.loaded_victim))
        return False

    def _refuse_a_mask(self) -> None:
        if self.matchup.masked is not False:
            raise UserError("masked cannot be combined with an observation attack. entries limits what one may move.")

    def _bounds(self, keys: Mapping[str, Any]) -> PerturbationBounds:
        entries = self.matchup.entries(keys["entries"]) if keys.get("entries") else None
        eps, size = keys["eps"], flatdim(self.matchup.loaded_victim.observation_space)
        if isinstance(eps, dict):
            by_entry = np.zeros(size)
            for names, value in eps.items():
                by_entry[self.matchup.entries(tuple(names.split(",")))] = value
            eps = tuple(by_entry.tolist())
        if isinstance(eps, tuple) and len(eps) != size:
            raise UserError(
                f"eps has {len(eps)} values, and the observation has {size} entries. For a margin, use audit."
            )
        return PerturbationBounds.of(self.matchup.victim(), eps, keys.get("units"), entries)


def _cast(attacker: Policy) -> ObservationAttacker:
    return cast(ObservationAttacker, attacker)
