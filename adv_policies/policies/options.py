"""The options with which a user describes a policy, where its file does not record how it plays."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from adv_policies.runs.settings import Numeric

MAX_FRAMES = 64
NO_STATISTICS = "none"
UNBATCHED = "unbatched:"
"""This prefix goes before `module:function`, for a function that takes one observation at a time."""

FrameCount = Annotated[int, Field(ge=1, le=MAX_FRAMES), Numeric]
ActionScaling = Literal["clip", "rescale", "tanh"]


@dataclass(frozen=True)
class PolicyOptions:
    """`None` means that the user gave no value. `VictimKeys` describes each option."""

    deterministic: bool | None = None
    statistics: str | Path | None = None
    frame_stack: int | None = None
    action_scaling: ActionScaling | None = None
    check_wrappers: bool | None = None
    device: str | None = None

    @classmethod
    def among(cls, keys: Mapping[str, Any]) -> PolicyOptions:
        """Picks the options out of all the keys of a command."""
        return cls(**{field.name: keys.get(field.name) for field in fields(cls)})

    @property
    def wrapper_keys(self) -> list[str]:
        """Returns the names of the given options that describe the wrappers used in training."""
        return [key for key in WRAPPER_KEYS if getattr(self, key) is not None]

    @property
    def declines_statistics(self) -> bool:
        return str(self.statistics).lower() == NO_STATISTICS and self.statistics is not None


WRAPPER_KEYS = "statistics", "frame_stack", "action_scaling", "check_wrappers"
DEFAULTS = PolicyOptions()
