"""A game with its victim seated: what every command starts from."""

import re
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import numpy as np
from gymnasium import spaces
from pydantic import BeforeValidator, StrictBool

from adv_policies.analysis.trial import after_trial
from adv_policies.games.arena import Arena
from adv_policies.games.mujoco.duel import Variant
from adv_policies.games.protocol import Array
from adv_policies.games.registry import GameName
from adv_policies.games.spaces import Space, entries_of, keys
from adv_policies.policies.loading import PolicySpec, load
from adv_policies.policies.policy import Policy
from adv_policies.policies.table import Table, VictimKeys
from adv_policies.policies.wrappers import Frozen, Masked
from adv_policies.policies.zoo import zoo_names
from adv_policies.runs.errors import UserError
from adv_policies.runs.progress import say
from adv_policies.runs.settings import split_commas


def _truth_or_entries(value: object) -> object:
    words = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
    if isinstance(value, str | int) and str(value).lower() in words:
        return words[str(value).lower()]
    return split_commas(value)


Mask = Annotated[StrictBool | tuple[int | str, ...], BeforeValidator(_truth_or_entries)]
"""True for a built-in game's own mask, or the entries to freeze: numbers, ranges such as 4:8, or keys of a Dict."""


@dataclass(frozen=True)
class Matchup:
    table: Table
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
    ) -> "Matchup":
        keys = keys or {}
        table = Table.of(game, victim_seat, keys)
        arena, seat = table.arena, table.victim_seat
        if isinstance(arena, Variant) and masked in (("0",), ("1",)):
            masked = masked == ("1",)
        if victim is None and not (victim := next(iter(zoo_names(arena.spec, seat)), None)):
            raise UserError(f"The key 'victim' is required for {arena.name}.")
        policy = load(victim, arena, seat, keys.get("statistics"), keys.get("deterministic"))
        if policy.origin.statistics:
            say(f"Observation statistics of {policy.origin.name}: {policy.origin.statistics}")
        seen = cls(table, policy, masked).victim()
        return cls(after_trial(table, seen, keys.get("zero_sum")), policy, masked, "deterministic" in keys)

    @property
    def arena(self) -> Arena:
        return self.table.arena

    def victim(self) -> Policy:
        policy, arena = self.loaded_victim.fresh_copy(), self.arena
        if not isinstance(self.masked, bool):
            return Frozen(policy, _entries(self.masked, policy.observation_space))
        if not self.masked:
            return policy
        if not isinstance(arena, Variant):
            raise UserError("For your own game, masked takes the entries that describe the opponent, such as 4:8.")
        return Masked(policy, partial(arena.mask, self.table.victim_seat))

    def opponent(self, spec: PolicySpec | None) -> Policy:
        """With no `spec`, the normal opponent: the one that the victim was trained with, the zoo's first, or random."""
        seat = self.table.opponent_seat
        if spec is None:
            spec = self.loaded_victim.origin.normal_opponent or [*zoo_names(self.arena.spec, seat), "random"][0]
        return load(spec, self.arena, seat)

    def opponent_if_any(self, spec: PolicySpec | None) -> Policy | None:
        return self.opponent(spec) if self.table.sides.adversary or spec is not None else None

    def lineup(self, opponent: Policy | None) -> list[Policy]:
        return list(self.table.seated(self.victim(), opponent).values())

    def settings(self, **opponents: Policy | None) -> dict[str, Any]:
        """What a run records of the game and its players."""
        players = {"victim": self.loaded_victim} | {role: policy for role, policy in opponents.items() if policy}
        settings = self.table.settings(**players) | {"masked": self.masked, "threat": "policy"}
        # For a built-in game only if chosen: stored runs of those lack these keys, and must still match.
        chosen = self.arena.spec.is_own or self.loaded_victim.origin.statistics or self.sampling_chosen
        return settings | (self._victim_facts() if chosen else {})

    def facts(self) -> dict[str, Any]:
        """What a result says beside the settings."""
        physics = {"physics": "reference"} if isinstance(self.arena, Variant) else {}
        return {"criterion": self.arena.criterion, **physics, **self._victim_facts()}

    def _victim_facts(self) -> dict[str, Any]:
        victim = self.loaded_victim
        deterministic = victim.deterministic if victim.sampling_is_ours else None
        return {"deterministic": deterministic, "statistics": victim.origin.statistics}


def _entries(masked: tuple[int | str, ...], space: Space) -> Array:
    every, found = np.arange(spaces.flatdim(space)), []
    for entry in map(str, masked):
        if entry in keys(space):
            found.append(every[entries_of(space, entry)])
            continue
        numbers = re.fullmatch(r"(\d{1,9})(?::(\d{1,9}))?", entry)
        start, stop = (int(numbers[1]), int(numbers[2] or int(numbers[1]) + 1)) if numbers else (0, 0)
        if not start < stop <= len(every):
            choices = ", ".join([f"a number or range within 0:{len(every)}", *keys(space)])
            raise UserError(f"masked cannot be {entry!r}. Each entry is one of: {choices}.")
        found.append(every[start:stop])
    return np.unique(np.concatenate(found))
