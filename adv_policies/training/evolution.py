"""Searches for a linear rule with an evolution strategy (CMA-ES: Hansen and Ostermeier, 2001).

Each episode is played by one rule from start to end. That finds small, steady changes whose effect on a single step is
too slight for PPO to see.
"""

from typing import Any

import numpy as np
from cmaes import CMA
from gymnasium import spaces

from adv_policies.evaluation.scoring import SeedStream, Tally
from adv_policies.games.protocol import Array
from adv_policies.policies.linear import linear_network
from adv_policies.policies.network import Inputs
from adv_policies.policies.wrappers import ActionRepeat
from adv_policies.runs.archive import Arrays
from adv_policies.training.best_response import describe_recent
from adv_policies.training.history import Budget, History, Totals
from adv_policies.training.learner_seat import LearnerSeat
from adv_policies.training.loop import Lap, Training
from adv_policies.training.recipe import Recipe
from adv_policies.training.seat_env import SeatVecEnv

AVERAGED = 0.6
"""The result is the mean rule over this last part of the generations, because one generation's is noisy."""


class Evolution(Training):
    """The rule maps `inputs`, followed by a 1, to an action from -1 to 1. With no inputs, it is a constant action.

    A generation has `envs × decisions` episodes. A row starts its next episode at once, so no row ever waits.
    """

    def __init__(
        self, side: LearnerSeat, inputs: Inputs, recipe: Recipe, budget: Budget, seed: int, start: Array | None = None
    ) -> None:
        self.side, self.seed, self.history = side, seed, History()
        self._inputs, self._recipe, self._budget = inputs, recipe, budget
        space = side.arena.spec.action_spaces[side.seats[0]]
        assert isinstance(space, spaces.Box)
        self._space = space
        self._offset, self._scale = map(np.ravel, side.limits.centre_and_radius(space))
        self._shape = len(inputs.columns) + 1, len(self._scale)
        self._means = [np.zeros(self._shape).ravel() if start is None else start.ravel()]
        self._sigma, self._covariance = recipe.flat()["initial_std"], np.eye(len(self._means[0]))
        self._env: SeatVecEnv | None = None
        self._is_noisy = not recipe.reward.shaping
        """Whether episodes are ranked only by who won."""
        self._rules, self._steps = np.zeros((2, recipe.ppo.envs, len(self._means[0])))
        self._observations: Array
        self._returns: Array = np.zeros(recipe.ppo.envs)
        self._results: list[tuple[Array, float]] = []

    @property
    def spent(self) -> Totals:
        return self.history.now

    @property
    def fraction_spent(self) -> float:
        return self._budget.fraction_spent(self.spent)

    def update(self, lap: Lap) -> dict[str, float]:
        env = self._env or self._start()
        env.tally, env.returns, size = Tally(), 0, self._strategy.population_size
        # One update is a tenth of a generation at least, so that even a small budget is not overrun by much.
        while env.tally.episodes < size / 10:
            inputs = np.pad(self._inputs(self._observations), ((0, 0), (0, 1)), constant_values=1)
            outputs = np.einsum("ri,rio->ro", inputs, self._rules.reshape(-1, *self._shape)).clip(-1, 1)
            actions = (self._offset + self._scale * outputs).reshape(-1, *self._space.shape)
            observations, rewards, dones, _ = env.step(actions)
            self._observations, self._returns = np.asarray(observations), self._returns + rewards
            for row in np.flatnonzero(dones).tolist():
                # The noise breaks ties, which would otherwise favour the episodes that end first.
                self._results.append((self._steps[row].copy(), 1e-6 * self._random.random() - self._returns[row]))
                if len(self._results) == size:
                    self._next_generation()
                self._draw(row)
        self.history.add(env.tally, lap(), env.returns)
        return {"evolution/sigma": self._sigma, "rollout/win_rate": self.history.win_rate()}

    def describe(self) -> str:
        return f"generation {len(self._means)}, {describe_recent(self.history, self.side)}"

    def candidates(self) -> dict[str, ActionRepeat]:
        latest = self._means[-max(int(AVERAGED * len(self._means)), 1) :]
        averaged = {"averaged": self._policy(np.mean(latest, axis=0))}
        return averaged if self._is_noisy else {"last": self._policy(self._means[-1]), **averaged}

    def state(self) -> tuple[dict[str, Any], Arrays]:
        header = {"history": self.history.points, "sigma": self._sigma}
        return header, {"means": np.array(self._means), "covariance": self._covariance}

    def restore(self, header: dict[str, Any], arrays: Arrays) -> None:
        self.history, self._sigma = History([Totals(*point) for point in header["history"]]), header["sigma"]
        self._means, self._covariance = list(arrays["means"]), arrays["covariance"]

    def _draw(self, row: int) -> None:
        self._rules[row], self._returns[row] = self._strategy.ask(), 0
        self._steps[row] = (self._rules[row] - self._means[-1]) / self._sigma

    def _next_generation(self) -> None:
        # An episode may have begun under an earlier mean. Its step from that mean is what it has tested.
        strategy, mean = self._strategy, self._means[-1]
        strategy.tell([(mean + self._sigma * step, cost) for step, cost in self._results])
        if self._is_noisy:  # Noise would shrink the steps until nothing but noise is left to see.
            strategy._sigma = self._sigma
        self._means.append(strategy.mean.copy())
        self._sigma, self._covariance, self._results = strategy._sigma, strategy._C, []

    def _start(self) -> SeatVecEnv:
        seed, ppo = SeedStream.TRAINING.number(self.seed, len(self.history.points)), self._recipe.ppo
        options = {"population_size": ppo.envs * ppo.decisions, "cov": self._covariance.copy(), "seed": seed}
        self._strategy, self._random = CMA(self._means[-1].copy(), self._sigma, **options), np.random.default_rng(seed)
        for row in range(ppo.envs):
            self._draw(row)
        self._env = SeatVecEnv(self.side, ppo.envs, self._recipe, seed)
        self._observations = self._env.reset()
        return self._env

    def _policy(self, rule: Array) -> ActionRepeat:
        shown = self.side.arena.spec.observation_spaces[self.side.seats[0]]
        weights = rule.reshape(self._shape) * self._scale
        network = linear_network(shown, self._space, self._inputs, weights[:-1], weights[-1] + self._offset)
        return ActionRepeat(network, self._recipe.env.hold, self.side.limits)
