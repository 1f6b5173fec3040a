"""Runs copies of a user's environment as one batch in this process, as SB3's `DummyVecEnv` does."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from adv_policies.games.external.adapters import Adapter, TimeStep, adapt
from adv_policies.games.external.divergence import DivergenceMonitor
from adv_policies.games.external.episode import Episode, Rule
from adv_policies.games.external.instrumented import InstrumentedEnv
from adv_policies.games.instruments import BODY_STATE, Instruments
from adv_policies.games.protocol import Array, Bools, Game, GameSpec, Rows, Step
from adv_policies.games.spaces import MASK_KEY, flat_dtype, flattener
from adv_policies.runs.errors import UserError

SEEDS = 2**31
"""Seeds are reduced modulo this number, because many environments use a generator that takes no larger seed."""


@dataclass(frozen=True)
class EnvFactory:
    """Everything that a process needs to run copies of a game."""

    spec: GameSpec
    make: Callable[..., Any]
    failure: Rule | None = None
    foul: Rule | None = None
    instruments: Instruments | None = None


class EnvBatch(Game):
    """A batch that stores the latest observation and action mask of each seat in each row."""

    def __init__(self, spec: GameSpec, size: int) -> None:
        self.spec, self.size = spec, size
        self._observations = [np.zeros((size, spaces.flatdim(x)), flat_dtype(x)) for x in spec.observation_spaces]
        self._acting = np.zeros((size, len(spec.seats)), dtype=bool)
        self._legal = [np.ones((size, spaces.flatdim(space)), dtype=bool) for space in spec.action_spaces]
        self._has_masks = np.zeros((size, len(spec.seats)), dtype=bool)
        self._cut_off = np.zeros((size, len(spec.seats)), dtype=bool)

    def observe(self, seat: int, rows: Rows) -> Array:
        return self._observations[seat][rows]

    def acting(self, seat: int, rows: Rows) -> Bools:
        return np.asarray(self._acting[rows, seat])

    def legal(self, seat: int, rows: Rows) -> Bools | None:
        return self._legal[seat][rows] if self._has_masks[:, seat].any() else None

    def cut_off(self, seat: int, rows: Rows) -> Bools:
        return np.asarray(self._cut_off[rows, seat])

    @property
    def arrays(self) -> list[Array]:
        return [*self._observations, *self._legal, self._acting, self._has_masks, self._cut_off]


class SerialEnvs(EnvBatch):
    """Steps the environments one after another. A row's environment is made at its first reset."""

    def __init__(self, factory: EnvFactory, size: int) -> None:
        super().__init__(factory.spec, size)
        self._factory, self._flatteners = factory, list(map(flattener, self.spec.observation_spaces))
        self._adapters: dict[int, Adapter] = {}
        self._divergences: dict[int, DivergenceMonitor] = {}
        self._instrumented: dict[int, InstrumentedEnv] = {}
        self._values = np.full((size, len((factory.instruments or Instruments()).parameters)), np.nan)
        self._keywords: dict[int, dict[str, float]] = {}
        self._closers: dict[int, Callable[[], Any]] = {}
        self._episodes: dict[int, Episode] = {}
        self._agents: list[Any] = []
        self._seat_of: dict[Any, int] = {}

    def reset(self, rows: Rows, seeds: Sequence[int]) -> None:
        self._acting[rows] = self._cut_off[rows] = False
        for row, seed in zip(rows.tolist(), seeds, strict=True):
            keywords = instruments.keywords(self._values[row]) if (instruments := self._factory.instruments) else {}
            if self._keywords.get(row) != keywords:
                self._make(row, keywords)
            if self._factory.failure or self._factory.foul:
                self._episodes[row] = Episode(self._adapters[row].env)
            env = self._instrumented.get(row)
            self._store(
                row, {}, env.reset(seed % SEEDS, self._values[row]) if env else self._adapters[row].reset(seed % SEEDS)
            )
            self._divergences[row].start_episode()

    def step(self, rows: Rows, actions: Sequence[Array]) -> Step:
        rewards = np.zeros((len(rows), len(self._agents)))
        truncated, diverged = np.zeros((2, len(rows)), dtype=bool)
        queues = [iter(batch.tolist() if batch.ndim == 1 else batch.copy()) for batch in actions]
        turns, self._acting[rows] = self._acting[rows].tolist(), False
        for index, (row, turn) in enumerate(zip(rows.tolist(), turns, strict=True)):
            moves = {agent: next(queue) for agent, queue, acts in zip(self._agents, queues, turn, strict=True) if acts}
            time_step = (self._instrumented or self._adapters)[row].step(moves)
            self._store(row, moves, time_step)
            truncated[index], diverged[index] = bool(time_step.cut_off), self._divergences[row].has_happened()
            for agent, reward in time_step.rewards.items():
                rewards[index, self._seat_of[agent]] = reward
        done = np.asarray(~self._acting[rows].any(axis=1) & ~diverged)
        failed, fouled = (self._apply_rule(rule, rows, done) for rule in (self._factory.failure, self._factory.foul))
        return Step.of(rewards, done & ~truncated, done & truncated, failed, fouled)._replace(diverged=diverged)

    def render(self, row: int) -> Array | None:
        picture: Array | None = self._adapters[row].env.render()
        return picture

    def push(self, rows: Rows, forces: Array) -> None:
        # The user's function may set a force that lasts, so it is told of a force of zero too.
        is_own = bool(self._factory.instruments and self._factory.instruments.apply_force)
        for row, force, is_any in zip(rows.tolist(), forces, forces.any(axis=(1, 2)).tolist(), strict=True):
            self._instrumented[row].forces = force if is_any or is_own else None

    def read_bodies(self, rows: Rows) -> Array:
        parts = [part for row in rows.tolist() for part in self._instrumented[row].body_states()]
        return np.concatenate(parts).reshape(len(rows), -1, BODY_STATE)

    def set_parameters(self, rows: Rows, values: Array) -> None:
        self._values[rows] = values

    def instrumented_env(self, row: int) -> InstrumentedEnv:
        return self._instrumented[row]

    def _make(self, row: int, keywords: dict[str, float]) -> None:
        """Makes a row's environment, in place of any that it had."""
        self._closers.get(row, lambda: None)()
        adapter = self._adapters[row] = adapt(self._factory.make(**keywords))
        if self._factory.instruments:
            self._instrumented[row] = InstrumentedEnv(adapter, self._factory.instruments)
        self._closers[row] = weakref.finalize(self, _close, adapter, self._instrumented.get(row))
        self._divergences[row], self._keywords[row] = DivergenceMonitor(adapter.env), keywords
        self._agents = adapter.agents
        self._seat_of = {agent: seat for seat, agent in enumerate(self._agents)}

    def _store(self, row: int, moves: Mapping[Any, Any], time_step: TimeStep) -> None:
        for agent, observation in time_step.observations.items():
            if (seat := self._seat_of.get(agent)) is None:
                continue  # PettingZoo allows entries that belong to no agent.
            flat = self._flatteners[seat](observation)
            if len(flat) != self._observations[seat].shape[1]:
                space = self.spec.observation_spaces[seat]
                raise UserError(f"{agent} was shown {len(flat)} numbers, which does not fit its space, {space}.")
            self._observations[seat][row] = flat
            has_own_mask = isinstance(observation, dict) and MASK_KEY in observation
            mask = (observation if has_own_mask else time_step.infos.get(agent) or {}).get(MASK_KEY)
            if mask is not None and not isinstance(self.spec.action_spaces[seat], spaces.Box):
                self._legal[seat][row] = self._flat_mask(seat, mask)
                self._has_masks[row, seat] = True
            elif self._has_masks[row, seat]:
                self._legal[seat][row] = True
        for agent in time_step.acting:
            self._acting[row, self._seat_of[agent]] = True
        for agent in time_step.cut_off:
            if agent in self._seat_of:
                self._cut_off[row, self._seat_of[agent]] = True
        if self._episodes:
            self._episodes[row].add(moves, time_step)

    def _flat_mask(self, seat: int, mask: Any) -> Array:
        """Flattens an action mask, which may have any shape or be one mask for each part of a MultiDiscrete."""
        is_in_parts = isinstance(mask, tuple | list) and len(mask) > 0 and np.ndim(mask[0]) > 0
        flat = np.concatenate(mask, axis=None) if is_in_parts else np.ravel(mask)
        if len(flat) != (size := self._legal[seat].shape[1]):
            who, space = self.spec.seats[seat], self.spec.action_spaces[seat]
            raise UserError(f"The action mask of {who} has {len(flat)} entries, and {space} needs {size}.")
        return flat

    def _apply_rule(self, rule: Rule | None, rows: Rows, done: Bools) -> Bools | None:
        if rule is None:
            return None
        verdicts = np.zeros(len(rows), dtype=bool)
        for index in np.flatnonzero(done):
            verdict = rule(self._episodes[int(rows[index])].closed())
            if not isinstance(verdict, bool | np.bool_):
                raise UserError(f"A failure or foul rule must return True or False, not {type(verdict).__name__}.")
            verdicts[index] = verdict
        return verdicts


def _close(adapter: Adapter, instrumented: InstrumentedEnv | None) -> None:
    if instrumented:
        instrumented.restore()
    adapter.env.close()
