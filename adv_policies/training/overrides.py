"""Applies the user's changes to a recipe, and refuses any that could have no effect."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gymnasium import spaces

from adv_policies.games.arena import Arena
from adv_policies.games.spaces import ActionSpace
from adv_policies.runs.errors import UserError
from adv_policies.training.recipe import FineTuningConfig, NewActorConfig, Recipe, Stage

BODY_KEYS = "end_early", "coaching", "stay_up", "alone", "dummy", "servo", "actor_sees", "start_kneeling", "forgetting"
"""These settings need the simulated bodies of a built-in game."""


@dataclass(frozen=True)
class Overrides:
    values: Mapping[str, Any] = field(default_factory=dict)
    key: str = "overrides"
    """The command's key under which the user gave the values. Error messages name it."""

    def apply(self, stages: Sequence[Stage], arena: Arena, learners: Sequence[ActionSpace] = ()) -> list[Stage]:
        """Returns the stages with the changes made. `learners` are the action spaces of the seats that learn."""
        if isinstance(stages[0].recipe.actor, NewActorConfig):
            self.refuse([*FineTuningConfig.model_fields, "critic_only"], "it is for fine-tuning a victim in harden")
        else:
            self.refuse(list(NewActorConfig.model_fields), "the victim keeps its own network")
        recipes = [stage.recipe.but(f"{self.key}.", **self.values) for stage in stages]
        for recipe in recipes:
            check_fits(recipe, arena)
        if learners and not any(isinstance(space, spaces.Box) for space in learners):
            self.refuse(["initial_std"], "the actions are discrete")
        if not any(recipe.reward.shaping or recipe.reward.coaching for recipe in recipes):
            self.refuse(["fade"], "there is no shaping or coaching to fade")
        if arena.bodies and not arena.bodies.can_end_early:
            self.refuse(["end_early"], "it is for YouShallNotPassHumans-v0")
        if arena.bodies and not arena.bodies.kneeling:
            self.refuse(["start_kneeling"], "it is for humanoids")
        return [stage._replace(recipe=recipe) for stage, recipe in zip(stages, recipes, strict=True)]

    def recorded(self) -> dict[str, Any]:
        """Returns the values in one form, however the user wrote them."""
        values = Recipe().but(f"{self.key}.", **self.values).flat()
        return {name: values[name] for name in sorted(self.values)}

    def refuse(self, names: Sequence[str], reason: str) -> None:
        for name in (name for name in self.values if name in names):
            raise UserError(f"{self.key}.{name} would have no effect, because {reason}. Leave it out.")


def check_fits(recipe: Recipe, arena: Arena) -> None:
    """Refuses a recipe that needs something which the game lacks."""
    given, usual = recipe.flat(), Recipe().flat()
    unfit = [name for name in ("physics", *BODY_KEYS) if given.get(name) and given[name] != usual.get(name)]
    unfit += ["reward=original"] if recipe.reward.reward == "original" else []
    if unfit and not arena.bodies:
        raise UserError(f"{unfit[0]} is for the built-in games, not for {arena.name}.")
    if recipe.env.hold > 1 and arena.has_action_masks():
        raise UserError(f"An action cannot be held in {arena.name}: it may not be legal at the next turn.")
