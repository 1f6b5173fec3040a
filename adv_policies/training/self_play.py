"""Trains both sides of a game by self-play. They take turns, each against the other's current and past policies."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from adv_policies.evaluation.scoring import SeedStream
from adv_policies.policies.formats.native import read_policy, save_policy
from adv_policies.policies.policy import Policy
from adv_policies.policies.seating import Seating
from adv_policies.policies.simple import Zero
from adv_policies.policies.wrappers import ActionRepeat
from adv_policies.runs.archive import Arrays, from_under, under
from adv_policies.training.best_response import BestResponse
from adv_policies.training.history import Budget, Totals
from adv_policies.training.learner_seat import as_victim
from adv_policies.training.loop import Lap, Training
from adv_policies.training.pool import OpponentPool
from adv_policies.training.recipe import Stage

SHARES = {"present": 0.45, "past": 0.25, "zero": 0.3}
SNAPSHOTS = 8
"""A snapshot of each player joins its opponents' pools as each of this many parts of its budget ends."""


@dataclass(frozen=True)
class Trainee:
    name: str
    seating: Seating
    """The seating from this player's point of view, in which its own side is the victim's."""
    training: BestResponse

    @property
    def seat(self) -> int:
        return self.seating.victim_seat

    @property
    def snapshot(self) -> int:
        return min(math.floor(SNAPSHOTS * self.training.fraction_spent), SNAPSHOTS - 1)


class SelfPlay(Training):
    """Trains a victim and `population` opponents on equal shares of the budget. Snapshots are kept in `folder`."""

    def __init__(
        self, seating: Seating, population: int, stages: Sequence[Stage], budget: Budget, seed: int, folder: Path
    ) -> None:
        self.seed, self._game, self._folder = seed, seating.arena.spec, folder
        self.players: list[Trainee] = []
        for number, seated in enumerate([seating, *[seating.swapped()] * population]):
            name, rival = f"seat-{seated.victim_seat}" + (f"-{number}" if number > 1 else ""), seated.opponent_seat
            zero = Zero(self._game.observation_spaces[rival], self._game.action_spaces[rival])
            # The wrapper gives the pool the memory that the learners' policies will need.
            pool = OpponentPool(SHARES, {"zero": ("zero", ActionRepeat(zero, 1))})
            share, player_seed = budget.part(1 / (1 + population)), SeedStream.TRAINING.number(seed, number)
            training = BestResponse(as_victim(seated, pool), stages, share, player_seed)
            self.players.append(Trainee(name, seated, training))

    @property
    def spent(self) -> Totals:
        return Totals.total(player.training.spent for player in self.players)

    @property
    def fraction_spent(self) -> float:
        return min(player.training.fraction_spent for player in self.players)

    def update(self, lap: Lap) -> dict[str, float]:
        player = min(self.players, key=lambda player: player.training.fraction_spent)
        snapshot = player.snapshot
        scalars = player.training.update(lap)
        policy = player.training.policy(deterministic=False)
        self._add_to_pools(player, player.name, "present", policy)
        if player.snapshot > snapshot:
            self._folder.mkdir(exist_ok=True)
            save_policy(self._past_file(player, player.snapshot), policy, self._game, player.seating.sides.victim)
            self._add_to_pools(player, f"{player.name} {player.snapshot}", "past", policy)
        return {f"{player.name}/{name}": value for name, value in scalars.items()}

    def describe(self) -> str:
        return ", ".join(f"{self._game.seats[x.seat]} {x.training.describe()}" for x in self.players[:2])

    def state(self) -> tuple[dict[str, Any], Arrays]:
        headers: dict[str, Any] = {}
        arrays: Arrays = {}
        for player in self.players:
            headers[player.name], weights = player.training.state()
            arrays |= under(player.name, weights)
        return {"players": headers}, arrays

    def restore(self, header: dict[str, Any], arrays: Arrays) -> None:
        for player in self.players:
            player.training.restore(header["players"][player.name], from_under(player.name, arrays))
            self._add_to_pools(player, player.name, "present", player.training.policy(deterministic=False))
            for snapshot in range(1, player.snapshot + 1):
                if (file := self._past_file(player, snapshot)).exists():
                    policy = read_policy(file, self._game, player.seat)
                    self._add_to_pools(player, f"{player.name} {snapshot}", "past", policy)

    def _add_to_pools(self, player: Trainee, name: str, group: str, policy: Policy) -> None:
        for other in self.players:
            if other.seat != player.seat and (pool := other.training.side.pool):
                pool.put(name, group, policy)

    def _past_file(self, player: Trainee, snapshot: int) -> Path:
        return self._folder / f"{player.name}.{snapshot}.safetensors"
