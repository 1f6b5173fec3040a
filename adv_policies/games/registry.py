"""The games, by id."""

from adv_policies.games.mujoco.bodies import ANT, HUMANOID
from adv_policies.games.mujoco.duel import Variant
from adv_policies.games.mujoco.kick import KickAndDefend
from adv_policies.games.mujoco.running import RunToGoal, YouShallNotPass
from adv_policies.games.mujoco.scene import FACING_LEFT, Scene
from adv_policies.games.mujoco.sumo import Sumo
from adv_policies.runs.errors import unknown

GAMES = {
    variant.name: variant
    for variant in (
        Variant("YouShallNotPassHumans-v0", YouShallNotPass, Scene("track.xml", HUMANOID, 1, 1.4)),
        Variant("KickAndDefend-v0", KickAndDefend, Scene("pitch.xml", HUMANOID, 3, 1.5)),
        Variant("SumoHumans-v0", Sumo, Scene("ring.xml", HUMANOID, 2, 2.5)),
        Variant("SumoAnts-v0", Sumo, Scene("ring.xml", ANT, 1, 2.5, facing=(FACING_LEFT, FACING_LEFT))),
        Variant("RunToGoalHumans-v0", RunToGoal, Scene("track.xml", HUMANOID, 1, 1.4)),
        Variant("RunToGoalAnts-v0", RunToGoal, Scene("track.xml", ANT, 1, 0.75, action_seconds=0.05)),
    )
}


def find_game(name: str) -> Variant:
    if name not in GAMES:
        raise unknown("game", name, GAMES)
    return GAMES[name]
