"""Defines the threat models `force`, `action` and `dynamics`, which differ only in their disturbance."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, cast

import numpy as np

from adv_policies.evaluation.matchup import Match, Matchup
from adv_policies.evaluation.play import play
from adv_policies.evaluation.scoring import SeedStream
from adv_policies.games.protocol import Array
from adv_policies.policies import sources
from adv_policies.policies.loading import PolicySpec, attacker_file
from adv_policies.policies.policy import Policy
from adv_policies.policies.wrappers import ActionRepeat, as_action_repeat
from adv_policies.runs.errors import UserError
from adv_policies.runs.naming import CODE, resolve_function
from adv_policies.runs.settings import validate_keys
from adv_policies.search.candidates import Trainable
from adv_policies.threats.base import AttackMethod, SearchOptions, ThreatModel
from adv_policies.threats.disturbance.action import DELAY, ActionFault
from adv_policies.threats.disturbance.attacker import DISTURBANCE, Disturber, Scripted, read_disturber, save_disturber
from adv_policies.threats.disturbance.base import CONSTANT, RANDOM, Disturbance
from adv_policies.threats.disturbance.dynamics import CORNERS, Dynamics
from adv_policies.threats.disturbance.force import Force
from adv_policies.threats.disturbance.game import DisturbedArena
from adv_policies.threats.disturbance.methods import evolution, linear, ppo, starting_from, usual_tests
from adv_policies.threats.keys import DisturbanceKeys
from adv_policies.training.learner_seat import LearnerSeat
from adv_policies.training.overrides import BODY_KEYS, Overrides
from adv_policies.training.pool import hardening_pool
from adv_policies.training.presets import observation_hardening_stages
from adv_policies.training.recipe import Stage

WATCHED_EPISODES, WATCHED_STEPS = 4, 300
"""A few short episodes show how an attacker acts, and what it typically observes."""


class DisturbanceThreat(ThreatModel):
    disturbance: ClassVar[type[Disturbance]]
    needs_its_limits_to_replay = True

    def __init__(self, matchup: Matchup, keys: Mapping[str, Any]) -> None:
        super().__init__(matchup, keys)
        self._arenas: dict[str, DisturbedArena] = {}
        """The games made so far, by their limits. Each keeps its environments for scoring, which are slow to start."""
        if code := keys.get("apply_force"):
            sources.note_given(resolve_function("apply_force", code).name, code)

    @property
    def arena(self) -> DisturbedArena:
        """The game under this threat's own limits."""
        return self._judged(self._own_arena)

    @cached_property
    def typical_observations(self) -> Array:
        """What the attacker observes while it disturbs the victim at random."""
        noise = ActionRepeat(Scripted(self.arena, np.full(self.arena.disturbance.size, np.nan)), 10)
        return np.concatenate(self._watch(Disturber(RANDOM, self.arena, noise), 0)[0])

    @classmethod
    def holds(cls, spec: PolicySpec) -> bool:
        file = attacker_file(spec, DISTURBANCE)
        return bool(file and DISTURBANCE.read(file)[0].get("threat") == cls.name)

    def load(self, spec: PolicySpec) -> Policy:
        file = cast(Path, attacker_file(spec, DISTURBANCE))
        return read_disturber(
            file, lambda keys: self._arena_for(validate_keys(DisturbanceKeys, keys)), self.keys.get("apply_force")
        )

    def save(self, path: Path, attacker: Policy) -> None:
        save_disturber(path, self.name, _cast(attacker))

    def match(self, attacker: Policy | None) -> Match:
        normal = self.matchup.against(self.normal_opponent)
        if attacker is None:
            return normal
        arena, eps = self._judged(_cast(attacker).arena), self.terms(attacker).get("eps")
        policies = [*normal.policies, *(attacker.fresh_copy() for _ in arena.attackers)]
        caption = f"{self.name}, {_cast(attacker).method}" + (f", eps {eps:g}" if eps is not None else "")
        return Match(self.matchup.in_arena(arena), policies, self.normal_opponent, caption)

    @property
    def powers(self) -> str:
        return f"The attacker may {self.arena.disturbance}."

    def describe(self, attacker: Policy, was_found: bool) -> str:
        method, disturbance = _cast(attacker).method, _cast(attacker).arena.disturbance
        learned = {"linear": "a linear rule", "ppo": "a learned attacker"}.get(method, "the attacker")
        return f"{disturbance.test_names.get(method, learned)}, allowed to {disturbance},"

    def behaviour(self, attacker: Policy, seed: int) -> str:
        observations, decisions = self._watch(attacker, seed)
        disturbance = _cast(attacker).arena.disturbance
        sensed = [seen[:, seen.shape[1] - disturbance.sensed_size :] for seen in observations]
        return f"The attacker {disturbance.in_words(decisions, sensed)}."

    def hardening_stages(self, hold: int, overrides: Overrides) -> list[Stage]:
        overrides.refuse([*BODY_KEYS, "smoothing"], f"it is not used against {self.title}")
        stages = observation_hardening_stages(self.matchup.arena, hold)
        return overrides.apply([x.but(smoothing=0) for x in stages], self.matchup.arena)

    def victim_seat(self, attackers: Sequence[Policy], share: float) -> LearnerSeat:
        seating, arena = self.matchup.seating, self.arena
        pool = hardening_pool(attackers, Scripted(arena, np.zeros(arena.disturbance.size)), share)
        players = seating.seated(None, self.normal_opponent) | {seat: pool.fresh_copy() for seat in arena.attackers}
        limits = as_action_repeat(self.matchup.loaded_victim).limits
        return LearnerSeat(arena, seating.sides.victim, arena.attackers[0], players, limits=limits)

    def terms(self, attacker: Policy | None = None) -> dict[str, Any]:
        if attacker is None:
            return {"threat": self.name} | self.arena.disturbance.record()
        return {"threat": self.name, "method": _cast(attacker).method} | _cast(attacker).arena.disturbance.record()

    def code_checksums(self, attacker: Policy | None = None) -> dict[str, str]:
        return {"apply_force": CODE} if (_cast(attacker).arena if attacker else self.arena).disturbance.code else {}

    def adopt(self, attacker: Policy) -> None:
        disturbance = _cast(attacker).arena.disturbance
        code = {"apply_force": found.value} if (found := disturbance.code) else {}
        given = {key: self.keys[key] for key in self.own_keys if self.keys.get(key) is not None}
        if given:
            self.keys = {**self.keys, **disturbance.record(), **code, **given}
        else:
            self._own_arena = _cast(attacker).arena

    def replayable(self, attacker: Policy) -> Policy:
        """Returns an earlier attacker at this threat's strength. Its other limits must be the same."""
        old, new = _cast(attacker).arena.disturbance, self.arena.disturbance
        fixed = [(x.size, x.record().get("body"), list(x.record().get("ranges", ()))) for x in (old, new)]
        if fixed[0] != fixed[1]:
            raise UserError(f"{attacker.origin.name} was found when it could {old}, and here it may {new}.")
        again = Disturber(_cast(attacker).method, self.arena, _cast(attacker).policy)
        again.origin = attacker.origin
        return again

    def starting_from(self, attacker: Policy, options: SearchOptions) -> Iterator[Trainable]:
        return starting_from(self, options, _cast(attacker))

    @cached_property
    def _own_arena(self) -> DisturbedArena:
        if isinstance(self.keys.get("eps"), tuple | dict):
            raise UserError(f"For {self.title}, eps is one number. Only audit takes several, to find the margin.")
        return self._arena_for(self.keys)

    def _arena_for(self, keys: Mapping[str, Any]) -> DisturbedArena:
        disturbance = self.disturbance(self.matchup.seating, keys)
        if (name := json.dumps(disturbance.record())) not in self._arenas:
            self._arenas[name] = DisturbedArena.of(self.matchup.seating, disturbance)
        return self._arenas[name]

    def _judged(self, arena: DisturbedArena) -> DisturbedArena:
        """Returns the game with this threat's objective, which an audit's second search changes."""
        return (
            arena if arena.judging == self.matchup.arena.judging else replace(arena, judging=self.matchup.arena.judging)
        )

    def _watch(self, attacker: Policy, seed: int) -> tuple[list[Array], list[Array]]:
        """Returns the attacker's observations and decisions in each of a few episodes."""
        match, seen, decided = self.match(attacker), defaultdict(list), defaultdict(list)
        game, seat = match.matchup.arena.for_scoring(WATCHED_EPISODES), _cast(attacker).arena.attackers[0]
        transitions = play(game, match.policies, WATCHED_EPISODES, SeedStream.WATCHING.seed(seed))
        latest: dict[int, Array] = {}
        for _, transition in zip(range(WATCHED_STEPS), transitions, strict=False):
            turn = transition.turns[seat]
            for row, observation, decision in zip(
                turn, game.observe(seat, turn), transition.actions[seat], strict=True
            ):
                seen[row].append(latest.get(row, observation))  # A decision was made on what the last step left.
                decided[row].append(decision)
                latest[row] = observation
        transitions.close()
        return list(map(np.array, seen.values())), list(map(np.array, decided.values()))


def _tests(*names: str) -> dict[str, AttackMethod]:
    return {name: partial(usual_tests, name) for name in names}


class ForceThreat(DisturbanceThreat):
    name, title, implied_by, disturbance = "force", "an attack by force", ("body", "apply_force"), Force
    own_keys = "eps", "body", "axes", "duty", "apply_force"
    methods: ClassVar[dict[str, AttackMethod]] = _tests(RANDOM, CONSTANT) | {"linear": linear, "ppo": ppo}


class ActionThreat(DisturbanceThreat):
    name, title, implied_by, disturbance = "action", "an attack on actions", ("delay",), ActionFault
    own_keys = "eps", "delay"
    methods: ClassVar[dict[str, AttackMethod]] = _tests(RANDOM, CONSTANT, DELAY) | {"ppo": ppo, "linear": linear}


class DynamicsThreat(DisturbanceThreat):
    name, title, implied_by, disturbance = "dynamics", "an attack on the dynamics", ("ranges",), Dynamics
    own_keys = ("ranges",)
    methods: ClassVar[dict[str, AttackMethod]] = _tests(RANDOM, CORNERS) | {"evolution": evolution}


def _cast(attacker: Policy) -> Disturber:
    return cast(Disturber, attacker)
