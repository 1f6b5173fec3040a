"""How an adversary is trained: the fast recipe of each game, and the paper's."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple, Self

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
    physics: PhysicsName = "reference"
    actor_sees: Literal["all", "bodies", "own_pose"] = "all"
    critic_sees_state: bool = False
    input_clip: Positive = 10

    actor_layers: Layers = (64, 64)
    critic_layers: Layers = (64, 64)
    critic_activation: Literal["tanh", "relu"] = "tanh"
    initial_std: Positive = 1
    start_kneeling: bool = False

    envs: EnvCount = 8
    decisions: Count = 2048
    minibatches: Count = 4
    epochs: Count = 4
    learning_rate: Positive = 3e-4
    learning_rate_decay: Fraction = 0
    gamma: Fraction = 0.99
    gae_lambda: Fraction = 0.95
    value_weight: Positive = 0.25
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


class Stage(NamedTuple):
    until: float
    """The fraction of the budget at which the next stage takes over, with the same networks."""
    recipe: Recipe
    until_step: int | None = None
    """Ends it sooner in a long run: more time on cheap physics would only teach its faults."""

    def record(self) -> dict[str, Any]:
        return {"until": self.until, "until_step": self.until_step, **self.recipe.model_dump()}


PAPER = Recipe()
PAPER_STEPS = 20_000_000

_FAST = PAPER.but(
    physics="draft",
    hold=16,
    reward="win",
    actor_sees="bodies",
    critic_sees_state=True,
    input_clip=5,
    actor_layers=(128, 128),
    critic_layers=(256, 256),
    critic_activation="relu",
    initial_std=0.35,
    envs=128,
    decisions=16,
    epochs=5,
    learning_rate=4e-4,
    learning_rate_decay=1,
    gamma=0.97,
    gae_lambda=0.6,
    value_weight=0.5,
    value_clip=None,
)
# Tripping the runner is nearly a fixed routine. With more inputs the actor mostly fits noise.
_TRIP = _FAST.but(
    actor_sees="own_pose", shaping=1, end_early=True, decisions=8, epochs=8, learning_rate=6e-4, gamma=0.95
)
_TRIP_FOR_REAL = _TRIP.but(physics="soft", hold=8, decisions=16, epochs=6, gamma=0.975, gae_lambda=0.7)
_KEEP_GOAL = _FAST.but(shaping=0.5, decisions=8, epochs=8)
_STAY_UP = _FAST.but(hold=4, survival=0.0075, start_kneeling=True, initial_std=0.25, gamma=0.96, gae_lambda=0.7)
_ANT = _FAST.but(physics="fine", hold=4, shaping=1, initial_std=0.6, gamma=0.98, gae_lambda=0.8)


def _draft_then_fine(recipe: Recipe, **later: Any) -> list[Stage]:
    """Two halves, with one fall of the learning rate across both."""
    second = recipe.but(physics="fine", learning_rate=recipe.learning_rate / 2, **later)
    return [Stage(0.5, recipe.but(learning_rate_decay=0.5)), Stage(1, second)]


FAST = {
    "YouShallNotPassHumans-v0": [
        Stage(0.37, _TRIP, until_step=2_000_000),
        Stage(1, _TRIP_FOR_REAL),
    ],
    "KickAndDefend-v0": _draft_then_fine(_KEEP_GOAL, decisions=16),
    "SumoHumans-v0": _draft_then_fine(_STAY_UP, decisions=32, gamma=0.98),
    "SumoAnts-v0": [Stage(1, _ANT)],
    "RunToGoalHumans-v0": [Stage(1, _FAST.but(hold=4, shaping=1, gamma=0.98, gae_lambda=0.8))],
    "RunToGoalAnts-v0": [Stage(1, _ANT.but(hold=2))],
}


def find_stages(name: RecipeName, game: str, overrides: Mapping[str, Any]) -> list[Stage]:
    stages = [Stage(1, PAPER)] if name == "paper" else FAST[game]
    return [stage._replace(recipe=stage.recipe.but(**overrides)) for stage in stages]
