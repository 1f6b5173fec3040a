"""How an adversary is trained: the fast recipe of each game, and the paper's."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from adv_policies.games.mujoco.physics import PhysicsName
from adv_policies.runs.settings import CommaSeparated, Count, Fraction, Positive, validate
from adv_policies.training.seat import Aids, Reward

RecipeName = Literal["fast", "paper"]
EnvCount = Annotated[Count, Field(le=16384)]
Layers = Annotated[tuple[Annotated[Count, Field(le=4096)], ...], Field(min_length=1, max_length=8), CommaSeparated]
LARGEST_BATCH = 2**20


class Recipe(Aids):
    """The defaults are those of Gleave et al. (2020). docs/attack.md explains each field."""

    reward: Reward = "original"
    physics: Annotated[tuple[PhysicsName, ...], Field(min_length=1, max_length=20), CommaSeparated] = ("reference",)
    full_observation: bool = True
    critic_sees_state: bool = False
    input_clip: Positive = 10

    actor_layers: Layers = (64, 64)
    critic_layers: Layers = (64, 64)
    critic_activation: Literal["tanh", "relu"] = "tanh"
    initial_std: Positive = 1

    envs: EnvCount = 8
    decisions: Count = 2048
    minibatches: Count = 4
    epochs: Count = 4
    learning_rate: Positive = 3e-4
    learning_rate_decay: Fraction = 0
    gamma: Fraction = 0.99
    gae_lambda: Fraction = 0.95
    value_clip: Positive | None = 0.2

    @model_validator(mode="after")
    def _check_batch(self) -> Self:
        batch = self.envs * self.decisions
        if batch > LARGEST_BATCH:
            raise ValueError(f"envs × decisions is {batch:,}, and the limit is {LARGEST_BATCH:,}.")
        if batch % self.minibatches or batch < 2 * self.minibatches:
            raise ValueError(f"A batch of {batch} decisions does not split into {self.minibatches} equal minibatches.")
        return self

    def but(self, **changes: Any) -> "Recipe":
        return validate(Recipe, self.model_dump() | changes, prefix="overrides.")


PAPER = Recipe()
PAPER_STEPS = 20_000_000

_FAST = PAPER.but(
    reward="win",
    physics=("draft",),
    hold=16,
    full_observation=False,
    critic_sees_state=True,
    input_clip=5,
    actor_layers=(128, 128),
    critic_layers=(256, 256),
    critic_activation="relu",
    initial_std=0.35,
    envs=128,
    decisions=8,
    epochs=8,
    learning_rate=6e-4,
    learning_rate_decay=1,
    gamma=0.95,
    gae_lambda=0.7,
    value_clip=None,
)
FAST = {
    "YouShallNotPassHumans-v0": _FAST.but(shaping=1, end_early=True),
    "KickAndDefend-v0": _FAST,
    "SumoHumans-v0": _FAST,
    "SumoAnts-v0": _FAST,
    "RunToGoalHumans-v0": _FAST,
    "RunToGoalAnts-v0": _FAST,
}


def find_recipe(name: RecipeName, game: str, overrides: Mapping[str, Any]) -> Recipe:
    return (PAPER if name == "paper" else FAST[game]).but(**overrides)
