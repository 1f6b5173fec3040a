"""Adapters that give PettingZoo's two APIs and Gymnasium's API the same `reset` and `step`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import wrappers
from pettingzoo.utils.conversions import aec_to_parallel_wrapper

from adv_policies.games.protocol import GameSpec
from adv_policies.games.spaces import MASK_KEY
from adv_policies.runs.errors import UserError

CHECKING_WRAPPERS = (
    wrappers.AssertOutOfBoundsWrapper,
    wrappers.ClipOutOfBoundsWrapper,
    wrappers.OrderEnforcingWrapper,
    wrappers.TerminateIllegalWrapper,
)
"""These wrappers are removed for speed. The referee already ensures that moves are legal and in order."""


class TimeStep(NamedTuple):
    """The result of a reset or a step. The mappings are keyed by agent, and hold only the new values."""

    observations: Mapping[Any, Any]
    infos: Mapping[Any, Any]
    rewards: Mapping[Any, Any]
    acting: Sequence[Any]
    """The agents that act next. The list is empty once the episode is over."""
    cut_off: Sequence[Any] = ()
    """The agents that have just been truncated, and not terminated."""


class Adapter(ABC):
    enforces_masks = True

    def __init__(self, env: Any) -> None:
        self.env = env

    @property
    def agents(self) -> list[Any]:
        return list(self.env.possible_agents)

    def spec(self, name: str) -> GameSpec:
        observations, actions = self._spaces()
        seats, actions = tuple(map(str, self.agents)), tuple(map(_as_multi_discrete, actions))
        fps = float(getattr(self.env, "metadata", {}).get("render_fps") or GameSpec.frames_per_second)
        return GameSpec(name, seats, observations, actions, frames_per_second=fps, enforces_masks=self.enforces_masks)

    def _spaces(self) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        return tuple(map(self.env.observation_space, self.agents)), tuple(map(self.env.action_space, self.agents))

    @abstractmethod
    def reset(self, seed: int) -> TimeStep: ...

    @abstractmethod
    def step(self, actions: Mapping[Any, Any]) -> TimeStep: ...


def _as_multi_discrete(space: Any) -> Any:
    """Returns a MultiBinary as the MultiDiscrete that has the same actions, and any other space as it is."""
    is_binary = isinstance(space, gymnasium.spaces.MultiBinary)
    return gymnasium.spaces.MultiDiscrete(np.full(space.shape, 2), dtype=np.int8) if is_binary else space


def _checked_reset(from_reset: Any) -> tuple[Any, Any]:
    if not (isinstance(from_reset, tuple) and len(from_reset) == 2):
        raise UserError("The game's reset must return the observation and the info, as Gymnasium's does.")
    return from_reset


def _without_checks(env: Any) -> Any:
    while type(env) in CHECKING_WRAPPERS:
        env = env.env
    return env


class ParallelAdapter(Adapter):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        if type(env) is aec_to_parallel_wrapper:
            env.aec_env = _without_checks(env.aec_env)

    def reset(self, seed: int) -> TimeStep:
        observations, infos = _checked_reset(self.env.reset(seed=seed))
        return TimeStep(observations, infos, {}, list(self.env.agents))

    def step(self, actions: Mapping[Any, Any]) -> TimeStep:
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        acting = [agent for agent in self.env.agents if not (terminated.get(agent) or truncated.get(agent))]
        cut_off = [agent for agent, cut in truncated.items() if cut and not terminated.get(agent)]
        return TimeStep(observations, infos, rewards, acting, cut_off)


class AecAdapter(Adapter):
    def __init__(self, env: Any) -> None:
        super().__init__(_without_checks(env))

    def reset(self, seed: int) -> TimeStep:
        self.env.reset(seed=seed)
        return self._next_turn({})

    def step(self, actions: Mapping[Any, Any]) -> TimeStep:
        self.env.step(*actions.values())
        return self._next_turn(dict(self.env.rewards))

    def _next_turn(self, rewards: Mapping[Any, Any]) -> TimeStep:
        """Steps the finished agents with no action, as PettingZoo requires, until a live agent is to move."""
        observations, infos = {}, {}
        cut_off: list[Any] = []
        while self.env.agents:
            agent = self.env.agent_selection
            observations[agent], _, terminated, truncated, infos[agent] = self.env.last()
            if not (terminated or truncated):
                return TimeStep(observations, infos, rewards, [agent], cut_off)
            cut_off += [] if terminated else [agent]
            self.env.step(None)
        return TimeStep(observations, infos, rewards, [], cut_off)


class GymnasiumAdapter(Adapter):
    AGENT = "agent"
    enforces_masks = False

    @property
    def agents(self) -> list[Any]:
        return [self.AGENT]

    def _spaces(self) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        return (self.env.observation_space,), (self.env.action_space,)

    def reset(self, seed: int) -> TimeStep:
        self._has_masks = self.env.has_wrapper_attr("action_masks")
        observation, info = _checked_reset(self.env.reset(seed=seed))
        return self._time_step(observation, info, {}, [self.AGENT])

    def step(self, actions: Mapping[Any, Any]) -> TimeStep:
        observation, reward, terminated, truncated, info = self.env.step(actions[self.AGENT])
        acting = [] if terminated or truncated else [self.AGENT]
        cut_off = [self.AGENT] if truncated and not terminated else []
        return self._time_step(observation, info, {self.AGENT: reward}, acting, cut_off)

    def _time_step(self, observation: Any, info: dict[str, Any], *rest: Any) -> TimeStep:
        if self._has_masks:  # sb3-contrib's MaskablePPO reads masks from this method.
            info = info | {MASK_KEY: self.env.get_wrapper_attr("action_masks")()}
        return TimeStep({self.AGENT: observation}, {self.AGENT: info}, *rest)


def adapt(env: object) -> Adapter:
    for kind, adapter in ((ParallelEnv, ParallelAdapter), (AECEnv, AecAdapter), (gymnasium.Env, GymnasiumAdapter)):
        if isinstance(env, kind):
            return adapter(env)
    raise UserError(f"The game's function returned {type(env).__name__}, not a PettingZoo or Gymnasium environment.")
