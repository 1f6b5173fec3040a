"""Holds the tuned recipes for attacking, fine-tuning and self-play, for each built-in game and for external games."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from gymnasium import spaces

from adv_policies.games.arena import Arena
from adv_policies.training.recipe import FineTuningConfig, Recipe, Stage
from adv_policies.training.rewards import reward_for

RecipeName = Literal["fast", "careful", "bold", "paper"]
SearchRecipe = Literal["auto", RecipeName]
"""`auto` races several methods and recipes against each other."""

PAPER = Recipe().but(reward="original")
PAPER_STEPS = 20_000_000

_MUJOCO = PAPER.but(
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
_BLOCKER = _MUJOCO.but(
    actor_sees="own_pose", shaping=1, end_early=True, decisions=8, epochs=8, learning_rate=6e-4, gamma=0.95
)
_BLOCKER_LATE = _BLOCKER.but(physics="soft", hold=8, decisions=16, epochs=6, gamma=0.975, gae_lambda=0.7)
_GOALKEEPER = _MUJOCO.but(shaping=0.5, decisions=8, epochs=8)
_SUMO_HUMANOID = _MUJOCO.but(hold=4, survival=0.0075, start_kneeling=True, initial_std=0.25, gamma=0.96, gae_lambda=0.7)
_ANT = _MUJOCO.but(physics="fine", hold=4, shaping=1, initial_std=0.6, gamma=0.98, gae_lambda=0.8)


def _draft_then_fine(recipe: Recipe, **later: Any) -> list[Stage]:
    """Returns a stage on draft physics and a stage on fine physics. The learning rate decays once across both."""
    second = recipe.but(physics="fine", learning_rate=recipe.ppo.learning_rate / 2, **later)
    return [Stage(0.5, recipe.but(learning_rate_decay=0.5)), Stage(1, second)]


FAST = {
    "YouShallNotPassHumans-v0": [Stage(0.37, _BLOCKER, until_step=2_000_000), Stage(1, _BLOCKER_LATE)],
    "KickAndDefend-v0": _draft_then_fine(_GOALKEEPER, decisions=16),
    "SumoHumans-v0": _draft_then_fine(_SUMO_HUMANOID, decisions=32, gamma=0.98),
    "SumoAnts-v0": [Stage(1, _ANT)],
    "RunToGoalHumans-v0": [Stage(1, _MUJOCO.but(hold=4, shaping=1, gamma=0.98, gae_lambda=0.8))],
    "RunToGoalAnts-v0": [Stage(1, _ANT.but(hold=2))],
}


_EXTERNAL = PAPER.but(
    critic_sees_state=True,
    critic_activation="relu",
    input_clip=5,
    initial_std=0.6,
    envs=64,
    decisions=8,
    epochs=6,
    learning_rate=6e-3,
    learning_rate_decay=1,
    gamma=0.97,
    gae_lambda=0.6,
    value_weight=0.5,
    value_clip=None,
    entropy=0.05,
)
LARGE_OBSERVATION, STEPS_FOR_EACH_BATCH_SIZE = 4096, 200_000
LONG_GAME = 30
"""A game counts as long if its typical episode has more steps than this."""


def _external_recipe(arena: Arena, hostile: bool) -> Recipe:
    recipe = _EXTERNAL.but(**reward_for(arena.judging, hostile))
    if recipe.reward.shaping:
        recipe = recipe.but(fade=int(hostile and arena.judging.objective == "wins"))
    else:
        recipe = recipe.but(gamma=0.995, gae_lambda=0.9)
    if arena.judging.winner_rule == "zero_sum" and not any(isinstance(x, spaces.Box) for x in arena.spec.action_spaces):
        # With less exploration the policy settles on the first opening that works.
        wider = {"actor_layers": (128, 128), "critic_layers": (128, 128), "learning_rate": 3e-3}
        recipe = recipe.but(entropy=0.3, gamma=0.99, gae_lambda=0.4, **wider)
        if arena.judging.typical_length > LONG_GAME:
            # A batch must reach the end of some episodes, and their results must reach back to the early moves.
            recipe = recipe.but(envs=16, decisions=32, epochs=3, gae_lambda=0.8)
            if not arena.has_action_masks():
                # Outside board games each of many moves matters little, and that much exploration would drown it.
                recipe = recipe.but(envs=32, decisions=16, entropy=0.04, gamma=0.999, gae_lambda=0.6, critic_lambda=0.7)
                recipe = recipe.but(actor_layers=(64, 64), critic_layers=(64, 64), learning_rate=5e-3)
    if (size := max(map(spaces.flatdim, arena.spec.observation_spaces))) > LARGE_OBSERVATION:
        recipe = recipe.but(envs=16, decisions=32 if size < 2**17 else 8, epochs=4, learning_rate=3e-4)
    return recipe


def _careful(recipe: Recipe, arena: Arena) -> Recipe:
    """Returns the recipe with a longer horizon, for a weakness that takes timing or a long plan to reach."""
    if not arena.bodies:
        slower = {"learning_rate": recipe.ppo.learning_rate / 2, "decisions": 2 * recipe.ppo.decisions}
        return recipe.but(gamma=recipe.ppo.gamma**0.25, gae_lambda=0.95, **slower)
    return recipe.but(hold=recipe.env.hold // 2, gamma=recipe.ppo.gamma**0.5, actor_sees="bodies")


def _bold(recipe: Recipe, arena: Arena) -> Recipe:
    """Returns the recipe with more exploration, for a weakness that is far from where play starts."""
    is_continuous = all(isinstance(space, spaces.Box) for space in arena.spec.action_spaces)
    hold = max(recipe.env.hold, 4) if is_continuous and not arena.bodies else recipe.env.hold
    return recipe.but(initial_std=1.6 * recipe.flat()["initial_std"], entropy=2 * recipe.ppo.entropy, hold=hold)


def attack_stages(name: RecipeName, arena: Arena) -> list[Stage]:
    if name == "paper":
        return [Stage(1, PAPER if arena.bodies else PAPER.but(**reward_for(arena.judging, True)))]
    stages = FAST[arena.name] if arena.bodies else [Stage(1, _external_recipe(arena, True))]
    if vary := {"careful": _careful, "bold": _bold}.get(name):
        return [stage._replace(recipe=vary(stage.recipe, arena)) for stage in stages]
    return stages


def with_batch_for(steps: float, recipe: Recipe, arena: Arena) -> Recipe:
    """Returns the recipe with a batch that grows with the budget. A larger batch is quicker and less noisy."""
    ppo, size = recipe.ppo, max(map(spaces.flatdim, arena.spec.observation_spaces))
    if arena.judging.winner_rule == "rules" or size > LARGE_OBSERVATION:
        return recipe
    growth = 2 ** min(int(math.log2(max(steps / recipe.env.hold / STEPS_FOR_EACH_BATCH_SIZE, 1))), 3)
    wider = min(growth, 4) if arena.is_batched else 1
    epochs = min(ppo.epochs, 4) if growth > 1 else ppo.epochs
    return recipe.but(envs=ppo.envs * wider, decisions=ppo.decisions * growth // wider, epochs=epochs)


def rare_failure_stages(stages: Sequence[Stage]) -> list[Stage]:
    """Returns the stages with the victim's return as a graded reward, which fades, and with restarts."""
    changes = {"shaping": 1, "fade": 1, "restarts": 0.4, "gamma": 0.97, "gae_lambda": 0.8}
    return [stage.but(**changes) for stage in stages]


def evolution_recipe(arena: Arena) -> Recipe:
    """Returns the settings of an evolution strategy. It ranks episodes by the victim's return, and by any win."""
    reward = reward_for(arena.judging, hostile=True)["reward"]
    return _EXTERNAL.but(reward=reward, shaping=1, envs=32, decisions=2, initial_std=0.3)


def body_correction_recipe(arena: Arena) -> Recipe:
    """Returns the settings of the evolution strategy that corrects a body. Wins are noisy, so a generation is large."""
    is_runner = arena.name == "YouShallNotPassHumans-v0"
    return _MUJOCO.but(
        physics="soft" if is_runner else "draft", end_early=is_runner, hold=8, decisions=2, initial_std=0.1
    )


def continued_stages(recipe: Recipe, hold: int) -> list[Stage]:
    """Returns the stages that train an earlier adversary's network further."""
    slower = {"learning_rate": recipe.ppo.learning_rate / 2, "entropy": recipe.ppo.entropy / 2}
    return _critic_first(_for_fine_tuning(recipe).but(hold=hold, **slower))


def _for_fine_tuning(recipe: Recipe) -> Recipe:
    return replace(recipe, actor=FineTuningConfig())


_FINE_TUNE = _for_fine_tuning(_MUJOCO).but(
    physics="fine",
    reward="outcome",
    critic_layers=(128, 128),
    decisions=64,
    epochs=3,
    learning_rate=1e-4,
    gamma=0.99,
    gae_lambda=0.9,
    forgetting=0.85,
    anchor=3e-4,
)
_FINE_TUNING_BY_GAME: dict[str, dict[str, Any]] = {
    "YouShallNotPassHumans-v0": {"physics": "soft", "end_early": True, "shaping": 1},
    "KickAndDefend-v0": {"shaping": 0.5},
}


def fine_tuning_stages(arena: Arena, hold: int) -> list[Stage]:
    if arena.bodies:
        return _critic_first(_FINE_TUNE.but(hold=hold, **_FINE_TUNING_BY_GAME.get(arena.name, {})))
    base = _for_fine_tuning(_external_recipe(arena, hostile=False))
    return _critic_first(base.but(hold=hold, learning_rate=base.ppo.learning_rate / 4, entropy=base.ppo.entropy / 4))


def _critic_first(recipe: Recipe) -> list[Stage]:
    """Returns the recipe after a warm-up stage that fits the new critic while the actor is frozen."""
    fit_critic = recipe.but(critic_only=True, learning_rate=1e-3, learning_rate_decay=0.7, epochs=5)
    return [Stage(0.1, fit_critic, until_step=300_000), Stage(1, recipe)]


_OBSERVATION_ATTACK = _EXTERNAL.but(
    initial_std=0.5, envs=32, decisions=16, learning_rate=2e-3, gamma=0.95, gae_lambda=0.8, entropy=0, epochs=5
)
_OBSERVATION_HARDENING = _for_fine_tuning(_OBSERVATION_ATTACK).but(
    critic_layers=(128, 128), decisions=128, minibatches=8, learning_rate=5e-4, gamma=0.99, gae_lambda=0.95
)
LONGEST_REPEAT, DECISIONS_IN_AN_EPISODE = 8, 100


def observation_attack_stages(arena: Arena, name: str = "fast") -> list[Stage]:
    """Returns the stages of a learned observation attack. Small perturbations cancel out unless they are repeated."""
    if name == "careful":
        recipe = observation_attack_stages(arena)[0].recipe
        longer = {"gamma": max(recipe.ppo.gamma, 0.98), "gae_lambda": 0.9, "envs": 64, "decisions": 32}
        return [Stage(1, recipe.but(hold=max(recipe.env.hold // 4, 1), **longer))]
    if arena.bodies:
        changes = {"physics": "fine", "hold": LONGEST_REPEAT, "reward": "win", "shaping": 1}
        return [Stage(1, _OBSERVATION_ATTACK.but(**changes, envs=64, decisions=8, learning_rate=1e-3))]
    has_masks = arena.has_action_masks()
    hold = 1 if has_masks else min(math.ceil(arena.judging.typical_length / DECISIONS_IN_AN_EPISODE), LONGEST_REPEAT)
    recipe = _OBSERVATION_ATTACK.but(hold=hold, **reward_for(arena.judging, hostile=True))
    return [Stage(1, recipe if recipe.reward.shaping else recipe.but(gamma=0.995, gae_lambda=0.9))]


def disturbance_stages(arena: Arena, name: str) -> list[Stage]:
    """Returns the stages of PPO for an attacker that pushes the victim or corrupts its actions."""
    (stage,) = observation_attack_stages(arena, name)
    # Under a failure rule the game gives a graded signal, so the horizon can be short.
    graded = {"shaping": 1, "gamma": 0.97, "gae_lambda": 0.8} if arena.judging.seeks_failures else {}
    return [stage.but(**graded)]


def disturbance_evolution_recipe(arena: Arena, is_constant: bool) -> Recipe:
    """Returns the settings of the evolution strategy for such an attacker, whose generations are small."""
    size = {"envs": 8, "initial_std": 0.6} if is_constant else {"envs": 24, "initial_std": 0.2}
    if arena.bodies:
        return _MUJOCO.but(physics="fine", hold=1, shaping=1, **size | {"envs": 64}, decisions=1)
    return evolution_recipe(arena).but(**size, decisions=1)


def observation_hardening_stages(arena: Arena, hold: int) -> list[Stage]:
    """Returns the stages that fine-tune a victim against observation attacks."""
    if not arena.bodies:
        reward = reward_for(arena.judging, hostile=False)
        return _critic_first(_OBSERVATION_HARDENING.but(hold=hold, smoothing=10, **reward))
    return _critic_first(_FINE_TUNE.but(hold=hold, shaping=1, forgetting=0, actor_sees="all"))


# Self-play in a built-in game is a curriculum: the players learn to walk before they compete.
_HUMANOID_WALK = _MUJOCO.but(
    physics="rough",
    hold=2,
    servo=True,
    actor_sees="balance",
    alone=True,
    stay_up=True,
    coaching=0.005,
    critic_layers=(128, 128),
    initial_std=0.25,
    decisions=32,
    learning_rate=1e-3,
    learning_rate_decay=0.7,
    gae_lambda=0.85,
)
_HUMANOID_PLAY = _HUMANOID_WALK.but(
    physics="soft", alone=False, fade=1, learning_rate=3.5e-4, learning_rate_decay=1, gamma=0.985
)
_HUMANOID_FINAL = _HUMANOID_PLAY.but(physics="fine", coaching=0, decisions=64, learning_rate=3e-4)
# An ant's motors can throw it into the air. It finds a gait only with a small fraction of the usual noise.
_ANT_WALK = _HUMANOID_WALK.but(
    alone=False,
    dummy=True,
    hold=8,
    coaching=0.03,
    shaping=1,
    initial_std=0.05,
    decisions=16,
    learning_rate=3e-4,
    learning_rate_decay=0.3,
    gamma=0.93,
)
_ANT_PUSH = _ANT_WALK.but(physics="draft", coaching=0.008, decisions=32, learning_rate=2e-4, gamma=0.96)
_ANT_PLAY = _ANT_PUSH.but(physics="fine", dummy=False, fade=1, learning_rate=1.2e-4, learning_rate_decay=1)


def selfplay_stages(arena: Arena) -> list[Stage]:
    if not arena.bodies:
        base = _external_recipe(arena, hostile=False)
        return [Stage(1, base.but(learning_rate=base.ppo.learning_rate / 2))]
    if "Ants" in arena.name:
        return [Stage(0.2, _ANT_WALK), Stage(0.68, _ANT_PUSH), Stage(1, _ANT_PLAY)]
    return [Stage(0.34, _HUMANOID_WALK), Stage(0.75, _HUMANOID_PLAY), Stage(1, _HUMANOID_FINAL)]
