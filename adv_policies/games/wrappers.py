"""The base classes of a game that is made from another game. They pass on everything that a subclass leaves alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from adv_policies.games.arena import Arena, JudgedGame
from adv_policies.games.capabilities import Bodies, BodyStates
from adv_policies.games.instruments import Snapshot
from adv_policies.games.mujoco.physics import Physics
from adv_policies.games.protocol import Array, Bools, GameSpec, Rows, Step


@dataclass(frozen=True)
class ArenaWrapper(Arena):
    inner: Arena

    @property
    def spec(self) -> GameSpec:
        return self.inner.spec

    @property
    def bodies(self) -> Bodies | None:
        return self.inner.bodies

    @property
    def mujoco_model(self) -> Any:
        return self.inner.mujoco_model

    @property
    def is_drawn_from_its_model(self) -> bool:
        return self.inner.is_drawn_from_its_model

    @property
    def screening_physics(self) -> Physics:
        return self.inner.screening_physics

    @property
    def is_batched(self) -> bool:
        return self.inner.is_batched

    @property
    def follows_seed(self) -> bool:
        return self.inner.follows_seed

    def examples(self, seat: int) -> tuple[Array, Bools | None]:
        return self.inner.examples(seat)


class GameWrapper(JudgedGame):
    def __init__(self, game: JudgedGame, spec: GameSpec) -> None:
        self.game, self.spec, self.size = game, spec, game.size

    @property
    def bodies(self) -> BodyStates | None:
        return self.game.bodies

    def snapshot(self, row: int) -> Snapshot:
        return self.game.snapshot(row)

    def model_of(self, row: int) -> Any:
        return self.game.model_of(row)

    def reset(self, rows: Rows, seeds: Sequence[int]) -> None:
        self.game.reset(rows, seeds)

    def step(self, rows: Rows, actions: Sequence[Array]) -> Step:
        return self.game.step(rows, actions)

    def observe(self, seat: int, rows: Rows) -> Array:
        return self.game.observe(seat, rows)

    def acting(self, seat: int, rows: Rows) -> Bools:
        return self.game.acting(seat, rows)

    def legal(self, seat: int, rows: Rows) -> Bools | None:
        return self.game.legal(seat, rows)

    def cut_off(self, seat: int, rows: Rows) -> Bools | None:
        return self.game.cut_off(seat, rows)

    def render(self, row: int) -> Array | None:
        return self.game.render(row)

    def gain(self, seat: int, rows: Rows) -> Array:
        return self.game.gain(seat, rows)

    def returns(self, seat: int, rows: Rows) -> Array:
        return self.game.returns(seat, rows)

    def unseen(self, seat: int, rows: Rows) -> Array:
        return self.game.unseen(seat, rows)
