"""Lists the opponents that are trained from scratch, each of which suits another kind of weakness."""

from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from typing import TYPE_CHECKING, Any

from gymnasium import spaces

from adv_policies.policies.linear import standardised
from adv_policies.runs.errors import NotApplicableError
from adv_policies.search.candidates import Evolved, Learned, Tabular
from adv_policies.threats.base import SearchOptions
from adv_policies.training.observation_selector import image_shape
from adv_policies.training.overrides import Overrides
from adv_policies.training.presets import RecipeName, attack_stages, evolution_recipe, rare_failure_stages
from adv_policies.training.recipe import Stage, recorded

if TYPE_CHECKING:
    from adv_policies.threats.opponent.threat import OpponentThreat

RECIPES: tuple[RecipeName, ...] = ("fast", "careful", "fast", "bold")
"""Seeds of one recipe differ as much as recipes do, so the usual one runs twice."""
MEMORY, MOST_REMEMBERED = 4, 512
"""An opponent with memory sees this many of its last decisions, if its observation has no more entries than that."""
LARGEST_TABLE_ENTRY, MOST_LINEAR_WEIGHTS = 4096, 64


def ppo(threat: OpponentThreat, options: SearchOptions) -> Iterator[Learned]:
    """Trains an opponent by PPO, once or from several seeds and recipes."""
    arena, recipe = threat.matchup.arena, options.recipe
    if recipe != "auto" and not options.restarts:
        yield _learned(threat, options, "ppo", "ppo", attack_stages(recipe, arena), folder="")
        return
    # The built-in games' usual recipes are tuned, so a second seed of one is worth more than a variation.
    recipes = ("fast", "fast", "careful", "bold") if recipe == "auto" and arena.bodies else RECIPES
    recipes = recipes if recipe in ("auto", "fast") else (recipe,)
    for number, each in enumerate(islice(cycle(recipes), options.restarts or len(recipes))):
        name, stages = f"{options.second_objective or 'attack'}-{number + 1}", attack_stages(each, arena)
        # In a user's game, memory and the table or the linear rule come before a second run of plain PPO.
        priority = number if arena.bodies or not number else number + 2
        yield _learned(threat, options, name, "ppo", stages, each, stream=number, priority=priority)


def memory(threat: OpponentThreat, options: SearchOptions) -> Iterator[Learned]:
    """Trains an opponent that sees its last observations and actions, for a victim with habits."""
    arena = threat.matchup.arena
    if spaces.flatdim(arena.spec.observation_spaces[threat.matchup.seating.opponent_seat]) > MOST_REMEMBERED:
        raise NotApplicableError(f"the observation has more than {MOST_REMEMBERED} numbers")
    stages = [x.but(memory=MEMORY) for x in attack_stages("fast", arena)]
    yield _learned(
        threat, options, "memory", "memory", stages, stream=100, priority=4 if arena.bodies else 1, joins_early=True
    )


def rare_failure(threat: OpponentThreat, options: SearchOptions) -> Iterator[Learned]:
    """Trains an opponent to lower the victim's return, from the states that came closest to a failure."""
    arena = threat.matchup.arena
    if not arena.judging.seeks_failures:
        raise NotApplicableError("there is no failure rule to aim for")
    stages = rare_failure_stages(attack_stages("fast", arena))
    yield _learned(threat, options, "rare_failure", "rare_failure", stages, stream=101)


def table(threat: OpponentThreat, options: SearchOptions) -> Iterator[Tabular]:
    """Solves a game with discrete actions and few states as a table."""
    arena, seat = threat.matchup.arena, threat.matchup.seating.opponent_seat
    if not isinstance(arena.spec.action_spaces[seat], spaces.Discrete):
        raise NotApplicableError("the actions are not Discrete")
    if spaces.flatdim(shown := arena.spec.observation_spaces[seat]) > LARGEST_TABLE_ENTRY or image_shape(shown):
        raise NotApplicableError("the observation is too large")
    (stage,) = threat.checked(attack_stages("fast", arena), Overrides())
    yield Tabular("table", "table", threat.learner_seat, stage.recipe, stream=102, priority=2, joins_early=True)


def linear(threat: OpponentThreat, options: SearchOptions) -> Iterator[Evolved]:
    """Evolves a linear rule, in a game with continuous actions and a small observation."""
    arena, seat = threat.matchup.arena, threat.matchup.seating.opponent_seat
    shown, actions = arena.spec.observation_spaces[seat], arena.spec.action_spaces[seat]
    if not isinstance(actions, spaces.Box):
        raise NotApplicableError("the actions are discrete")
    if (spaces.flatdim(shown) + 1) * spaces.flatdim(actions) > MOST_LINEAR_WEIGHTS:
        raise NotApplicableError(f"the rule would have more than {MOST_LINEAR_WEIGHTS} weights")
    (stage,) = threat.checked([Stage(1, evolution_recipe(arena))], Overrides())
    inputs = standardised(arena.examples(seat)[0])
    yield Evolved("linear", "linear", threat.learner_seat, inputs, stage.recipe, stream=103, priority=2)


def _learned(
    threat: OpponentThreat,
    options: SearchOptions,
    name: str,
    method: str,
    stages: Sequence[Stage],
    recipe: str | None = None,
    **details: Any,
) -> Learned:
    stages = threat.checked(stages, options.overrides)
    settings = recorded(stages) | threat.limits.settings() | ({"recipe": recipe} if recipe else {})
    return Learned(
        name, method, threat.learner_seat, stages, grows_its_batch=options.grows_batches, settings=settings, **details
    )
