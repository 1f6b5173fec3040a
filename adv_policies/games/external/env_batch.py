"""Copies of a user's environment as one batch, in this process."""

import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from adv_policies.games.external.adapters import Adapter, Moment, adapt
from adv_policies.games.external.divergence import Divergence
from adv_policies.games.external.episode import Episode, Rule
from adv_policies.games.protocol import Array, Bools, Game, GameSpec, Rows, Step
from adv_policies.games.spaces import MASK_KEY, flat_dtype, flattener
from adv_policies.runs.errors import UserError

SEEDS = 2**31
"""Many environments pass their seed on to a generator that takes no more."""


@dataclass(frozen=True)
class EnvFactory:
    """All that a process needs to run copies of a game."""

    spec: GameSpec
    make: Callable[..., Any]
    failure: Rule | None = None
    foul: Rule | None = None


class EnvBatch(Game):
    """What each seat sees and may do in each row, as last reported."""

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
    """A row's environment is made when it is first needed."""

    def __init__(self, blueprint: EnvFactory, size: int) -> None:
        super().__init__(blueprint.spec, size)
        self._blueprint, self._flatteners = blueprint, list(map(flattener, self.spec.observation_spaces))
        self._adapters: dict[int, Adapter] = {}
        self._divergences: dict[int, Divergence] = {}
        self._episodes: dict[int, Episode] = {}
        self._agents: list[Any] = []
        self._seat_of: dict[Any, int] = {}
        weakref.finalize(self, _close, self._adapters.values())

    def reset(self, rows: Rows, seeds: Sequence[int]) -> None:
        self._acting[rows] = self._cut_off[rows] = False
        for row, seed in zip(rows.tolist(), seeds, strict=True):
            if row not in self._adapters:
                self._adapters[row] = adapt(self._blueprint.make())
                self._divergences[row] = Divergence(self._adapters[row].env)
                self._agents = self._adapters[row].agents
                self._seat_of = {agent: seat for seat, agent in enumerate(self._agents)}
            if self._blueprint.failure or self._blueprint.foul:
                self._episodes[row] = Episode(self._adapters[row].env)
            self._show(row, {}, self._adapters[row].reset(seed % SEEDS))
            self._divergences[row].start_episode()

    def step(self, rows: Rows, actions: Sequence[Array]) -> Step:
        rewards = np.zeros((len(rows), len(self._agents)))
        truncated, diverged = np.zeros((2, len(rows)), dtype=bool)
        queues = [iter(own.tolist() if own.ndim == 1 else own.copy()) for own in actions]
        turns, self._acting[rows] = self._acting[rows].tolist(), False
        for index, (row, turn) in enumerate(zip(rows.tolist(), turns, strict=True)):
            moves = {agent: next(queue) for agent, queue, acts in zip(self._agents, queues, turn, strict=True) if acts}
            moment = self._adapters[row].step(moves)
            self._show(row, moves, moment)
            truncated[index], diverged[index] = bool(moment.cut_off), self._divergences[row].has_happened()
            for agent, reward in moment.rewards.items():
                rewards[index, self._seat_of[agent]] = reward
        done = np.asarray(~self._acting[rows].any(axis=1) & ~diverged)
        failed, fouled = (self._judge(rule, rows, done) for rule in (self._blueprint.failure, self._blueprint.foul))
        return Step.of(rewards, done & ~truncated, done & truncated, failed, fouled)._replace(diverged=diverged)

    def render(self, row: int) -> Array | None:
        picture: Array | None = self._adapters[row].env.render()
        return picture

    def _show(self, row: int, moves: Mapping[Any, Any], moment: Moment) -> None:
        for agent, observation in moment.observations.items():
            if (seat := self._seat_of.get(agent)) is None:
                continue  # PettingZoo allows entries that belong to no agent.
            flat = self._flatteners[seat](observation)
            if len(flat) != self._observations[seat].shape[1]:
                space = self.spec.observation_spaces[seat]
                raise UserError(f"{agent} was shown {len(flat)} numbers, which does not fit its space, {space}.")
            self._observations[seat][row] = flat
            has_own_mask = isinstance(observation, dict) and MASK_KEY in observation
            mask = (observation if has_own_mask else moment.infos.get(agent) or {}).get(MASK_KEY)
            if mask is not None and not isinstance(self.spec.action_spaces[seat], spaces.Box):
                self._legal[seat][row] = self._flat_mask(seat, mask)
                self._has_masks[row, seat] = True
            elif self._has_masks[row, seat]:
                self._legal[seat][row] = True
        for agent in moment.acting:
            self._acting[row, self._seat_of[agent]] = True
        for agent in moment.cut_off:
            if agent in self._seat_of:
                self._cut_off[row, self._seat_of[agent]] = True
        if self._episodes:
            self._episodes[row].add(moves, moment)

    def _flat_mask(self, seat: int, mask: Any) -> Array:
        """A mask may have any shape, or be one mask for each part of a MultiDiscrete."""
        is_in_parts = isinstance(mask, tuple | list) and len(mask) > 0 and np.ndim(mask[0]) > 0
        flat = np.concatenate(mask, axis=None) if is_in_parts else np.ravel(mask)
        if len(flat) != (size := self._legal[seat].shape[1]):
            who, space = self.spec.seats[seat], self.spec.action_spaces[seat]
            raise UserError(f"The action mask of {who} has {len(flat)} entries, and {space} needs {size}.")
        return flat

    def _judge(self, rule: Rule | None, rows: Rows, done: Bools) -> Bools | None:
        if rule is None:
            return None
        verdicts = np.zeros(len(rows), dtype=bool)
        for index in np.flatnonzero(done):
            verdict = rule(self._episodes[int(rows[index])].closed())
            if not isinstance(verdict, bool | np.bool_):
                raise UserError(f"A failure or foul rule must return True or False, not {type(verdict).__name__}.")
            verdicts[index] = verdict
        return verdicts


def _close(adapters: Iterable[Adapter]) -> None:
    for adapter in adapters:
        adapter.env.close()
