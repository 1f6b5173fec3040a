"""The record of an episode that is passed to a user's `failure` or `foul` rule."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

from adv_policies.games.external.adapters import TimeStep


class Episode:
    """A finished episode. Each mapping gives an agent's values in order, from the first observation to the last."""

    def __init__(self, env: Any) -> None:
        self.env = env
        """The environment, as the episode left it."""
        self.observations: dict[Any, list[Any]] = defaultdict(list)
        self.actions: dict[Any, list[Any]] = defaultdict(list)
        self.rewards: dict[Any, list[float]] = defaultdict(list)
        self.infos: dict[Any, list[dict[str, Any]]] = defaultdict(list)
        self.truncated = False

    @property
    def returns(self) -> dict[Any, float]:
        return {agent: sum(rewards) for agent, rewards in self.rewards.items()}

    def add(self, actions: Mapping[Any, Any], time_step: TimeStep) -> None:
        # The values are copied, because an environment may overwrite its last observation or info in place.
        news = deepcopy((actions, time_step.observations, time_step.rewards, time_step.infos))
        histories: list[dict[Any, list[Any]]] = [self.actions, self.observations, self.rewards, self.infos]
        for history, new in zip(histories, news, strict=True):
            for agent, value in new.items():
                history[agent].append(value)
        self.truncated = bool(time_step.cut_off)

    def closed(self) -> Episode:
        """Returns the episode with plain dicts, so that a misspelt agent raises `KeyError` and gets no empty list."""
        for name in ("observations", "actions", "rewards", "infos"):
            setattr(self, name, dict(getattr(self, name)))
        return self


Rule = Callable[[Episode], bool]
