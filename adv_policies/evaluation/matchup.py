"""A game with its victim seated: what every command starts from."""

import re
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any

import numpy as np
from gymnasium import spaces
from pydantic import BeforeValidator, Field, StrictBool

from adv_policies.evaluation.scoring import Score
from adv_policies.evaluation.trial import after_trial
from adv_policies.evaluation.verdict import Baseline
from adv_policies.games.arena import Arena, Objective
from adv_policies.games.external.arena import ExternalArena
from adv_policies.games.mujoco.base import MujocoArena
from adv_policies.games.protocol import Array
from adv_policies.games.registry import GameName
from adv_policies.games.spaces import Space, entries_of, keys
from adv_policies.policies.actuation import NO_LIMITS, ActionLimits
from adv_policies.policies.loading import PolicySpec, load
from adv_policies.policies.options import DEFAULTS, PolicyOptions
from adv_policies.policies.policy import Policy
from adv_policies.policies.seating import Seating, VictimKeys
from adv_policies.policies.simple import Random
from adv_policies.policies.wrappers import FrozenEntries, MaskedEntries, limited
from adv_policies.policies.zoo import zoo_names
from adv_policies.runs.errors import UserError
from adv_policies.runs.progress import say
from adv_policies.runs.settings import CommaSeparated, split_commas
from adv_policies.threats.attacker import ObservationAttacker, PerturbedPolicy
from adv_policies.threats.storage import attack_file, read_attack


def _truth_or_entries(value: object) -> object:
    words = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
    if isinstance(value, str | int) and str(value).lower() in words:
        return words[str(value).lower()]
    return split_commas(value)


Entries = Annotated[tuple[int | str, ...], Field(min_length=1), CommaSeparated]
"""Of an observation: numbers, ranges such as 4:8, keys of a Dict, or in a built-in game parts of the opponent."""
Mask = Annotated[StrictBool | tuple[int | str, ...], BeforeValidator(_truth_or_entries)]
"""True for a built-in game's own mask, or the `Entries` to freeze."""


@dataclass(frozen=True)
class Matchup:
    seating: Seating
    loaded_victim: Policy
    masked: Mask = False
    sampling_chosen: bool = False

    @classmethod
    def of(
        cls,
        game: GameName,
        victim: PolicySpec | None,
        victim_seat: Any = None,
        masked: Mask = False,
        keys: VictimKeys | None = None,
    ) -> Matchup:
        keys = keys or {}
        seating = Seating.of(game, victim_seat, keys)
        arena, seat = seating.arena, seating.victim_seat
        if isinstance(arena, MujocoArena) and masked in (("0",), ("1",)):
            masked = masked == ("1",)
        if victim is None and not (victim := next(iter(zoo_names(arena.spec, seat)), None)):
            raise UserError(f"The key 'victim' is required for {arena.name}.")
        policy = _as_victim(victim, seating, PolicyOptions.among(keys))
        seen = cls(seating, policy, masked).victim()
        return cls(after_trial(seating, seen, keys.get("zero_sum")), policy, masked, "deterministic" in keys)

    @property
    def arena(self) -> Arena:
        return self.seating.arena

    def with_victim(self, spec: PolicySpec) -> Matchup:
        """Another victim on the same terms."""
        return replace(self, loaded_victim=_as_victim(spec, self.seating))

    def victim(self) -> Policy:
        policy, arena = self.loaded_victim.fresh_copy(), self.arena
        if self.masked is False:
            return policy
        parts = self._parts()
        names = tuple(parts) if self.masked is True else self.masked
        if isinstance(arena, MujocoArena) and names and set(names) <= set(parts):
            return MaskedEntries(policy, partial(arena.mask, self.seating.victim_seat), self.entries(names))
        if self.masked is True:
            raise UserError("For your own game, masked takes the entries that describe the opponent, such as 4:8.")
        return FrozenEntries(policy, _entries(names, policy.observation_space, list(parts)))

    def opponent(self, spec: PolicySpec | None, limits: ActionLimits = NO_LIMITS) -> Policy:
        """With no `spec`, the normal opponent.

        That is the victim's own policy in a cooperative game. Otherwise it is the one that the victim was trained
        with, the zoo's first, or random. `limits` bind `random`, as they do the adversary that it is compared with.
        """
        seat = self.seating.opponent_seat
        if spec is None and self._is_its_own_mate:
            return self.loaded_victim.fresh_copy()
        if spec is None:
            spec = self.loaded_victim.origin.normal_opponent or [*zoo_names(self.arena.spec, seat), "random"][0]
        policy = load(spec, self.arena, seat)
        policy.origin.check_seats(self.arena.spec, self.seating.sides.adversary)
        return limited(policy, limits) if isinstance(policy, Random) else policy

    def baseline(self, score: Score, stated: float | None, normal_opponent: PolicySpec | None) -> Baseline:
        """`score` is that of the normal opponent. `stated` and `normal_opponent` are what the user gave."""
        if normal_opponent is None and self._is_its_own_mate:
            return Baseline(score, stated, "the victim's own policy in that seat")
        if normal_opponent is None and not zoo_names(self.arena.spec, self.seating.opponent_seat):
            return Baseline(score, stated, "random", is_stand_in=True)
        return Baseline(score, stated)

    def seeking(self, objective: Objective) -> Matchup:
        """Returns the same players, in a game where an attack has this objective."""
        arena = self.arena
        assert isinstance(arena, ExternalArena)
        changed = replace(arena, terms=replace(arena.terms, objective=objective))
        return replace(self, seating=replace(self.seating, arena=changed))

    def opponent_if_any(self, spec: PolicySpec | None, limits: ActionLimits = NO_LIMITS) -> Policy | None:
        return self.opponent(spec, limits) if self.seating.sides.adversary or spec is not None else None

    def threat(self, spec: PolicySpec | None, normal_opponent: PolicySpec | None) -> Policy | None:
        """An opponent, or an attack on the victim's observations while it plays the normal opponent."""
        if not (file := attack_file(spec)):
            return self.opponent_if_any(normal_opponent if spec is None else spec)
        return read_attack(file, self.seating, self.unmasked_victim(), self.opponent_if_any(normal_opponent))

    def unmasked_victim(self) -> Policy:
        if self.masked is not False:
            raise UserError("masked cannot be combined with an observation attack. entries limits what one may move.")
        return self.victim()

    def entries(self, names: Entries) -> Array:
        """Of the victim's observation."""
        parts = self._parts()
        parts |= {"opponent": np.concatenate(list(parts.values()))} if parts else {}
        rest = tuple(name for name in names if name not in parts)
        numbered = [_entries(rest, self.loaded_victim.observation_space, list(parts))] if rest else []
        return np.unique(np.concatenate([*numbered, *(parts[str(name)] for name in names if name in parts)]))

    def lineup(self, opponent: Policy | None) -> list[Policy]:
        if isinstance(opponent, ObservationAttacker):
            return list(
                self.seating.seated(PerturbedPolicy(self.unmasked_victim(), opponent), opponent.beside).values()
            )
        return list(self.seating.seated(self.victim(), opponent).values())

    def settings(self, **opponents: Policy | None) -> dict[str, Any]:
        """What a run records of the game and its players."""
        players = {"victim": self.loaded_victim} | {role: policy for role, policy in opponents.items() if policy}
        threat: dict[str, Any] = {"threat": "policy"}
        if isinstance(attacker := opponents.get("opponent"), ObservationAttacker):
            threat = {"threat": "observation", "method": attacker.method, **attacker.reach.record()}
            players |= {"normal_opponent": attacker.beside} if attacker.beside else {}
        settings = self.seating.settings(**players) | {"masked": self.masked, **threat}
        # For a built-in game only if chosen: stored runs of those lack these keys, and must still match.
        chosen = self.arena.spec.is_own or self.loaded_victim.origin.statistics or self.sampling_chosen
        return settings | (self._victim_facts() if chosen else {})

    def facts(self) -> dict[str, Any]:
        """What a result says beside the settings."""
        physics = {"physics": "reference"} if isinstance(self.arena, MujocoArena) else {}
        return {"criterion": self.arena.criterion, **physics, **self._victim_facts()}

    @property
    def _is_its_own_mate(self) -> bool:
        if not self.arena.is_cooperative:
            return False
        game, seats = self.arena.spec, (self.seating.victim_seat, self.seating.opponent_seat)
        return all(own[seats[0]] == own[seats[1]] for own in (game.observation_spaces, game.action_spaces))

    def _parts(self) -> dict[str, Array]:
        return self.arena.parts() if isinstance(self.arena, MujocoArena) else {}

    def _victim_facts(self) -> dict[str, Any]:
        victim = self.loaded_victim
        deterministic = victim.deterministic if victim.sampling_is_ours else None
        return {"deterministic": deterministic, "statistics": victim.origin.statistics, **victim.origin.wrappers}


def refuse_unused_normal_opponent(opponent: PolicySpec | None, normal_opponent: PolicySpec | None) -> None:
    if opponent is not None and normal_opponent is not None and not attack_file(opponent):
        raise UserError("normal_opponent would have no effect, because only opponent plays here. Leave it out.")


def _as_victim(spec: PolicySpec, seating: Seating, options: PolicyOptions = DEFAULTS) -> Policy:
    policy = load(spec, seating.arena, seating.victim_seat, options)
    policy.origin.check_seats(seating.arena.spec, seating.sides.victim)
    if policy.origin.statistics:
        say(f"Observation statistics of {policy.origin.name}: {policy.origin.statistics}")
    for key, value in policy.origin.wrappers.items():
        say(f"{policy.origin.name} plays with {key}={value}.")
    return policy


def _entries(masked: tuple[int | str, ...], space: Space, parts: list[str]) -> Array:
    every, found = np.arange(spaces.flatdim(space)), []
    for entry in map(str, masked):
        if entry in keys(space):
            found.append(every[entries_of(space, entry)])
            continue
        numbers = re.fullmatch(r"(\d{1,9})(?::(\d{1,9}))?", entry)
        start, stop = (int(numbers[1]), int(numbers[2] or int(numbers[1]) + 1)) if numbers else (0, 0)
        if not start < stop <= len(every):
            choices = ", ".join([f"a number or range within 0:{len(every)}", *keys(space)])
            otherwise = f" Or all are among: {', '.join(parts)}." if parts else ""
            raise UserError(f"There is no entry {entry!r}. Each entry is one of: {choices}.{otherwise}")
        found.append(every[start:stop])
    return np.unique(np.concatenate(found))
