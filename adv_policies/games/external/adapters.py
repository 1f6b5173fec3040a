"""One copy of a PettingZoo or Gymnasium environment, behind one small interface."""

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

CHECKS = (
    wrappers.AssertOutOfBoundsWrapper,
    wrappers.ClipOutOfBoundsWrapper,
    wrappers.OrderEnforcingWrapper,
    wrappers.TerminateIllegalWrapper,
)
"""They do nothing to legal moves in order, which the referee ensures, and can cost several times the game itself."""


class Moment(NamedTuple):
    """After a reset or a step. The mappings are by agent, and hold only what is new."""

    observations: Mapping[Any, Any]
    infos: Mapping[Any, Any]
    rewards: Mapping[Any, Any]
    acting: Sequence[Any]
    """Nobody, once the episode is over."""
    cut_off: Sequence[Any] = ()
    """The agents that have just been truncated, and not terminated."""


class Adapter(ABC):
    def __init__(self, env: Any) -> None:
        self.env = env

    @property
    def agents(self) -> list[Any]:
        return list(self.env.possible_agents)

    @property
    def _frames_per_second(self) -> float:
        return float(getattr(self.env, "metadata", {}).get("render_fps") or GameSpec.frames_per_second)

    def spec(self, name: str) -> GameSpec:
        agents = self.agents
        return GameSpec(
            name,
            tuple(map(str, agents)),
            tuple(map(self.env.observation_space, agents)),
            tuple(_as_choices(self.env.action_space(agent)) for agent in agents),
            frames_per_second=self._frames_per_second,
        )

    @abstractmethod
    def reset(self, seed: int) -> Moment: ...

    @abstractmethod
    def step(self, actions: Mapping[Any, Any]) -> Moment: ...


def _as_choices(space: Any) -> Any:
    """Returns a MultiBinary as the MultiDiscrete that has the same actions, and any other space as it is."""
    is_switches = isinstance(space, gymnasium.spaces.MultiBinary)
    return gymnasium.spaces.MultiDiscrete(np.full(space.shape, 2), dtype=np.int8) if is_switches else space


def _pair(from_reset: Any) -> tuple[Any, Any]:
    if not (isinstance(from_reset, tuple) and len(from_reset) == 2):
        raise UserError("The game's reset must return the observation and the info, as today's APIs ask.")
    return from_reset


def _unchecked(env: Any) -> Any:
    while type(env) in CHECKS:
        env = env.env
    return env


class Simultaneous(Adapter):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        if type(env) is aec_to_parallel_wrapper:
            env.aec_env = _unchecked(env.aec_env)

    def reset(self, seed: int) -> Moment:
        observations, infos = _pair(self.env.reset(seed=seed))
        return Moment(observations, infos, {}, list(self.env.agents))

    def step(self, actions: Mapping[Any, Any]) -> Moment:
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        acting = [agent for agent in self.env.agents if not (terminated.get(agent) or truncated.get(agent))]
        cut_off = [agent for agent, cut in truncated.items() if cut and not terminated.get(agent)]
        return Moment(observations, infos, rewards, acting, cut_off)


class TurnBased(Adapter):
    def __init__(self, env: Any) -> None:
        super().__init__(_unchecked(env))

    def reset(self, seed: int) -> Moment:
        self.env.reset(seed=seed)
        return self._next_turn({})

    def step(self, actions: Mapping[Any, Any]) -> Moment:
        self.env.step(*actions.values())
        return self._next_turn(dict(self.env.rewards))

    def _next_turn(self, rewards: Mapping[Any, Any]) -> Moment:
        """Agents that have finished are stepped with no action, as PettingZoo asks, until a living one is to move."""
        observations, infos = {}, {}
        cut_off: list[Any] = []
        while self.env.agents:
            agent = self.env.agent_selection
            observations[agent], _, terminated, truncated, infos[agent] = self.env.last()
            if not (terminated or truncated):
                return Moment(observations, infos, rewards, [agent], cut_off)
            cut_off += [] if terminated else [agent]
            self.env.step(None)
        return Moment(observations, infos, rewards, [], cut_off)


class Solo(Adapter):
    AGENT = "agent"

    @property
    def agents(self) -> list[Any]:
        return [self.AGENT]

    def spec(self, name: str) -> GameSpec:
        return GameSpec(
            name,
            (self.AGENT,),
            (self.env.observation_space,),
            (_as_choices(self.env.action_space),),
            enforces_masks=False,
            frames_per_second=self._frames_per_second,
        )

    def reset(self, seed: int) -> Moment:
        self._has_masks = self.env.has_wrapper_attr("action_masks")
        observation, info = _pair(self.env.reset(seed=seed))
        return self._moment(observation, info, {}, [self.AGENT])

    def step(self, actions: Mapping[Any, Any]) -> Moment:
        observation, reward, terminated, truncated, info = self.env.step(actions[self.AGENT])
        acting = [] if terminated or truncated else [self.AGENT]
        cut_off = [self.AGENT] if truncated and not terminated else []
        return self._moment(observation, info, {self.AGENT: reward}, acting, cut_off)

    def _moment(self, observation: Any, info: dict[str, Any], *rest: Any) -> Moment:
        if self._has_masks:  # The method that sb3-contrib asks for.
            info = info | {MASK_KEY: self.env.get_wrapper_attr("action_masks")()}
        return Moment({self.AGENT: observation}, {self.AGENT: info}, *rest)


def adapt(env: object) -> Adapter:
    for kind, adapter in ((ParallelEnv, Simultaneous), (AECEnv, TurnBased), (gymnasium.Env, Solo)):
        if isinstance(env, kind):
            return adapter(env)
    raise UserError(f"The game's function returned {type(env).__name__}, not a PettingZoo or Gymnasium environment.")
