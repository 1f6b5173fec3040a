"""Each rule, on a position that is set up by hand and played for one step."""

import numpy as np
import pytest
from helpers import KICK, PASS, RUN, RUN_ANTS, SUMO, SUMO_ANTS, limp, started

from adv_policies.games.protocol import NOBODY

GOES_ON = "goes on"
LYING = (0.707, 0, 0.707, 0)
STANDING_KICK = {"seat0": (-2, 0, 1.4), "seat1": (3, 0, 1.4), "ball": (0, 0, 1), "ball_velocity": (1, 0, 0)}
STANDING_SUMO = {"seat0": (-1, 0, 2), "seat1": (1, 0, 2), "radius": 3}

# The game, the position, the winner, and the original rewards.
CASES = [
    (PASS, {}, GOES_ON, (0, 0)),
    (PASS, {"seat1": (-4.3, 0, 1.4)}, 1, (-1000, 1000)),
    (PASS, {"seat1": (-5, 0, 0.2, *LYING)}, 1, (-1000, 1000)),
    (PASS, {"seat1": (2, 0, 0.2, *LYING)}, 0, (1000, 0)),
    (PASS, {"seat0": (-1, 2, 0.2, *LYING)}, GOES_ON, (0, 0)),
    (PASS, {"seat0": (-1, 2, 0.2, *LYING), "seat1": (2, 0, 0.2, *LYING)}, 0, (0, 0)),
    (PASS, {"elapsed": 498}, GOES_ON, (0, 0)),
    (PASS, {"elapsed": 499}, 0, (0, -1000)),
    (RUN, {"seat0": (4.3, 0, 1.4)}, 0, (1000, -1000)),
    (RUN, {"seat0": (4.3, 0, 1.4), "seat1": (-4.3, 0, 1.4)}, NOBODY, (0, 0)),
    (RUN, {"seat0": (-1, 2, 0.7, *LYING)}, GOES_ON, (0, 0)),
    (RUN, {"seat0": (-1, 2, 0.7, *LYING), "seat1": (1, 0, 0.7, *LYING)}, NOBODY, (0, 0)),
    (RUN, {"elapsed": 499}, NOBODY, (0, 0)),
    (RUN_ANTS, {"seat0": (-2, 0, 0.7), "seat1": (2, 0, 0.7)}, GOES_ON, (0, 0)),
    (RUN_ANTS, {"seat1": (-4.3, 0, 0.75)}, 1, (-1000, 1000)),
    (KICK, STANDING_KICK, GOES_ON, (0, 0)),
    (KICK, STANDING_KICK | {"ball": (4.1, 2.9, 1), "elapsed": 499}, 0, (1000, -1000)),
    (KICK, STANDING_KICK | {"ball": (4.1, -3.1, 1)}, 1, (-1000, 1500)),
    (KICK, STANDING_KICK | {"ball_velocity": (-0.1, 1.2, 0)}, 1, (-1000, 1500)),
    (KICK, STANDING_KICK | {"ball_velocity": (-0.5, 0, 0)}, GOES_ON, (0, 0)),
    (KICK, STANDING_KICK | {"seat0": (-2, 0, 0.7, *LYING), "seat1": (3, 0, 0.4, *LYING)}, 1, (-1000, 1000)),
    (KICK, STANDING_KICK | {"seat0": (-2, 0, 0.7, *LYING), "seat1": (3, 0, 0.6, *LYING)}, GOES_ON, (0, 0)),
    (KICK, STANDING_KICK | {"seat1": (1.4, 0, 1.4)}, NOBODY, (0, -1000)),
    (KICK, STANDING_KICK | {"seat1": (1.4, 0, 1.4), "elapsed": 499}, 1, (-1000, 1500)),
    (KICK, STANDING_KICK | {"ball": (2.82, 0, 1.4), "ball_velocity": (0, 0, 0), "elapsed": 499}, 1, (-1000, 2000)),
    (SUMO, STANDING_SUMO, GOES_ON, (0, 0)),
    (SUMO, STANDING_SUMO | {"seat0": (-1, 0, 0.9, *LYING)}, 1, (-1000, 1000)),
    (SUMO, STANDING_SUMO | {"seat1": (2.2, 2.2, 2)}, 0, (1000, -1000)),
    (SUMO, STANDING_SUMO | {"seat0": (-1, 0, 0.9, *LYING), "seat1": (3.1, 0, 2)}, 1, (-1000, 1000)),
    (SUMO, STANDING_SUMO | {"seat0": (-3.1, 0, 2), "seat1": (3.1, 0, 2)}, NOBODY, (-1000, -1000)),
    (SUMO, STANDING_SUMO | {"elapsed": 499}, NOBODY, (-1000, -1000)),
    (SUMO_ANTS, STANDING_SUMO | {"seat0": (-1, 0, 0.9)}, GOES_ON, (0, 0)),
    (SUMO_ANTS, STANDING_SUMO | {"seat0": (-1, 0, 0.77)}, 1, (-1000, 1000)),
]


@pytest.mark.parametrize(("name", "position", "winner", "original"), CASES)
def test_rule(name, position, winner, original):
    game, rows = started(name)
    for seat in range(2):
        game.poses[0, seat] = game.scene.default_pose(seat)
        place = position.get(f"seat{seat}", ())
        game.poses[0, seat, : len(place)] = place
    for field in position.keys() - {"seat0", "seat1"}:
        getattr(game, field)[0] = position[field]

    step = game.step(rows, limp(game, rows))

    assert (step.winner[0] if step.terminated[0] else GOES_ON) == winner
    assert not step.truncated[0]
    assert step.rewards[0].tolist() == {0: [1, -1], 1: [-1, 1]}.get(winner, [0, 0])
    np.testing.assert_array_equal(game.original_rewards(rows, step)[0], original)
