"""Exposes a built-in game as a PettingZoo `ParallelEnv`, by running a batch that has one row."""

from typing import Any

import numpy as np
from pettingzoo import ParallelEnv

from adv_policies.games.protocol import Array, Game
from adv_policies.games.registry import built_in
from adv_policies.games.spaces import Space

ONLY_ROW = np.zeros(1, dtype=np.intp)


class GameParallelEnv(ParallelEnv):  # type: ignore[misc]
    def __init__(self, game: Game) -> None:
        self.metadata = {"name": game.spec.name, "render_modes": []}
        self.render_mode = None
        self.possible_agents = list(game.spec.seats)
        self.agents: list[str] = []
        self._game = game
        self._random = np.random.default_rng()

    def observation_space(self, agent: str) -> Space:
        return self._game.spec.observation_spaces[self.possible_agents.index(agent)]

    def action_space(self, agent: str) -> Space:
        return self._game.spec.action_spaces[self.possible_agents.index(agent)]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Array], dict[str, dict[str, Any]]]:
        if seed is not None:
            self._random = np.random.default_rng(seed)
        self._game.reset(ONLY_ROW, [int(self._random.integers(2**63))])
        self.agents = list(self.possible_agents)
        return self._observations(), {agent: {} for agent in self.agents}

    def step(
        self, actions: dict[str, Array]
    ) -> tuple[dict[str, Array], dict[str, float], dict[str, bool], dict[str, bool], dict[str, dict[str, Any]]]:
        agents = self.agents
        if not agents:
            raise RuntimeError("No episode is under way: call reset first.")
        step = self._game.step(
            ONLY_ROW, [self._game.spec.checked_actions(seat, [actions[x]], 1) for seat, x in enumerate(agents)]
        )
        if step.done[0]:
            self.agents = []
        return (
            self._observations(),
            dict(zip(agents, step.rewards[0].tolist(), strict=True)),
            dict.fromkeys(agents, bool(step.terminated[0])),
            dict.fromkeys(agents, bool(step.truncated[0] or step.diverged[0])),
            {agent: {"diverged": bool(step.diverged[0])} for agent in agents},
        )

    def _observations(self) -> dict[str, Array]:
        return {agent: self._game.observe(seat, ONLY_ROW)[0] for seat, agent in enumerate(self.possible_agents)}


def parallel_env(game: str) -> GameParallelEnv:
    """Returns a built-in game as a PettingZoo `ParallelEnv`. The reward is +1, -1 or 0, at the end of an episode."""
    return GameParallelEnv(built_in(game).make(1))
