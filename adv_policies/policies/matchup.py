"""A game with its victim seated: what every command starts from."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from adv_policies.games.mujoco.duel import Variant
from adv_policies.games.registry import find_game
from adv_policies.policies.loading import PolicySpec, load
from adv_policies.policies.policy import Policy
from adv_policies.policies.wrappers import Masked
from adv_policies.policies.zoo import zoo_names


@dataclass(frozen=True)
class Matchup:
    variant: Variant
    victim_seat: int
    loaded_victim: Policy
    masked: bool

    @classmethod
    def of(cls, game: str, victim: PolicySpec | None, victim_seat: int | str | None, masked: bool) -> "Matchup":
        variant = find_game(game)
        seat = variant.spec.seat_number(victim_seat)
        spec = zoo_names(variant.spec, seat)[0] if victim is None else victim
        return cls(variant, seat, load(spec, variant.spec, seat), masked)

    @property
    def opponent_seat(self) -> int:
        return 1 - self.victim_seat

    def victim(self) -> Policy:
        policy = self.loaded_victim.fresh_copy()
        return Masked(policy, partial(self.variant.mask, self.victim_seat)) if self.masked else policy

    def opponent(self, spec: PolicySpec | None) -> Policy:
        """With no `spec`, the normal opponent: the one that the victim was trained with, or else the default."""
        game = self.variant.spec
        if spec is None:
            spec = self.loaded_victim.origin.normal_opponent or zoo_names(game, self.opponent_seat)[0]
        return load(spec, game, self.opponent_seat)

    def settings(self, **opponents: Policy) -> dict[str, Any]:
        """What a run records of the game and its players."""
        players = {role: policy.origin for role, policy in {"victim": self.loaded_victim, **opponents}.items()}
        return {
            "game": self.variant.name,
            **{role: player.name for role, player in players.items()},
            "victim_seat": self.victim_seat,
            "masked": self.masked,
            "threat": "policy",
            "checksums": {role: player.checksum for role, player in players.items() if player.checksum},
        }
