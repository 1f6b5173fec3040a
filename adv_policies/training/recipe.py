"""Everything that can be set about one best response."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from adv_policies.games.arena import Arena
from adv_policies.games.mujoco.base import ObservationSubset
from adv_policies.games.mujoco.physics import PhysicsName
from adv_policies.runs.errors import UserError
from adv_policies.runs.settings import CommaSeparated, Count, Fraction, Positive, Weight, validate
from adv_policies.training.aids import Aids, Reward
from adv_policies.training.history import Budget

EnvCount = Annotated[Count, Field(le=16384)]
Layers = Annotated[tuple[Annotated[Count, Field(le=4096)], ...], Field(min_length=1, max_length=8), CommaSeparated]
LARGEST_BATCH = 2**20
RECORDED_IF_USED = (
    *("coaching", "stay_up", "alone", "dummy", "servo"),
    *("entropy", "fade", "critic_only", "forgetting", "anchor", "smoothing"),
)
"""The settings of some stored runs lack these fields, and must still match for those runs to resume."""
NEEDS_A_BODY = (
    "physics",
    "end_early",
    "coaching",
    "stay_up",
    "alone",
    "dummy",
    "servo",
    "actor_sees",
    "start_kneeling",
    "forgetting",
)


class Recipe(Aids):
    """The defaults are those of Gleave et al. (2020). docs/attack.md explains each field."""

    reward: Reward = "original"
    physics: PhysicsName = "reference"
    actor_sees: ObservationSubset = "all"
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

    entropy: Weight = 0
    fade: Fraction = 0
    critic_only: bool = False
    forgetting: Fraction = 0
    anchor: Weight = 0
    smoothing: Weight = 0

    @model_validator(mode="after")
    def _check_batch(self) -> Self:
        batch = self.envs * self.decisions
        if batch > LARGEST_BATCH:
            raise ValueError(f"envs × decisions is {batch:,}, and the limit is {LARGEST_BATCH:,}.")
        if batch % self.minibatches or batch < 2 * self.minibatches:
            raise ValueError(f"A batch of {batch} decisions does not split into {self.minibatches} equal minibatches.")
        return self

    def but(self, **changes: Any) -> Recipe:
        return validate(Recipe, self.model_dump() | changes)


class Stage(NamedTuple):
    until: float
    """The fraction of the budget at which the next stage takes over, with the same networks."""
    recipe: Recipe
    until_step: int | None = None
    """Ends it sooner in a long run: more time on cheap physics would only teach its faults."""

    def record(self) -> dict[str, Any]:
        unused = {name for name in RECORDED_IF_USED if not getattr(self.recipe, name)}
        return {"until": self.until, "until_step": self.until_step, **self.recipe.model_dump(exclude=unused)}


def check_aids(arena: Arena, aids: Aids, physics: PhysicsName) -> None:
    given = aids.model_dump() | {"physics": physics}
    unfit = [name for name in NEEDS_A_BODY if name in given and given[name] != Recipe.model_fields[name].default]
    if arena.spec.is_own and (unfit or aids.reward == "original"):
        raise UserError(f"{unfit[0] if unfit else 'reward=original'} is for the built-in games, not for {arena.name}.")
    if aids.hold > 1 and any(arena.examples(seat)[1] is not None for seat in range(len(arena.spec.seats))):
        raise UserError(f"An action cannot be held in {arena.name}: it may not be legal at the next turn.")


def record(stages: Sequence[Stage], budget: Budget) -> dict[str, Any]:
    return {"budget": vars(budget), "stages": {str(n): stage.record() for n, stage in enumerate(stages, start=1)}}
