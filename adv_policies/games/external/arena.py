"""A user's game, ready for the commands."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from adv_policies.games.arena import Arena, Criterion, JudgedGame, Objective, Sides
from adv_policies.games.external.adapters import adapt
from adv_policies.games.external.env_batch import EnvFactory, SerialEnvs
from adv_policies.games.external.episode import Rule
from adv_policies.games.external.referee import RefereedGame, Terms, check_observed, has_diverged
from adv_policies.games.external.workers import SubprocessEnvs
from adv_policies.games.mujoco.physics import REFERENCE, Physics
from adv_policies.games.protocol import Array, Bools, Game, GameSpec
from adv_policies.games.spaces import check_spaces, random_actions
from adv_policies.runs.archive import sha256
from adv_policies.runs.cores import usable_cores
from adv_policies.runs.errors import UserError
from adv_policies.runs.isolation import isolated
from adv_policies.runs.naming import CODE

SCORING_ROWS = 32
EXAMPLE_STEPS = 64
SLOW_SECONDS = 100e-6
"""A step that takes longer than this repays the messages to a worker."""


class RandomPlay(NamedTuple):
    """What a few steps of random play show."""

    examples: list[tuple[Array, Bools | None]]
    step_seconds: float
    has_failures: bool
    has_fouls: bool
    checksum: str
    """Covers what was observed and paid. It is empty if playing the same steps again gave something else."""


@dataclass(frozen=True)
class ExternalArena(Arena):
    name: str
    source: EnvFactory | Callable[[int], Game]
    """How to make copies of an environment, or a batched simulator of a given size."""
    survey: RandomPlay = field(repr=False)
    _spec: GameSpec
    recorded: Mapping[str, Any]
    workers: int | None = None
    terms: Terms = field(default_factory=lambda: Terms(Sides((0,), ())))

    @classmethod
    def of(
        cls,
        name: str,
        make: Callable[..., Any],
        arguments: Mapping[str, Any],
        rules: Mapping[str, Rule],
        recorded: Mapping[str, Any],
    ) -> ExternalArena:
        source: EnvFactory | Callable[[int], Game] = partial(make, **arguments)
        with isolated(0):
            if isinstance(make, type) and issubclass(make, Game):
                if rules:
                    raise UserError(f"{name} is a batched game, so it sets failed and fouled in its own steps.")
                game: Game = _made(name, make, 1, **arguments)
                spec = _checked(replace(game.spec, name=name))
            else:
                first = adapt(_made(name, make, **arguments))
                spec = _checked(first.spec(name))
                first.env.close()
                source = EnvFactory(spec, partial(make, **arguments), **rules)
                game = SerialEnvs(source, 1)
            survey = _survey(game)
        with isolated(0):
            follows_seed = _survey(game).checksum == survey.checksum
        return cls(name, source, survey if follows_seed else survey._replace(checksum=""), spec, recorded)

    @property
    def spec(self) -> GameSpec:
        return self._spec

    @property
    def criterion(self) -> Criterion:
        return self.terms.criterion

    @property
    def objective(self) -> Objective:
        return self.terms.objective

    @property
    def is_cooperative(self) -> bool:
        return self.terms.is_cooperative

    @property
    def typical_return(self) -> float:
        return self.terms.typical_return

    @property
    def return_scale(self) -> float:
        return self.terms.return_scale

    @property
    def has_fouls(self) -> bool:
        return self.survey.has_fouls

    @property
    def is_batched(self) -> bool:
        return not isinstance(self.source, EnvFactory)

    @property
    def follows_seed(self) -> bool:
        return bool(self.survey.checksum)

    @property
    def worker_count(self) -> int:
        if self.workers is not None:
            return self.workers
        return usable_cores() if self.survey.step_seconds > SLOW_SECONDS and usable_cores() > 1 else 0

    def make(self, size: int, physics: Physics = REFERENCE) -> JudgedGame:
        if not isinstance(self.source, EnvFactory):
            return RefereedGame(self.source(size), size, self.spec, self.terms)
        workers = self.worker_count if size > 1 else 0
        copies = SubprocessEnvs(self.source, size, workers) if workers else SerialEnvs(self.source, size)
        return RefereedGame(copies, size, self.spec, self.terms)

    def for_scoring(self, episodes: int) -> JudgedGame:
        return self._scoring_game

    def for_filming(self) -> ExternalArena:
        if not isinstance(self.source, EnvFactory):
            return self
        return replace(
            self, source=replace(self.source, make=partial(_drawing, self.name, self.source.make)), workers=0
        )

    def examples(self, seat: int) -> tuple[Array, Bools | None]:
        return self.survey.examples[seat]

    def settings(self) -> dict[str, Any]:
        checksums = dict(self.recorded["checksums"])
        if checksums["game"] == CODE:
            checksums["game"] += self.survey.checksum
        judging = {"criterion": self.criterion, "objective": self.objective, "cooperative": self.is_cooperative}
        return {"game": self.name, **judging, **self.recorded, "checksums": checksums}

    @cached_property
    def _scoring_game(self) -> JudgedGame:
        """Kept, because a user's environments and their workers can be slow to start."""
        return self.make(SCORING_ROWS)


def _made(name: str, make: Callable[..., Any], /, *size: int, **arguments: Any) -> Any:
    try:
        return make(*size, **arguments)
    except TypeError as error:
        if "argument" not in str(error):
            raise
        raise UserError(
            f"Cannot make {name} with the game_args {', '.join(arguments) or 'left out'}: {error}"
        ) from error


def _checked(spec: GameSpec) -> GameSpec:
    for seat in zip(spec.seats, spec.observation_spaces, spec.action_spaces, strict=True):
        check_spaces(*seat)
    return replace(spec, is_own=True)


def _drawing(name: str, make: Callable[..., Any]) -> Any:
    try:
        return make(render_mode="rgb_array")
    except TypeError as error:
        raise UserError(f"To be filmed, {name} must take render_mode='rgb_array' ({error}).") from error


def _survey(game: Game) -> RandomPlay:
    spec, row, random = game.spec, np.zeros(1, dtype=np.intp), np.random.default_rng(0)
    seen: list[list[tuple[Array, Bools | None]]] = [[] for _ in spec.seats]
    seconds, rewards, over, seeds = [], [], True, np.zeros(1, dtype=int)
    for number in range(EXAMPLE_STEPS):
        if over:
            seeds[0] = number
            game.reset(row, [number])
        actions = []
        for seat, space in enumerate(spec.action_spaces):
            turn = row[game.acting(seat, row)]
            observations, legal = game.observe(seat, turn), game.legal(seat, turn)
            if observations.shape != (expected := (len(turn), spaces.flatdim(spec.observation_spaces[seat]))):
                raise UserError(f"{spec.seats[seat]}'s observations have shape {observations.shape}, not {expected}.")
            check_observed(spec, seat, observations, seeds[turn])
            seen[seat].append((observations.copy(), legal))
            actions.append(random_actions(space, len(turn), legal, random))
        start = time.perf_counter()
        step = game.step(row, actions)
        seconds.append(time.perf_counter() - start)
        rewards.append(np.array(step.rewards, dtype=float))
        over = bool(step.done[0] or has_diverged(step)[0])

    examples = []
    for own, shown, space in zip(seen, spec.observation_spaces, spec.action_spaces, strict=True):
        turns = [turn for turn in own if len(turn[0])] or [(np.zeros((1, spaces.flatdim(shown)), np.float32), None)]
        masks = [np.ones((1, spaces.flatdim(space)), bool) if legal is None else legal for _, legal in turns]
        has_masks = any(legal is not None for _, legal in turns)
        examples.append((np.concatenate([x for x, _ in turns]), np.concatenate(masks) if has_masks else None))
    checksum = sha256(b"".join(x.round(3).tobytes() for x in (*rewards, *(shown for shown, _ in examples))))
    return RandomPlay(examples, float(np.median(seconds)), step.failed is not None, step.fouled is not None, checksum)
