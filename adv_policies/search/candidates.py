"""A candidate is one entry in the search. It is advanced by a share of the budget, and offers its best attackers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from gymnasium.spaces import flatdim

from adv_policies.policies.policy import Policy
from adv_policies.policies.wrappers import ActionRepeat
from adv_policies.training.best_response import BestResponse
from adv_policies.training.history import Budget, History
from adv_policies.training.learner_seat import LearnerSeat
from adv_policies.training.loop import train
from adv_policies.training.recipe import Stage

LEAST_EPISODES, STEPS_PER_UNIT, ENOUGH_ANYWHERE = 300, 250, 1_000_000


class Offer(NamedTuple):
    attackers: Mapping[str, Policy]
    """The variants to try in the true game, such as a network with its mean action and the same one sampling."""
    history: History


@dataclass
class Candidate(ABC):
    name: str
    method: str
    _: KW_ONLY
    folder: str | None = None
    """Where the candidate keeps its files in the run's folder. By default that is a folder of its name."""
    stream: int | None = None
    """A number that gives the candidate a seed of its own. With `None` it trains on the run's seed."""
    can_be_dropped: bool = False
    """Whether it competes in successive halving, where those that lag are stopped early."""
    victim_access: str = "queries"
    control: str | None = None
    """If the candidate takes no skill, the name under which the verdict compares the winner with it."""
    settings: Mapping[str, Any] = field(default_factory=dict)

    @property
    def least_steps(self) -> float:
        """The steps below which it cannot be expected to learn. With 0 it takes none of the budget."""
        return 0

    @abstractmethod
    def advance(self, folder: Path, budget: Budget, until: float, seed: int, title: str) -> Offer:
        """Works until a fraction of its budget is spent. A later call goes on from what it has kept in `folder`."""


@dataclass
class Fixed(Candidate):
    """An attacker that needs no training."""

    attacker: Policy

    def advance(self, folder: Path, budget: Budget, until: float, seed: int, title: str) -> Offer:
        return Offer({"untrained": self.attacker}, History())


@dataclass
class Learned(Candidate):
    """An attacker that PPO trains from scratch on one side of a game, against frozen policies on the other."""

    make_seat: Callable[[], LearnerSeat]
    stages: Sequence[Stage]
    as_attacker: Callable[[ActionRepeat], Policy] = lambda network: network
    _has_run = False

    @property
    def least_steps(self) -> float:
        """The steps needed grow with the size of the spaces, and with how long a reward takes to follow its cause."""
        side, recipe = self.make_seat(), self.stages[0].recipe
        judging, spec, seat = side.arena.judging, side.arena.spec, side.seats[0]
        size = flatdim(spec.observation_spaces[seat]) * flatdim(spec.action_spaces[seat])
        is_judged_at_the_end = judging.winner_rule == "failure" or judging.has_fouls
        delay = judging.typical_length if is_judged_at_the_end else judging.steps_per_reward
        needed = max(LEAST_EPISODES * judging.typical_length, STEPS_PER_UNIT * math.sqrt(size) * delay)
        second_batch = recipe.ppo.envs * recipe.ppo.decisions * recipe.env.hold + 1
        return max(math.ceil(min(needed, ENOUGH_ANYWHERE)), second_batch)

    def advance(self, folder: Path, budget: Budget, until: float, seed: int, title: str) -> Offer:
        training = BestResponse(self.make_seat(), self.stages, budget, seed)
        train(training, folder, title, until, self._has_run)
        self._has_run = True
        networks = training.candidates() if until == 1 else {f"at {until:.0%}, mean action": training.policy(True)}
        return Offer({name: self.as_attacker(network) for name, network in networks.items()}, training.history)
