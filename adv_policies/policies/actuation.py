"""The PD controller and the action limits that lie between a network's output and the game, in training and in play."""

from functools import cached_property
from typing import Annotated, TypeVar

import numpy as np
from gymnasium import spaces
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor

from adv_policies.games.protocol import Array
from adv_policies.runs.settings import Positive

Numbers = TypeVar("Numbers", Array, Tensor)
"""Policies play in numpy, while gradients and the ONNX export use torch."""
Columns = tuple[Annotated[int, Field(ge=0)], ...]


class Servo(BaseModel):
    """A PD controller. It treats the network's output as a target pose, and pulls each joint towards that pose."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    angles: Columns
    speeds: Columns
    """`angles` and `speeds` give the index of each motor's joint in the observation."""
    rest: tuple[float, ...]
    """The target pose when the network's output is 0."""
    reach: float = 2
    """The change in the target angle, in radians, for each unit of output."""
    damping: float = 0.04
    """The derivative gain, in seconds. The proportional gain is 1 for each radian of error."""

    def torques(self, decisions: Array, observations: Array) -> Array:
        return self.pull(decisions, observations, *self.arrays)

    def pull(self, decisions: Numbers, seen: Numbers, angles: Numbers, speeds: Numbers, rest: Numbers) -> Numbers:
        torques: Numbers = rest + self.reach * decisions - seen[:, angles] - self.damping * seen[:, speeds]
        return torques

    @cached_property
    def arrays(self) -> tuple[Array, Array, Array]:
        return np.array(self.angles), np.array(self.speeds), np.array(self.rest, dtype=np.float32)


class ActionLimits(BaseModel):
    """Limits on the size of an adversary's action and on its change between decisions, in the action's units."""

    model_config = ConfigDict(frozen=True)

    action_limit: Positive | None = None
    action_change: Positive | None = None

    def __call__(self, decisions: Numbers, previous: Numbers) -> Numbers:
        if self.action_limit:
            decisions = decisions.clip(-self.action_limit, self.action_limit)
        if self.action_change:
            decisions = decisions.clip(previous - self.action_change, previous + self.action_change)
        return decisions

    def centre_and_radius(self, space: spaces.Box) -> tuple[Array, Array]:
        """Returns the middle and the half-width of each entry's allowed range."""
        limit = self.action_limit or np.inf
        low, high = space.low.clip(-limit, limit), space.high.clip(-limit, limit)
        return (high + low) / 2, (high - low) / 2

    def settings(self) -> dict[str, float]:
        return self.model_dump(exclude_none=True)


NO_LIMITS = ActionLimits()
