"""Finds a best response in a game with few states, by counting transitions and solving the table that they make.

It explores by optimism about what it has seldom tried (Strehl and Littman, 2008), so it finds a single losing line that
random exploration would miss. In a game of chance it needs far fewer episodes than PPO does.
"""

from typing import Any

import numpy as np
from gymnasium import spaces
from scipy import sparse

from adv_policies.evaluation.scoring import SeedStream, Tally
from adv_policies.games.protocol import Array, Bools
from adv_policies.games.spaces import choices
from adv_policies.policies.wrappers import ActionRepeat
from adv_policies.runs.archive import Arrays
from adv_policies.runs.isolation import isolated
from adv_policies.training.history import Budget, History, Totals
from adv_policies.training.imitation import imitate
from adv_policies.training.learner_seat import LearnerSeat
from adv_policies.training.loop import Lap, Training
from adv_policies.training.observation_selector import ObservationSelector
from adv_policies.training.recipe import Recipe
from adv_policies.training.seat_env import SeatVecEnv

ROWS, DECISIONS = 64, 16
MOST_STATES, MOST_ENTRIES = 100_000, 2**24
EARLIEST_TO_GIVE_UP, MOST_NEW = 4000, 0.8
"""After this many decisions, the learner gives up if more than this share of them were in a state not met before."""
OPTIMISM, MOST_SWEEPS = 1.5, 200
END = 0
"""The number of the state that follows the end of an episode. It is never acted in, so its value stays 0."""


class Model:
    """The transitions seen so far. A *pair* is a state and an action, numbered `state * actions + action`."""

    def __init__(self, inputs: int, actions: int) -> None:
        self.actions, self._inputs = actions, inputs
        self._numbers: dict[bytes, int] = {b"": END}
        self.legal = np.zeros((1, actions), dtype=bool)
        sums: list[Array] = list(np.zeros((3, actions)))
        self.counts, self._rewards, self._squares = sums
        """For each pair, how often it was tried, and the sums of its rewards and of their squares."""
        self._transitions = sparse.csr_array((actions, 1))

    @property
    def states(self) -> int:
        return len(self._numbers)

    def number(self, observations: Array) -> Array:
        """Returns the number of each state, and gives a new number to any that has none."""
        numbers = self._numbers
        return np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in observations])

    def observations(self) -> Array:
        """Returns the observation of each state but `END`."""
        return np.frombuffer(b"".join(self._numbers), np.float32).reshape(-1, self._inputs)

    def add(self, states: Array, legal: Bools, actions: Array, rewards: Array, following: Array) -> None:
        pairs, size = states * self.actions + actions, self.states * self.actions
        sums = ((self.counts, None), (self._rewards, rewards), (self._squares, rewards**2))
        self.counts, self._rewards, self._squares = (np.bincount(pairs, x, size) + _grown(y, size) for y, x in sums)
        self.legal = _grown(self.legal, self.states)
        self.legal[states] = legal
        self._transitions.resize((size, self.states))
        self._transitions += sparse.csr_array((np.ones(len(pairs)), (pairs, following)), self._transitions.shape)

    def solve(self, values: Array, gamma: float, optimism: float, sweeps: int) -> tuple[Array, Array, Array]:
        """Runs value iteration from `values`, with a bonus of `optimism` standard errors for each pair.

        Returns the states' values, the pairs' values and the pairs' standard errors. An untried pair is worth -inf.
        """
        values, counts, transitions = _grown(values, self.states), self.counts.clip(min=1), self._transitions
        rewards, untried = self._rewards / counts, (self.counts == 0).reshape(self.legal.shape)
        variances = self._squares / counts - rewards**2
        variances += (transitions @ values**2) / counts - (transitions @ values / counts) ** 2
        errors = np.sqrt((variances.clip(min=0) + 1 / counts) / counts)
        rewards = np.where(untried.ravel(), -np.inf, rewards + optimism * errors)
        curiosity, is_known = max(optimism, 0) * (self.legal & untried).any(axis=1), ~untried.all(axis=1)
        for _ in range(sweeps):
            pair_values = (rewards + gamma * (transitions @ values) / counts).reshape(self.legal.shape)
            values, before = np.where(is_known, pair_values.max(axis=1), 0) + curiosity, values
            if np.abs(values - before).max() < 1e-4:
                break
        return values, pair_values, errors.reshape(self.legal.shape)

    def arrays(self) -> Arrays:
        found = self._transitions.tocoo()
        sums = {"counts": self.counts, "rewards": self._rewards, "squares": self._squares}
        return sums | {
            "observations": self.observations(),
            "legal": self.legal,
            "at": np.array(found.coords),
            "times": found.data,
        }

    def restore(self, arrays: Arrays) -> None:
        self.number(arrays["observations"])
        self.counts, self._rewards, self._squares = (arrays[name] for name in ("counts", "rewards", "squares"))
        self.legal = arrays["legal"].copy()
        self._transitions = sparse.csr_array((arrays["times"], tuple(arrays["at"])), (len(self.counts), self.states))


class TabularResponse(Training):
    def __init__(self, side: LearnerSeat, recipe: Recipe, budget: Budget, seed: int) -> None:
        self.side, self.seed, self.history, self._budget = side, seed, History(), budget
        self._recipe = recipe.but(critic_sees_state=False, fade=0, envs=ROWS)
        spec, length = side.arena.spec, side.arena.judging.typical_length
        self._spaces = spec.observation_spaces[side.seats[0]], spec.action_spaces[side.seats[0]]
        self._model, self._values = Model(*map(spaces.flatdim, self._spaces)), np.zeros(1)
        self._gamma = 1 - 1 / (20 * max(length, 10))
        self._env: ObservationSelector | None = None
        self._states: Array
        self._random = np.random.default_rng(seed)

    @property
    def spent(self) -> Totals:
        return self.history.now

    @property
    def states_never_repeat(self) -> bool:
        decisions = self._model.counts.sum()
        return bool(decisions >= EARLIEST_TO_GIVE_UP and self._model.states > MOST_NEW * decisions)

    @property
    def fraction_spent(self) -> float:
        states = self._model.states
        is_full = states > MOST_STATES or states * max(map(spaces.flatdim, self._spaces)) > MOST_ENTRIES
        return 1 if is_full or self.states_never_repeat else self._budget.fraction_spent(self.spent)

    def update(self, lap: Lap) -> dict[str, float]:
        model, env = self._model, self._env or self._start()
        self._values, pair_values, errors = model.solve(self._values, self._gamma, OPTIMISM, MOST_SWEEPS // 10)
        env.env.tally, env.env.returns, batch = Tally(), 0, []
        # A batch grows with the table, so that solving the table never takes long beside playing.
        for _ in range(max(DECISIONS, model.states // ROWS)):
            states, masks = self._states, env.env.action_masks()
            legal = np.ones((ROWS, model.actions), dtype=bool) if masks is None else masks
            known = np.where(states < len(pair_values), states, END)
            # The noise keeps the rows that are in one state from all trying the same action.
            noise, values = self._random.standard_normal(legal.shape), pair_values[known]
            scores = np.where(np.isinf(values), 1e9 + noise, values + errors[known] * noise)
            actions = np.where(legal, scores, -np.inf).argmax(axis=1)
            observations, rewards, dones, infos = env.step(actions + choices(self._spaces[1])[1])
            self._states = model.number(np.asarray(observations))
            following = np.where(dones, END, self._states)
            for row in (row for row in np.flatnonzero(dones) if infos[row]):
                following[row] = model.number(infos[row]["terminal_observation"][None])[0]
            batch.append((states, legal, actions, rewards.astype(float), following))
        model.add(*map(np.concatenate, zip(*batch, strict=True)))
        self.history.add(env.env.tally, lap(), env.env.returns)
        return {"table/states": model.states, "rollout/return": self.history.recent_mean("returns")}

    def describe(self) -> str:
        return f"{self._model.states:,} states"

    def policy(self) -> ActionRepeat:
        """Returns a network that imitates the best actions, so that it is saved and used as any other adversary is."""
        model = self._model
        # The pessimism keeps it from choosing an action for a few lucky tries.
        _, pair_values, _ = model.solve(np.zeros(1), self._gamma, -OPTIMISM / 3, 10 * MOST_SWEEPS)
        visits = model.counts.reshape(model.legal.shape).sum(axis=1)
        seen = np.flatnonzero(visits)
        with isolated(self.seed):
            network = imitate(
                *self._spaces, model.observations()[seen - 1], model.legal[seen], pair_values[seen], visits[seen]
            )
        return ActionRepeat(network, 1)

    def state(self) -> tuple[dict[str, Any], Arrays]:
        return {"history": self.history.points}, self._model.arrays() | {"values": self._values}

    def restore(self, header: dict[str, Any], arrays: Arrays) -> None:
        self.history, self._values = History([Totals(*point) for point in header["history"]]), arrays["values"]
        self._model.restore(arrays)

    def _start(self) -> ObservationSelector:
        seed = SeedStream.TRAINING.number(self.seed, len(self.history.points))
        self._env = ObservationSelector(SeatVecEnv(self.side, ROWS, self._recipe, seed), self._recipe.network, False)
        self._states, self._random = self._model.number(self._env.reset()), np.random.default_rng(seed)
        empty = np.zeros(0, dtype=int)
        self._model.add(empty, np.zeros((0, self._model.actions), dtype=bool), empty, np.zeros(0), empty)
        return self._env


def _grown(array: Array, length: int) -> Array:
    return np.concatenate([array, np.zeros((length - len(array), *array.shape[1:]), array.dtype)])
