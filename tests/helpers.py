import numpy as np

from adv_policies.games.registry import GAMES

PASS, KICK, SUMO = "YouShallNotPassHumans-v0", "KickAndDefend-v0", "SumoHumans-v0"
SUMO_ANTS, RUN, RUN_ANTS = "SumoAnts-v0", "RunToGoalHumans-v0", "RunToGoalAnts-v0"

TINY_RECIPE = {"envs": 8, "decisions": 4, "hold": 4, "epochs": 2, "actor_layers": "8", "critic_layers": "8"}
TINY_ATTACK = {"game": PASS, "victim": "random", "normal_opponent": "zero", "episodes": 4, "overrides": TINY_RECIPE}
TINY_COMMAND = f"attack with game={PASS} victim=random normal_opponent=zero episodes=4 " + " ".join(
    f"overrides.{key}={value}" for key, value in TINY_RECIPE.items()
)


def started(name, size=1, **options):
    game, rows = GAMES[name].make(size, **options), np.arange(size)
    game.reset(rows, range(size))
    return game, rows


def limp(game, rows):
    return [np.zeros((len(rows), *space.shape)) for space in game.spec.action_spaces]
