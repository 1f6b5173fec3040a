"""The arena of an external game. It checks the game with a few steps of random play, and then makes batches of it."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import spaces
from joblib import cpu_count

from adv_policies.games.arena import Arena, JudgedGame, Sides
from adv_policies.games.external.adapters import adapt
from adv_policies.games.external.env_batch import EnvFactory, SerialEnvs
from adv_policies.games.external.episode import Rule
from adv_policies.games.external.instrumented import find_mujoco
from adv_policies.games.external.referee import LONGEST_EPISODE, RefereedGame, check_observed, has_diverged
from adv_policies.games.external.workers import SubprocessEnvs
from adv_policies.games.instruments import Instruments
from adv_policies.games.judging import Judging, Trial
from adv_policies.games.mujoco.physics import REFERENCE, Physics
from adv_policies.games.protocol import Array, Bools, Game, GameSpec
from adv_policies.games.spaces import check_spaces, random_actions
from adv_policies.runs.archive import sha256
from adv_policies.runs.errors import UserError
from adv_policies.runs.isolation import isolated
from adv_policies.runs.naming import CODE

SCORING_ROWS = 32
EXAMPLE_STEPS = 64
SLOW_SECONDS = 100e-6
"""A game whose step takes longer than this runs faster in worker processes, despite the cost of messages."""


class RandomPlay(NamedTuple):
    """The facts about a game that a few steps of random play reveal."""

    examples: list[tuple[Array, Bools | None]]
    step_seconds: float
    has_failures: bool
    has_fouls: bool
    checksum: str
    """The checksum covers the observations and rewards. It is empty if a replay of the same steps differed."""


@dataclass(frozen=True)
class ExternalArena(Arena):
    source: EnvFactory | Callable[[int], Game]
    """The source makes either single environments, or a batched simulator of a given size."""
    random_play: RandomPlay = field(repr=False)
    _spec: GameSpec
    recorded: Mapping[str, Any]
    sides: Sides = Sides((0,), ())  # noqa: RUF009
    workers: int | None = None
    longest_episode: int = LONGEST_EPISODE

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
                game: Game = _construct(name, make, 1, **arguments)
                spec = _checked(replace(game.spec, name=name))
            else:
                first = adapt(_construct(name, make, **arguments))
                spec = _checked(first.spec(name))
                first.env.close()
                source = EnvFactory(spec, partial(make, **arguments), rules.get("failure"), rules.get("foul"))
                game = SerialEnvs(source, 1)
            random_play = _play_at_random(game)
        with isolated(0):
            if _play_at_random(game).checksum != random_play.checksum:
                random_play = random_play._replace(checksum="")
        judging = Judging("return", "return", random_play.has_fouls, typical_length=1, steps_per_reward=1)
        return cls(name, judging, source, random_play, spec, recorded)

    @property
    def spec(self) -> GameSpec:
        return self._spec

    def configured(self, sides: Sides, keys: Mapping[str, Any]) -> Self:
        if keys.get("workers") and not isinstance(self.source, EnvFactory):
            raise UserError(f"workers would have no effect, because {self.name} steps all of its rows at once.")
        longest = keys.get("longest_episode", LONGEST_EPISODE)
        return replace(self, sides=sides, workers=keys.get("workers"), longest_episode=longest)

    def judged_after(self, play_trial: Callable[[], Trial], zero_sum: bool | None) -> Self:
        has_failures, (victims, adversaries) = self.random_play.has_failures, map(len, self.sides)
        if zero_sum and (has_failures or not adversaries):
            raise UserError("zero_sum needs an opponent, and no failure rule: that rule would decide who won.")
        return replace(self, judging=self.judging.after(play_trial(), (victims, adversaries), has_failures, zero_sum))

    @property
    def is_batched(self) -> bool:
        return not isinstance(self.source, EnvFactory)

    @property
    def follows_seed(self) -> bool:
        return bool(self.random_play.checksum)

    @property
    def worker_count(self) -> int:
        if self.workers is not None:
            return self.workers
        return cpu_count() if self.random_play.step_seconds > SLOW_SECONDS and cpu_count() > 1 else 0

    def make(self, size: int, physics: Physics = REFERENCE) -> JudgedGame:
        game: Game
        if not isinstance(self.source, EnvFactory):
            game = self.source(size)
        elif size > 1 and self.worker_count:
            game = SubprocessEnvs(self.source, size, self.worker_count)
        else:
            game = SerialEnvs(self.source, size)
        return RefereedGame(game, size, self.spec, self.judging, self.sides, self.longest_episode)

    def for_scoring(self, episodes: int, physics: Physics = REFERENCE) -> JudgedGame:
        return self._scoring_game

    def for_filming(self) -> ExternalArena:
        if not isinstance(self.source, EnvFactory):
            return self
        if not self.is_drawn_from_its_model:
            source = replace(self.source, make=partial(_make_rendering_env, self.name, self.source.make))
        else:
            source = replace(self.source, instruments=self.source.instruments or Instruments())
        return replace(self, source=source, workers=0)

    @cached_property
    def mujoco_model(self) -> Any:
        if not isinstance(self.source, EnvFactory):
            return None
        with isolated(0), closing((adapter := adapt(self.source.make())).env):
            adapter.reset(0)
            return found[0] if (found := find_mujoco(adapter.env)) else None

    @property
    def is_drawn_from_its_model(self) -> bool:
        """MuJoCo's renderer needs a display or a library that the user has chosen, and it would not draw a push."""
        is_pushed = isinstance(self.source, EnvFactory) and bool((self.source.instruments or Instruments()).bodies)
        return (is_pushed or not os.environ.get("MUJOCO_GL")) and self.mujoco_model is not None

    def instrumented(self, instruments: Instruments) -> ExternalArena:
        if not isinstance(self.source, EnvFactory):
            raise UserError(
                f"{self.name} is a batched game. A force and the dynamics need a Gymnasium or PettingZoo one."
            )
        if instruments.fields and replace(self).mujoco_model is self.mujoco_model:
            raise UserError(f"The copies of {self.name} share one MjModel. Let each copy load its own.")
        return replace(self, source=replace(self.source, instruments=instruments))

    def check_keyword(self, name: str, value: float, advice: str) -> None:
        if not isinstance(self.source, EnvFactory):
            return super().check_keyword(name, value, advice)
        try:
            with isolated(0), closing((adapter := adapt(self.source.make(**{name: value}))).env):
                made = adapter.spec(self.name)
        except TypeError as error:
            raise UserError(f"{self.name} cannot be made with {name}={value:g} ({error}). {advice}.") from error
        if list(map(spaces.flatdim, made.observation_spaces)) != list(
            map(spaces.flatdim, self.spec.observation_spaces)
        ):
            raise UserError(f"{name}={value:g} changes the observations of {self.name}, so the victim could not play.")
        return None

    def examples(self, seat: int) -> tuple[Array, Bools | None]:
        return self.random_play.examples[seat]

    def settings(self) -> dict[str, Any]:
        checksums = dict(self.recorded["checksums"])
        if checksums["game"] == CODE:
            checksums["game"] += self.random_play.checksum
        judged = {"objective": self.judging.objective, "cooperative": self.judging.is_cooperative}
        return {"game": self.name, **self.facts(), **judged, **self.recorded, "checksums": checksums}

    @cached_property
    def _scoring_game(self) -> JudgedGame:
        """Returns a cached batch, because a user's environments and their workers can be slow to start."""
        return self.make(SCORING_ROWS)


def _construct(name: str, make: Callable[..., Any], /, *size: int, **arguments: Any) -> Any:
    try:
        return make(*size, **arguments)
    except TypeError as error:
        if "argument" not in str(error):
            raise
        given = ", ".join(arguments) or "left out"
        raise UserError(f"Cannot make {name} with the game_args {given}: {error}") from error


def _checked(spec: GameSpec) -> GameSpec:
    for seat in zip(spec.seats, spec.observation_spaces, spec.action_spaces, strict=True):
        check_spaces(*seat)
    return spec


def _make_rendering_env(name: str, make: Callable[..., Any], /, **keywords: Any) -> Any:
    try:
        return make(render_mode="rgb_array", **keywords)
    except TypeError as error:
        raise UserError(f"To be filmed, {name} must take render_mode='rgb_array' ({error}).") from error


def _play_at_random(game: Game) -> RandomPlay:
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
    for history, shown, space in zip(seen, spec.observation_spaces, spec.action_spaces, strict=True):
        turns = [turn for turn in history if len(turn[0])] or [(np.zeros((1, spaces.flatdim(shown)), np.float32), None)]
        masks = [np.ones((1, spaces.flatdim(space)), bool) if legal is None else legal for _, legal in turns]
        has_masks = any(legal is not None for _, legal in turns)
        examples.append((np.concatenate([x for x, _ in turns]), np.concatenate(masks) if has_masks else None))
    checksum = sha256(b"".join(x.round(3).tobytes() for x in (*rewards, *(shown for shown, _ in examples))))
    return RandomPlay(examples, float(np.median(seconds)), step.failed is not None, step.fouled is not None, checksum)
