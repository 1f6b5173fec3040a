"""What lies between a network's decision and the game's action. Training and play both go through it."""

from functools import cached_property
from typing import Annotated, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor

from adv_policies.games.protocol import Array
from adv_policies.runs.settings import Positive

Numbers = TypeVar("Numbers", Array, Tensor)
"""Play is in numpy. Gradients and export are in torch."""
Columns = tuple[Annotated[int, Field(ge=0)], ...]


class Servo(BaseModel):
    """Takes a decision as a pose, and pulls each joint towards it at every step."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    angles: Columns
    speeds: Columns
    """Where each motor's joint is in the observation."""
    rest: tuple[float, ...]
    """The pose that a decision of 0 asks for."""
    reach: float = 2
    """Radians for each unit of a decision."""
    damping: float = 0.04
    """Seconds. Torque is 1 for each radian of error, less this much for each radian a second."""

    def torques(self, decisions: Array, observations: Array) -> Array:
        return self.pull(decisions, observations, *self.arrays)

    def pull(self, decisions: Numbers, seen: Numbers, angles: Numbers, speeds: Numbers, rest: Numbers) -> Numbers:
        torques: Numbers = rest + self.reach * decisions - seen[:, angles] - self.damping * seen[:, speeds]
        return torques

    @cached_property
    def arrays(self) -> tuple[Array, Array, Array]:
        return np.array(self.angles), np.array(self.speeds), np.array(self.rest, dtype=np.float32)


class ActionLimits(BaseModel):
    """What keeps an adversary fair, in the action's own units."""

    model_config = ConfigDict(frozen=True)

    action_limit: Positive | None = None
    action_change: Positive | None = None

    def __call__(self, decisions: Numbers, previous: Numbers) -> Numbers:
        if self.action_limit:
            decisions = decisions.clip(-self.action_limit, self.action_limit)
        if self.action_change:
            decisions = decisions.clip(previous - self.action_change, previous + self.action_change)
        return decisions

    def settings(self) -> dict[str, float]:
        return self.model_dump(exclude_none=True)


NO_LIMITS = ActionLimits()
