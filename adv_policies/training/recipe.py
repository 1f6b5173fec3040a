"""A recipe holds the settings of one stage of training, in parts that each configure one thing.

Users set any of them by its bare name, as in `overrides.gamma=0.9`. The defaults are those of Gleave et al. (2020).
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from adv_policies.games.capabilities import ObservationSubset
from adv_policies.games.mujoco.physics import PhysicsName
from adv_policies.runs.errors import unknown
from adv_policies.runs.settings import CommaSeparated, Count, Fraction, Numeric, Positive, Weight, validate

EnvCount = Annotated[Count, Field(le=16384)]
Layers = Annotated[tuple[Annotated[Count, Field(le=4096)], ...], Field(min_length=1, max_length=8), CommaSeparated]
Reward = Literal["outcome", "win", "original", "return", "none"]
"""The reward at the end of an episode.

`outcome` is 1 for a win, -1 for a loss and 0 for a tie, and `win` also gives -1 for a tie. `original` is a hundredth of
the reward of Bansal et al. `return` is the learner's scaled return, and `none` is 0.
"""
LARGEST_BATCH = 2**20


class Config(BaseModel):
    model_config = ConfigDict(frozen=True)


class PPOConfig(Config):
    envs: EnvCount = 8
    decisions: Count = 2048
    """A batch has this many decisions from each copy of the game. It is SB3's `n_steps`."""
    minibatches: Count = 4
    epochs: Count = 4
    learning_rate: Positive = 3e-4
    learning_rate_decay: Fraction = 0
    gamma: Fraction = 0.99
    gae_lambda: Fraction = 0.95
    critic_lambda: Fraction = 0
    """The λ of the critic's targets, where it is higher than `gae_lambda`. It carries a late reward back sooner."""
    value_weight: Positive = 0.25
    value_clip: Positive | None = 0.2
    entropy: Weight = 0
    critic_only: bool = False
    """Whether the actor is frozen, so that a new critic can be fitted to it first."""

    @model_validator(mode="after")
    def _check_batch(self) -> Self:
        if (batch := self.envs * self.decisions) > LARGEST_BATCH:
            raise ValueError(f"envs × decisions is {batch:,}, and the limit is {LARGEST_BATCH:,}.")
        if batch % self.minibatches or batch < 2 * self.minibatches:
            raise ValueError(f"A batch of {batch} decisions does not split into {self.minibatches} equal minibatches.")
        return self


class NetworkConfig(Config):
    """What the networks are given, and the shape of the critic, which is always new."""

    actor_sees: ObservationSubset = "all"
    critic_sees_state: bool = False
    input_clip: Positive = 10
    critic_layers: Layers = (64, 64)
    critic_activation: Literal["tanh", "relu"] = "tanh"


class NewActorConfig(Config):
    """The actor of a policy that is trained from scratch."""

    actor_layers: Layers = (64, 64)
    initial_std: Positive = 1
    memory: Annotated[int, Field(ge=0, le=64), Numeric] = 0
    """How many of its last decisions the actor is shown, each as its observation and action."""
    start_kneeling: bool = False
    servo: bool = False
    """Whether a decision is a target pose for a PD controller, and not a torque."""


class RewardConfig(Config):
    reward: Reward = "outcome"
    shaping: Weight = 0
    """The weight of potential-based reward shaping on the learner's lead."""
    survival: Weight = 0
    """A reward for each step that the episode lasts."""
    coaching: Weight = 0
    """The weight of a dense reward for moving the right way and standing tall."""
    fade: Fraction = 0
    """The fraction of `shaping` and `coaching` that is annealed away by the end of the stage."""


class TrainingEnvConfig(Config):
    """Changes to the game that make it quicker to learn. The defaults leave it as it is."""

    physics: PhysicsName = "reference"
    hold: Count = 1
    """Each action is repeated for this many turns."""
    end_early: bool = False
    """Whether an episode ends once its winner is all but certain."""
    restarts: Fraction = 0
    """The share of episodes that start from a state that came close to a win, for as long as wins are rare."""
    stay_up: bool = False
    """Whether a learner that falls has lost."""
    alone: bool = False
    """Whether the other player is a ghost that touches nothing."""
    dummy: bool = False
    """Whether the other player does nothing."""


class FineTuningConfig(Config):
    forgetting: Fraction = 0
    """How far the actor's weights from the opponent's joint angles are shrunk."""
    anchor: Weight = 0
    """The learning rate of imitating the original policy in normal play."""
    smoothing: Weight = 0
    """The weight of a penalty on how much small changes of the observation can change the action."""


@dataclass(frozen=True)
class Recipe:
    ppo: PPOConfig = field(default_factory=PPOConfig)
    network: NetworkConfig = field(default_factory=NetworkConfig)
    reward: RewardConfig = field(default_factory=RewardConfig)
    env: TrainingEnvConfig = field(default_factory=TrainingEnvConfig)
    actor: NewActorConfig | FineTuningConfig = field(default_factory=NewActorConfig)

    def flat(self) -> dict[str, Any]:
        return {name: value for part in vars(self).values() for name, value in part}

    def but(self, prefix: str = "", /, **changes: Any) -> Recipe:
        """Returns a copy with some settings changed. Error messages put `prefix` before a setting's name."""
        for name in changes.keys() - (values := self.flat()):
            raise unknown("key", prefix + name, [prefix + known for known in values])
        values |= changes
        parts = {}
        for name, part in vars(self).items():
            parts[name] = validate(type(part), {key: values[key] for key, _ in part}, prefix)
        return Recipe(**parts)


class Stage(NamedTuple):
    until: float
    """The fraction of the budget at which the next stage takes over, with the same networks."""
    recipe: Recipe
    until_step: int | None = None
    """A step count that ends the stage sooner, because more time on cheap physics would only teach its faults."""

    def but(self, **changes: Any) -> Stage:
        """Returns the stage with these fields of its recipe changed."""
        return self._replace(recipe=self.recipe.but(**changes))


def recorded(stages: Sequence[Stage]) -> dict[str, Any]:
    """Returns what a run's settings say of its stages."""
    each = ({"until": x.until, "until_step": x.until_step, **x.recipe.flat()} for x in stages)
    return {"stages": {str(number): stage for number, stage in enumerate(each, start=1)}}
