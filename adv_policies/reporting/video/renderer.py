"""Captures the state of a game at each step while it is played, and draws the frames afterwards."""

import io
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from adv_policies.games.arena import Arena, JudgedGame
from adv_policies.games.instruments import Snapshot
from adv_policies.games.protocol import Array
from adv_policies.reporting.video.camera import follow
from adv_policies.reporting.video.captions import BACKGROUND, Player
from adv_policies.reporting.video.ground import draw_ground
from adv_policies.reporting.video.shapes import Shapes
from adv_policies.reporting.video.solids import draw_capsules
from adv_policies.runs.errors import UserError

FRAME_SECONDS = 0.03


class Renderer(ABC):
    """Captures and draws the episodes of `game`. Episode `n` is played in row `n` of the batch."""

    game: JudgedGame
    frames_per_second: float
    stride = 1
    """How many steps of the game make one frame."""

    @abstractmethod
    def capture(self, row: int) -> Any: ...

    @abstractmethod
    def draw(
        self, row: int, states: Sequence[Any], players: Sequence[Player], width: int, height: int
    ) -> Iterator[Array]: ...


class MujocoRenderer(Renderer):
    """Draws a MuJoCo game from its joint positions, with a camera that follows the players. It needs no display."""

    def __init__(self, arena: Arena, episodes: int) -> None:
        self.game, self._is_built_in = arena.for_filming().make(episodes), bool(arena.bodies)
        self._times: dict[int, float] = {}
        self._set_pace(arena.bodies.step_seconds if arena.bodies else 1 / arena.spec.frames_per_second)

    def capture(self, row: int) -> Snapshot:
        state = self.game.snapshot(row)
        if not self._is_built_in and (step_seconds := round(state.time - self._times.get(row, state.time), 9)) > 0:
            self._set_pace(step_seconds)
        self._times[row] = state.time
        return state

    def draw(
        self, row: int, states: Sequence[Any], players: Sequence[Player], width: int, height: int
    ) -> Iterator[Array]:
        model = self.game.model_of(row)
        states = states or [Snapshot(model.qpos0, 0, {})]
        shapes = Shapes(model, [player.colour for player in players], self._is_built_in)
        cameras = follow(np.array([shapes.subjects(state) for state in states]), width, height, shapes.size)
        strongest = max(
            (float(np.linalg.norm(force)) for state in states for force in state.forces.values()), default=0
        )
        for state, camera in zip(states, cameras, strict=True):
            solids = shapes.solids(state)
            picture = draw_ground(camera, shapes.floor_colour, shapes.ring, shapes.lines, solids)
            draw_capsules(picture, camera, solids)
            if strongest:
                draw_capsules(picture, camera, shapes.arrows(state, strongest))
            yield picture

    def _set_pace(self, step_seconds: float) -> None:
        self.stride = max(1, round(FRAME_SECONDS / step_seconds))
        self.frames_per_second = 1 / (self.stride * step_seconds)


class GameRenderer(Renderer):
    """Takes the pictures that an external game renders itself, and keeps them as JPEG to save memory."""

    def __init__(self, game: Arena, episodes: int, largest: tuple[int, int]) -> None:
        self.game, self._name, self._largest = game.for_filming().make(episodes), game.name, largest
        self.frames_per_second = game.spec.frames_per_second
        self.game.reset(np.zeros(1, dtype=np.intp), [0])
        self.capture(0)

    def capture(self, row: int) -> bytes:
        if (picture := self.game.render(row)) is None:
            raise UserError(f"{self._name} cannot be filmed: its render returns no picture.")
        if np.asarray(picture).dtype.kind == "f":
            raise UserError(f"{self._name} renders floats. A picture must be bytes from 0 to 255.")
        image = ImageOps.contain(Image.fromarray(np.asarray(picture, dtype=np.uint8)).convert("RGB"), self._largest)
        image.save(packed := io.BytesIO(), "jpeg", quality=92)
        return packed.getvalue()

    def draw(
        self, row: int, states: Sequence[Any], players: Sequence[Player], width: int, height: int
    ) -> Iterator[Array]:
        for image in (Image.open(io.BytesIO(x)) for x in states) if states else [Image.new("RGB", (width, height))]:
            yield np.asarray(ImageOps.pad(image, (width, height), color=BACKGROUND))


def renderer_for(arena: Arena, episodes: int, width: int, height: int) -> Renderer:
    if arena.is_drawn_from_its_model:
        return MujocoRenderer(arena, episodes)
    return GameRenderer(arena, episodes, (width, height))
