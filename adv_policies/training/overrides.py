"""The user's changes to a recipe. One that could have no effect is refused."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from gymnasium import spaces

from adv_policies.games.arena import Arena
from adv_policies.games.mujoco.base import MujocoArena
from adv_policies.games.mujoco.running import YouShallNotPass
from adv_policies.games.spaces import ActionSpace
from adv_policies.runs.errors import UserError
from adv_policies.runs.settings import validate
from adv_policies.training.recipe import Recipe, Stage, check_aids


def overridden(
    stages: Sequence[Stage],
    arena: Arena,
    overrides: Mapping[str, Any] | None,
    key: str = "overrides",
    *,
    learners: Sequence[ActionSpace] = (),
    threat: Literal["policy", "observation"] = "policy",
    is_fine_tuning: bool = False,
) -> list[Stage]:
    """Returns the stages with the user's changes, which came under `key`. `learners` are their action spaces."""
    changed = [validate(Recipe, stage.recipe.model_dump() | dict(overrides or {}), f"{key}.") for stage in stages]
    for recipe in changed:
        check_aids(arena, recipe, recipe.physics)
    for names, reason in _without_effect(changed, arena, learners, threat == "observation", is_fine_tuning):
        for name in (name for name in overrides or {} if name in names):
            raise UserError(f"{key}.{name} would have no effect, because {reason}. Leave it out.")
    return [stage._replace(recipe=recipe) for stage, recipe in zip(stages, changed, strict=True)]


def _without_effect(
    recipes: Sequence[Recipe], arena: Arena, learners: Sequence[ActionSpace], on_observations: bool, is_tuning: bool
) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yields the names of fields that this training does not use, with the reason."""
    if is_tuning:
        yield ("actor_layers", "initial_std", "start_kneeling", "servo"), "the victim keeps its own network"
    else:
        yield ("anchor", "forgetting", "smoothing"), "it is for fine-tuning a victim in harden"
    if on_observations:
        of_bodies = "end_early", "coaching", "stay_up", "alone", "dummy", "servo", "start_kneeling", "forgetting"
        yield (*of_bodies, "actor_sees"), "it is not used where observations are attacked"
    else:
        yield ("smoothing",), "it is for hardening against attacks on observations"
    if learners and not any(isinstance(space, spaces.Box) for space in learners):
        yield ("initial_std",), "the actions are discrete"
    if not any(recipe.shaping or recipe.coaching for recipe in recipes):
        yield ("fade",), "there is no shaping or coaching to fade"
    if isinstance(arena, MujocoArena) and arena.rules is not YouShallNotPass:
        yield ("end_early",), "it is for YouShallNotPassHumans-v0"
    if isinstance(arena, MujocoArena) and not arena.scene.body.kneeling:
        yield ("start_kneeling",), "it is for humanoids"
