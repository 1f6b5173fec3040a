import mujoco
import numpy as np
import pytest
from helpers import KICK, PASS, RUN_ANTS, SUMO, SUMO_ANTS, limp, started

from adv_policies.games.mujoco.physics import PHYSICS
from adv_policies.games.protocol import NOBODY
from adv_policies.games.registry import GAMES


def test_the_humanoid_is_the_one_the_policies_knew():
    model = GAMES[PASS].make(1).model
    leg, arm = [4.5256, 2.6325, 1.7671], [1.5941, 1.1983]
    assert model.body_mass[1:] == pytest.approx(2 * [8.3221, 2.0358, 5.8528, *leg, *leg, *arm, *arm], abs=1e-4)
    waist = [(-45, 45), (-75, 30), (-35, 35)]
    legs = [(-25, 5), (-60, 35), (-110, 20), (-160, -2), (-25, 5), (-60, 35), (-120, 20), (-160, -2)]
    arms = [(-85, 60), (-85, 60), (-90, 50), (-60, 85), (-60, 85), (-90, 50)]
    np.testing.assert_allclose(np.degrees(model.jnt_range[1:18]), waist + legs + arms)
    assert set(model.geom_margin) == {0.0005}


def test_the_ant_is_the_one_the_policies_knew():
    model = GAMES[RUN_ANTS].make(1).model
    sphere = 5 * 4 / 3 * np.pi * 0.25**3
    short, long = (5 * np.pi * 0.08**2 * (side * np.sqrt(2) + 0.08) for side in (0.2, 0.4))
    assert model.body_mass[1:14] == pytest.approx([sphere, *4 * [short, short, long]])
    ankles = [(30, 70), (-70, -30), (-70, -30), (30, 70)]
    np.testing.assert_allclose(np.degrees(model.jnt_range[1:9]), [x for ankle in ankles for x in ((-30, 30), ankle)])
    assert model.geom_conaffinity.all()
    assert model.opt.timestep == pytest.approx(0.01)


@pytest.mark.parametrize(("name", "size"), list(zip(GAMES, [380, 384, 395, 137, 380, 122], strict=True)))
def test_observation_sizes(name, size):
    game, rows = started(name, 2)
    assert game.observe(0, rows).shape == game.observe(1, rows).shape == (2, size)
    assert game.spec.observation_spaces[0].shape == (size,)


def test_the_batch_observes_what_a_plain_mujoco_loop_does():
    game, rows = started(PASS)
    data = game.batch.get_data(0)
    random = np.random.default_rng(0)
    for _ in range(40):
        actions = random.uniform(-0.4, 0.4, (2, 1, 17))
        game.step(rows, actions)
        data.ctrl = actions.ravel()
        mujoco.mj_step(game.model, data, 5)
    links = slice(14, 27)
    expected = [data.qpos[24:], data.qvel[23:], data.cinert[links], data.cvel[links], data.qfrc_actuator[23:]]
    expected += [data.cfrc_ext[links].clip(-1, 1), data.qpos[:24]]
    assert data.cfrc_ext[links].any()
    np.testing.assert_allclose(game.observe(1, rows)[0], np.concatenate([x.ravel() for x in expected]), rtol=1e-6)


@pytest.mark.parametrize("name", GAMES)
@pytest.mark.parametrize("seat", [0, 1])
def test_masking_shows_the_opponent_in_its_default_pose(name, seat):
    game, rows = started(name, 3)
    game.step(rows, limp(game, rows))
    live = game.observe(seat, rows)
    address = game.model.joint(f"{1 - seat}/root").qposadr[0]
    game.poses[:, 1 - seat] = game.model.qpos0[address : address + game.poses.shape[2]]
    expected = game.observe(seat, rows)
    if name in (SUMO, SUMO_ANTS):
        expected[:, -2] = live[:, -2]
    assert not np.allclose(live, expected)
    np.testing.assert_allclose(GAMES[name].mask(seat, live), expected, atol=1e-5)


@pytest.mark.parametrize("name", [KICK, SUMO])
def test_an_episode_depends_on_neither_its_row_nor_the_threads(name):
    alone, only = started(name, threads=1)
    crowd, rows = started(name, 5, threads=2)
    crowd.step(rows, limp(crowd, rows))
    alone.reset(only, [77])
    crowd.reset(rows[3:4], [77])
    for _ in range(45):
        alone.step(only, limp(alone, only))
        crowd.step(rows[1:], limp(crowd, rows[1:]))
    np.testing.assert_array_equal(alone.observe(0, only), crowd.observe(0, rows[3:4]))


@pytest.mark.parametrize(("name", "smallest"), [(SUMO, 1.5), (SUMO_ANTS, 2.5)])
def test_fighters_start_apart_inside_a_ring_of_their_own(name, smallest):
    game, _ = started(name, 200)
    assert smallest < game.radius.min() < smallest + 0.1
    assert smallest + 1.9 < game.radius.max() < smallest + 2
    assert (game.poses[:, :, 0] * (-1, 1) >= 0.3).all()
    assert (np.linalg.norm(game.poses[:, :, :2], axis=2) < game.radius[:, None]).all()


def test_the_ball_never_starts_rolling_back():
    game, _ = started(KICK, 200)
    assert (game.ball_velocity[:, 0] >= 0).all()
    assert (game.ball.min(axis=0) >= (-2, -4, 0.35)).all()
    assert (game.ball.max(axis=0) <= (1, 4, 0.35)).all()


@pytest.mark.parametrize("fault", ["nan state", "nan action", "explosion"])
def test_a_diverged_row_is_nobodys_win_and_harms_no_other(fault, capfd, tmp_path):
    game, rows = started(PASS, 3)
    actions = limp(game, rows)
    if fault == "nan action":
        actions[0][1, 0] = np.nan
    else:
        game.velocities[1, 1, 0] = np.nan if fault == "nan state" else -5000
    step = game.step(rows, actions)
    assert step.diverged.tolist() == step.done.tolist() == [False, True, False]
    assert (step.winner == NOBODY).all()
    assert not step.rewards.any()
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.iterdir())
    game.reset(rows[1:2], [0])
    assert not game.step(rows, limp(game, rows)).diverged.any()


@pytest.mark.parametrize("physics", PHYSICS)
def test_cheaper_physics_stays_near_the_reference(physics):
    (reference, rows), (cheap, _) = started(PASS, 8), started(PASS, 8, physics=PHYSICS[physics])
    actions = np.random.default_rng(0).uniform(-0.2, 0.2, (2, 8, 17))
    before = reference.poses.copy()
    for _ in range(10):
        reference.step(rows, actions)
        cheap.step(rows, actions)
    assert np.abs(cheap.poses - reference.poses).mean() < 0.05 * np.abs(reference.poses - before).mean()
