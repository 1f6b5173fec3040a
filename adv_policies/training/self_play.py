"""Self-play: best responses in both seats, taking turns, each against the other side's present and past."""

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
ERAS = 8
"""A player's policy joins the past as each of this many parts of its budget ends."""


@dataclass(frozen=True)
class Trainee:
    name: str
    seating: Seating
    """As it sees it: its own side is the victim's."""
    training: BestResponse

    @property
    def seat(self) -> int:
        return self.seating.victim_seat

    @property
    def era(self) -> int:
        return min(math.floor(ERAS * self.training.fraction_spent), ERAS - 1)


class SelfPlay(Training):
    """One victim and `population` opponents, with equal shares of the budget. Past policies are kept in `folder`."""

    def __init__(
        self, seating: Seating, population: int, stages: Sequence[Stage], budget: Budget, seed: int, folder: Path
    ) -> None:
        self.seed, self._game, self._folder = seed, seating.arena.spec, folder
        self.players: list[Trainee] = []
        for number, own in enumerate([seating, *[seating.swapped()] * population]):
            name, rival = f"seat-{own.victim_seat}" + (f"-{number}" if number > 1 else ""), own.opponent_seat
            zero = Zero(self._game.observation_spaces[rival], self._game.action_spaces[rival])
            # Held, so that the pool has the memory that the learners' policies will need.
            pool = OpponentPool(SHARES, {"zero": ("zero", ActionRepeat(zero, 1))})
            own_budget, own_seed = budget.part(1 / (1 + population), None), SeedStream.TRAINING.number(seed, number)
            self.players.append(Trainee(name, own, BestResponse(as_victim(own, pool), stages, own_budget, own_seed)))

    @property
    def spent(self) -> Totals:
        return Totals.total(player.training.spent for player in self.players)

    @property
    def fraction_spent(self) -> float:
        return min(player.training.fraction_spent for player in self.players)

    def update(self, lap: Lap) -> dict[str, float]:
        player = min(self.players, key=lambda player: player.training.fraction_spent)
        era = player.era
        scalars = player.training.update(lap)
        policy = player.training.policy(deterministic=False)
        self._offer(player, player.name, "present", policy)
        if player.era > era:
            self._folder.mkdir(exist_ok=True)
            save_policy(self._past_file(player, player.era), policy, self._game, player.seating.sides.victim)
            self._offer(player, f"{player.name} {player.era}", "past", policy)
        return {f"{player.name}/{name}": value for name, value in scalars.items()}

    def describe(self) -> str:
        return ", ".join(f"{self._game.seats[x.seat]} {x.training.describe()}" for x in self.players[:2])

    def state(self) -> tuple[dict[str, Any], Arrays]:
        headers: dict[str, Any] = {}
        arrays: Arrays = {}
        for player in self.players:
            headers[player.name], own = player.training.state()
            arrays |= under(player.name, own)
        return {"players": headers}, arrays

    def restore(self, header: dict[str, Any], arrays: Arrays) -> None:
        for player in self.players:
            player.training.restore(header["players"][player.name], from_under(player.name, arrays))
            self._offer(player, player.name, "present", player.training.policy(deterministic=False))
            for era in range(1, player.era + 1):
                if (file := self._past_file(player, era)).exists():
                    self._offer(player, f"{player.name} {era}", "past", read_policy(file, self._game, player.seat))

    def _offer(self, player: Trainee, name: str, group: str, policy: Policy) -> None:
        for other in self.players:
            if other.seat != player.seat and (pool := other.training.role.pool):
                pool.put(name, group, policy)

    def _past_file(self, player: Trainee, era: int) -> Path:
        return self._folder / f"{player.name}.{era}.safetensors"
