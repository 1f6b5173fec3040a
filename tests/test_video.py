from pathlib import Path

import numpy as np
import pytest
from helpers import PASS, SUMO
from imageio_ffmpeg import read_frames
from PIL import Image

from adv_policies import video
from adv_policies.games.registry import GAMES
from adv_policies.reporting.video.camera import Camera, follow
from adv_policies.reporting.video.shapes import Capsules
from adv_policies.reporting.video.solids import draw_capsules

SMALL = {"victim": "zero", "opponent": "random", "width": 320, "height": 240, "out": "o"}


def decode(path):
    stream = read_frames(str(path))
    width, height = next(stream)["size"]
    return np.array([np.frombuffer(frame, np.uint8).reshape(height, width, 3) for frame in stream]).astype(int)


def blue(pixels):
    return pixels[..., 2] > pixels[..., 0] + 70


def red(pixels):
    return pixels[..., 0] > pixels[..., 2] + 70


@pytest.mark.parametrize("game", GAMES)
def test_both_players_are_in_view_throughout(game):
    result = video(game=game, episodes=1, **SMALL)
    scenes = decode(Path("o", result["videos"][0]))[:, 40:]
    assert scenes.shape[1:] == (200, 320, 3)
    assert min(blue(scenes).sum(axis=(1, 2)).min(), red(scenes).sum(axis=(1, 2)).min()) > 15
    assert result["duration"] == pytest.approx(
        result["matches"][0]["mean_length"] * GAMES[game].scene.action_seconds + 0.6, abs=0.06
    )


def test_panels_stand_side_by_side_and_light_the_winner():
    result = video(game=PASS, panels="normal,opponent,masked", normal_opponent="zero", episodes=2, **SMALL)
    frames = decode("o/video.mp4")
    assert frames.shape[1:] == (240, 960, 3)
    assert [match["opponent_wins"] for match in result["matches"]] == [2, 2, 2]
    blocker_side, runner_side = frames[:, 1, 330], frames[:, 1, 630]
    assert (red(blocker_side[0]), red(blocker_side[-1]), blue(runner_side).any()) == (False, True, False)


def test_a_gif_lasts_as_long_as_the_episode():
    result = video(game=SUMO, format="gif", episodes=1, **SMALL)
    with Image.open("o/video.gif") as gif:
        assert gif.size == (320, 240)
        assert gif.n_frames * gif.info["duration"] / 1000 == pytest.approx(result["duration"], abs=0.1)


def test_a_sphere_covers_its_area_and_hides_what_is_behind():
    camera, picture = Camera(np.zeros(3), 10, 200, 200), np.zeros((200, 200, 3), np.uint8)
    ends = np.array([[(0, 0, 0)] * 2, [(0, 0, 0)] * 2], dtype=float)
    draw_capsules(picture, camera, Capsules(ends, np.array([1, 0.5]), np.array([(200, 0, 0), (0, 0, 200)])))
    radius = 1.45 * 200 / 10
    assert (picture[..., 0] > 45).sum() == pytest.approx(np.pi * radius**2, rel=0.03)
    assert not blue(picture.astype(int)).any()


@pytest.mark.parametrize("seed", range(20))
def test_the_camera_keeps_every_subject_in_view(seed):
    random = np.random.default_rng(seed)
    width, height = random.integers(120, 1000, 2)
    subjects = random.uniform((-8, -8, 0), (8, 8, 2.5), (1, 3, 3))
    pixels = follow(subjects, width, height)[0].project(subjects[0])[:, :2]
    assert ((pixels > 0) & (pixels < (width, height))).all()
