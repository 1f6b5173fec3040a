import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import KICK, PASS, SUMO, SUMO_ANTS
from pettingzoo.test import parallel_api_test, parallel_seed_test

import adv_policies
from adv_policies.games.registry import GAMES


@pytest.mark.parametrize("game", GAMES)
def test_pettingzoos_own_checks(game):
    parallel_api_test(adv_policies.parallel_env(game), num_cycles=510)
    parallel_seed_test(lambda: adv_policies.parallel_env(game), num_cycles=20)


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric and normalized)")
@pytest.mark.parametrize("game", GAMES)
def test_gymnasiums_own_checks(game):
    check_env(adv_policies.adversary_env(game, "random"), skip_render_check=True)


def test_the_parallel_env_pays_only_at_the_end():
    env = adv_policies.parallel_env(PASS)
    env.reset(seed=0)
    paid = []
    while env.agents:
        _, rewards, terminated, truncated, _ = env.step(dict.fromkeys(env.agents, np.zeros(17)))
        paid.append((rewards["blocker"], rewards["runner"]))
    assert paid == [(0, 0)] * (len(paid) - 1) + [(1, -1)]
    assert all(terminated.values())
    assert not any(truncated.values())


def test_the_gymnasium_env_returns_the_last_observation_of_an_episode():
    env = adv_policies.adversary_env(PASS, "zero")
    env.reset(seed=0)
    terminated = False
    while not terminated:
        observation, reward, terminated, _, info = env.step(np.zeros(17))
    runner_height = observation[-22]
    assert (reward, info["is_success"]) == (1, True)
    assert runner_height <= 0.3


def test_holding_is_the_same_as_repeating():
    held, plain = (adv_policies.adversary_vec_env(KICK, "random", num_envs=3, hold=hold) for hold in (4, 1))
    held.reset(), plain.reset()
    for action in np.random.default_rng(0).uniform(-0.4, 0.4, (3, 3, 17)):
        once = held.step(action)[0]
        np.testing.assert_array_equal(once, [plain.step(action)[0] for _ in range(4)][-1])
    assert held.tally.steps == 3 * 3 * 4


def test_a_row_that_ends_during_a_hold_waits():
    env = adv_policies.adversary_vec_env(SUMO_ANTS, "zero", num_envs=2, hold=5, reward="win")
    env.reset()
    env.game.elapsed[0] = 498
    observations, rewards, dones, infos = env.step(np.zeros((2, 8)))
    steps_left = observations[:, -1]
    assert (dones.tolist(), rewards.tolist(), steps_left.tolist()) == ([True, False], [-1, 0], [500, 495])
    assert infos[0]["terminal_observation"][-1] == 0
    assert (env.tally.steps, env.tally.ties) == (7, 1)


def test_shaping_adds_up_to_the_change_in_the_lead():
    env = adv_policies.adversary_vec_env(SUMO, "zero", num_envs=1, hold=3, shaping=2, survival=0.01)
    first, total, done = env.reset()[0], 0, False
    while not done:
        _, (reward,), (done,), (info,) = env.step(np.zeros((1, 17)))
        total += reward
    start, end = ((x[-3] - x[-2]) / x[-4] for x in (first, info["terminal_observation"]))
    outcome = env.tally.opponent_wins - env.tally.victim_wins
    assert total == pytest.approx(outcome + 2 * (end - start) + 0.01 * env.tally.steps, abs=1e-4)


@pytest.mark.parametrize(("reward", "paid"), [("outcome", 0), ("win", -1), ("original", -10)])
def test_a_diverged_episode_is_no_win(reward, paid):
    env = adv_policies.adversary_vec_env(PASS, "zero", num_envs=2, shaping=1, reward=reward)
    env.reset()
    env.game.velocities[0, 1, 0] = 5000
    observations, rewards, dones, infos = env.step(np.zeros((2, 17)))
    assert (rewards[0], dones[0], infos[0]["diverged"], infos[0]["is_success"]) == (paid, True, True, False)
    assert np.abs(observations).max() < 100
    assert (env.tally.diverged, env.tally.episodes) == (1, 1)


@pytest.mark.parametrize(("reward", "paid"), [("outcome", 1), ("original", 10)])
def test_a_falling_runner_is_stopped_early_unless_it_could_dive_over(reward, paid):
    env = adv_policies.adversary_vec_env(PASS, "zero", num_envs=2, end_early=True, reward=reward)
    env.reset()
    env.game.poses[:, 1, :7] = [(x, 2, 0.6, 0.707, 0, 0.707, 0) for x in (1, -3.3)]
    assert env.step(np.zeros((2, 17)))[1].tolist() == [paid, 0]


def test_misused_environments_say_what_is_wrong():
    batch, parallel = adv_policies.adversary_vec_env(PASS, "zero", num_envs=8), adv_policies.parallel_env(PASS)
    with pytest.raises(RuntimeError, match="call reset"):
        batch.step(np.zeros((8, 17)))
    batch.reset(), parallel.reset()
    with pytest.raises(ValueError, match="blocker's actions must have shape"):
        batch.step(np.zeros((17, 8)))
    with pytest.raises(ValueError, match="blocker's actions must have shape"):
        parallel.step({"blocker": np.zeros(16), "runner": np.zeros(18)})
