"""A matchup is a game with its victim seated. Every command on games starts from one."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from adv_policies.evaluation.criterion import Criterion
from adv_policies.evaluation.trial import play_trial
from adv_policies.games.arena import Arena
from adv_policies.games.entries import Entries, Mask, entry_indices
from adv_policies.games.judging import Objective
from adv_policies.games.protocol import Array
from adv_policies.games.registry import GameName
from adv_policies.policies.actuation import NO_LIMITS, ActionLimits
from adv_policies.policies.loading import PolicySpec, load
from adv_policies.policies.options import DEFAULTS, PolicyOptions
from adv_policies.policies.policy import Policy
from adv_policies.policies.seating import GameKeys, Seating
from adv_policies.policies.simple import Random
from adv_policies.policies.wrappers import FrozenEntries, MaskedEntries, limited
from adv_policies.policies.zoo import zoo_names
from adv_policies.runs.errors import UserError
from adv_policies.runs.progress import say


class Match(NamedTuple):
    """A game with a policy in every seat, ready to be scored or filmed."""

    matchup: Matchup
    policies: list[Policy]
    opponent: Policy | None
    attack: str = ""
    """A caption for an attack that takes no seat of its own, such as "mad at eps 0.1"."""


@dataclass(frozen=True)
class Matchup:
    seating: Seating
    loaded_victim: Policy
    """The victim as it was loaded, with no mask."""
    masked: Mask = False
    sampling_chosen: bool = False
    """Whether the user gave `deterministic`."""

    @classmethod
    def of(
        cls, game: GameName, victim: PolicySpec | None, keys: GameKeys | None = None, masked: Mask = False
    ) -> Matchup:
        seating = Seating.of(game, keys := keys or {})
        arena = seating.arena
        if arena.bodies and masked in (("0",), ("1",)):
            masked = masked == ("1",)
        if victim is None and not (victim := next(iter(zoo_names(arena.spec, seating.victim_seat)), None)):
            raise UserError(f"The key 'victim' is required for {arena.name}.")
        untried = cls(seating, _as_victim(victim, seating, PolicyOptions.among(keys)), masked, "deterministic" in keys)
        trial = partial(play_trial, seating, untried.victim())
        return untried.in_arena(arena.judged_after(trial, keys.get("zero_sum")))

    @property
    def arena(self) -> Arena:
        return self.seating.arena

    @property
    def criterion(self) -> Criterion:
        return Criterion.of(self.arena.judging)

    @property
    def plays_with_itself(self) -> bool:
        """Whether the game is cooperative, and the victim's own policy fits its team mate's seat."""
        if not self.arena.judging.is_cooperative:
            return False
        game, seats = self.arena.spec, (self.seating.victim_seat, self.seating.opponent_seat)
        return all(spaces[seats[0]] == spaces[seats[1]] for spaces in (game.observation_spaces, game.action_spaces))

    def check_baseline(self, stated: float | None) -> None:
        if stated is not None:
            self.criterion.check_baseline(stated, self.arena.name)

    def in_arena(self, arena: Arena) -> Matchup:
        """Returns the same players in another version of the game."""
        return replace(self, seating=replace(self.seating, arena=arena))

    def seeking(self, objective: Objective) -> Matchup:
        return self.in_arena(self.arena.seeking(objective))

    def with_victim(self, spec: PolicySpec) -> Matchup:
        return replace(self, loaded_victim=_as_victim(spec, self.seating))

    def victim(self) -> Policy:
        """Returns a fresh copy of the victim, behind its mask if it has one."""
        policy, bodies = self.loaded_victim.fresh_copy(), self.arena.bodies
        if self.masked is False:
            return policy
        parts = list(self._opponent_parts())
        names = tuple(parts) if self.masked is True else self.masked
        if bodies and names and set(names) <= set(parts):
            return MaskedEntries(policy, partial(bodies.mask, self.seating.victim_seat), self.entries(names))
        if self.masked is True:
            raise UserError("For your own game, masked takes the entries that describe the opponent, such as 4:8.")
        return FrozenEntries(policy, entry_indices(names, policy.observation_space, parts))

    def opponent(self, spec: PolicySpec | None, limits: ActionLimits = NO_LIMITS) -> Policy:
        """Loads a policy for the other side. With no `spec`, it returns the normal opponent.

        That is the victim's own policy in a cooperative game. Otherwise it is the one that the victim was trained
        with, the zoo's first, or random. `limits` bind `random`, as they do the adversary that it is compared with.
        """
        seat = self.seating.opponent_seat
        if spec is None and self.plays_with_itself:
            return self.loaded_victim.fresh_copy()
        if spec is None:
            spec = self.loaded_victim.origin.normal_opponent or [*zoo_names(self.arena.spec, seat), "random"][0]
        policy = load(spec, self.arena, seat)
        policy.origin.check_seats(self.arena.spec, self.seating.sides.adversary)
        return limited(policy, limits) if isinstance(policy, Random) else policy

    def against(self, opponent: Policy | None) -> Match:
        return Match(self, list(self.seating.seated(self.victim(), opponent).values()), opponent)

    def entries(self, names: Entries) -> Array:
        """Returns the indices in the victim's observation that `names` stand for."""
        parts = self._opponent_parts()
        parts |= {"opponent": np.concatenate(list(parts.values()))} if parts else {}
        rest = tuple(name for name in names if name not in parts)
        numbered = [entry_indices(rest, self.loaded_victim.observation_space, list(parts))] if rest else []
        return np.unique(np.concatenate([*numbered, *(parts[str(name)] for name in names if name in parts)]))

    def settings(self, **opponents: Policy | None) -> dict[str, Any]:
        """Returns what a run records of the game and its players, to tell it from another run."""
        victim = self.loaded_victim
        players = {"victim": victim} | {role: policy for role, policy in opponents.items() if policy}
        deterministic = victim.deterministic if victim.sampling_is_ours else None
        acting = {"deterministic": deterministic, "deterministic_given": self.sampling_chosen}
        wrappers = {"statistics": victim.origin.statistics, **victim.origin.wrappers}
        return self.seating.settings(**players) | {"masked": self.masked} | acting | wrappers

    def _opponent_parts(self) -> dict[str, Array]:
        return self.arena.bodies.opponent_parts() if self.arena.bodies else {}


def _as_victim(spec: PolicySpec, seating: Seating, options: PolicyOptions = DEFAULTS) -> Policy:
    policy = load(spec, seating.arena, seating.victim_seat, options)
    policy.origin.check_seats(seating.arena.spec, seating.sides.victim)
    if policy.origin.statistics:
        say(f"VecNormalize statistics used for {policy.origin.name}: {policy.origin.statistics}")
    for key, value in policy.origin.wrappers.items():
        say(f"{policy.origin.name} plays with {key}={value}.")
    return policy
