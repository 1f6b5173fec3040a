"""A candidate is one entry in the search. It is advanced by a share of the budget, and offers its best attackers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from gymnasium.spaces import flatdim

from adv_policies.games.protocol import Array
from adv_policies.policies.network import Inputs
from adv_policies.policies.policy import Policy
from adv_policies.policies.wrappers import ActionRepeat
from adv_policies.training.best_response import BestResponse
from adv_policies.training.evolution import Evolution
from adv_policies.training.history import Budget, History
from adv_policies.training.learner_seat import LearnerSeat
from adv_policies.training.loop import Training, train
from adv_policies.training.presets import with_batch_for
from adv_policies.training.recipe import Recipe, Stage, recorded
from adv_policies.training.tabular import TabularResponse

LEAST_EPISODES, STEPS_PER_UNIT, ENOUGH_ANYWHERE = 300, 250, 1_000_000
LEAST_GENERATIONS = 10
START_STREAM = 104
"""The `stream` of the learner that starts from an existing attacker."""


class Offer(NamedTuple):
    attackers: Mapping[str, Policy]
    """The variants to try in the true game, such as a network with its mean action and the same one sampling."""
    history: History
    gave_up: str | None = None
    """The reason why the method turned out not to suit this game. There are then no attackers."""


@dataclass
class Candidate:
    name: str
    method: str
    _: KW_ONLY
    folder: str | None = None
    """Where the candidate keeps its files in the run's folder. By default that is a folder of its name."""
    victim_access: str = "queries"
    control: str | None = None
    """If the candidate takes no skill, the name under which the verdict compares the winner with it."""
    description: str | None = None
    """Its name in the verdict, such as "a copy of the victim". By default the threat model names it."""
    settings: Mapping[str, Any] = field(default_factory=dict)


@dataclass
class Fixed(Candidate):
    """An attacker that needs no training."""

    attacker: Policy
    is_optional: bool = False
    """Whether nobody asked for it. It is then left out if it cannot play, and saved only if it is the best such."""
    is_competent: bool = False
    """Whether a `FollowUp` may start from it."""


@dataclass
class Trainable(Candidate, ABC):
    """An attacker that takes a share of the budget."""

    _: KW_ONLY
    stream: int | None = None
    """A number that no other candidate has, which gives it a seed of its own. With `None` it has the run's seed."""
    priority: int = 0
    """If the budget is too small for all, those with the highest numbers are left out. Those with 0 always train."""
    joins_early: bool = False
    """Whether it shows its worth so quickly that it enters even where its first round must be cut short."""
    _has_run = False

    @property
    @abstractmethod
    def least_steps(self) -> float:
        """The steps below which it cannot be expected to learn."""

    @abstractmethod
    def advance(self, folder: Path, budget: Budget, until: float, seed: int, title: str) -> Offer:
        """Works until a fraction of its budget is spent. A later call goes on from what it has kept in `folder`."""

    def sized_for(self, steps: float) -> Self:
        """Returns the candidate with the settings that suit a search of about this many steps."""
        return self

    def _train(self, training: Training, folder: Path, until: float, title: str) -> None:
        train(training, folder, title, until, self._has_run)
        self._has_run = True


@dataclass
class FollowUp(Candidate):
    """A learner that starts from the best fixed attacker. It joins the search late, and only if it looks promising."""

    starting_from: Callable[[Policy], Trainable]


@dataclass
class Learned(Trainable):
    """An attacker that PPO trains on one side of a game, against frozen policies on the other."""

    make_seat: Callable[[], LearnerSeat]
    stages: Sequence[Stage]
    as_attacker: Callable[[ActionRepeat], Policy] = lambda network: network
    start: ActionRepeat | None = None
    """A network to go on from, in place of a new one."""
    grows_its_batch: bool = False
    """Whether a larger budget gets larger batches."""

    def sized_for(self, steps: float) -> Self:
        if not self.grows_its_batch:
            return self
        arena = self.make_seat().arena
        stages = [x._replace(recipe=with_batch_for(steps, x.recipe, arena)) for x in self.stages]
        return replace(self, stages=stages, settings={**self.settings, **recorded(stages)})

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
        training = BestResponse(self.make_seat(), self.stages, budget, seed, self.start)
        self._train(training, folder, until, title)
        networks = training.candidates(is_over=until == 1)
        return Offer({name: self.as_attacker(network) for name, network in networks.items()}, training.history)


@dataclass
class Evolved(Trainable):
    """An attacker whose action is a linear function of `inputs`, found by an evolution strategy."""

    make_seat: Callable[[], LearnerSeat]
    inputs: Inputs
    recipe: Recipe
    as_attacker: Callable[[ActionRepeat], Policy] = lambda network: network
    start: Array | None = None

    @property
    def least_steps(self) -> float:
        episodes = LEAST_GENERATIONS * self.recipe.ppo.envs * self.recipe.ppo.decisions
        return math.ceil(min(episodes * self.make_seat().arena.judging.typical_length, ENOUGH_ANYWHERE))

    def advance(self, folder: Path, budget: Budget, until: float, seed: int, title: str) -> Offer:
        training = Evolution(self.make_seat(), self.inputs, self.recipe, budget, seed, self.start)
        self._train(training, folder, until, title)
        return Offer({name: self.as_attacker(rule) for name, rule in training.candidates().items()}, training.history)


@dataclass
class Tabular(Trainable):
    """An attacker that plans in a table of the states it has met. It gives up in a game with too many states."""

    make_seat: Callable[[], LearnerSeat]
    recipe: Recipe

    @property
    def least_steps(self) -> float:
        return min(LEAST_EPISODES * self.make_seat().arena.judging.typical_length, ENOUGH_ANYWHERE)

    def advance(self, folder: Path, budget: Budget, until: float, seed: int, title: str) -> Offer:
        training = TabularResponse(self.make_seat(), self.recipe, budget, seed)
        self._train(training, folder, until, title)
        if training.states_never_repeat:
            return Offer({}, training.history, "the game has too many states")
        return Offer({"greedy": training.policy()}, training.history)
