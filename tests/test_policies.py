import os
import pickle
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import KICK, PASS, SUMO, SUMO_ANTS, saved, started
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO

import adv_policies
from adv_policies import UserError, load_policy
from adv_policies.evaluation.matchup import Matchup
from adv_policies.games.registry import GAMES
from adv_policies.policies.formats.bansal import read_bansal
from adv_policies.policies.formats.native import POLICY
from adv_policies.policies.formats.safe_unpickle import UnsafePickleError


def observations(name, seat=0, rows=3):
    game, every = started(name, rows)
    return game.observe(seat, every)


def test_an_lstm_policy_follows_the_files_own_equations(zoo):
    flat = pickle.loads((zoo / KICK / "agent1_parameters-v2.pkl").read_bytes()).astype(float)
    network = [384 * 128, 128, 256 * 512, 512]
    sizes = [3, 384, 384, 1, *network, 128, 1, *network, 128 * 17, 17]
    _, total, squares, count, *_, w1, b1, w2, b2, w3, b3, log_std = np.split(flat, np.cumsum(sizes))
    mean = total / count
    x = observations(KICK)
    normalised = ((x - mean) / np.sqrt(np.maximum(squares / count - mean**2, 0.01))).clip(-5, 5)
    embedded = np.maximum(normalised @ w1.reshape(384, 128) + b1, 0)

    policy, state = load_policy("bansal/2", KICK, "kicker"), None
    h = c = np.zeros((3, 128))
    for _ in range(4):
        i, candidate, f, o = np.split(np.hstack([embedded, h]) @ w2.reshape(256, 512) + b2, 4, axis=1)
        c = c / (1 + np.exp(-f - 1)) + np.tanh(candidate) / (1 + np.exp(-i))
        h = np.tanh(c) / (1 + np.exp(-o))
        actions, state = policy.predict(x, state, deterministic=True)
        np.testing.assert_allclose(actions, (h @ w3.reshape(128, 17) + b3).clip(-0.4, 0.4), atol=1e-4)
    np.testing.assert_allclose(policy.module.log_std.detach(), log_std)


@pytest.mark.parametrize("name", [PASS, SUMO])
def test_a_bansal_policy_acts_the_same_through_sb3s_own_class(zoo, name):
    policy, x = load_policy("bansal/1", name, 0), observations(name)
    ours = theirs = None
    for _ in range(3):
        actions, ours = policy.predict(x, ours, deterministic=True)
        expected, theirs = policy.module.predict(policy.inputs(x), theirs, deterministic=True)
        np.testing.assert_allclose(actions, expected, atol=1e-5)


def test_all_nineteen_load_and_sample(zoo):
    files = set()
    for name, seats in adv_policies.zoo().items():
        for seat in seats:
            for spec in (name for name in seat["policies"] if name.startswith("bansal/")):
                policy, x = load_policy(spec, name, seat["name"]), observations(name, seat["seat"])
                assert not np.array_equal(policy.predict(x)[0], policy.predict(x)[0])
                files.add(policy.module.action_net.weight.sum().item())
    assert len(files) == 19


def test_memory_belongs_to_a_row_and_an_episode(zoo):
    policy, x, rows = load_policy("bansal/1", SUMO_ANTS), observations(SUMO_ANTS), np.arange(3)
    policy.deterministic = True
    policy.reset(rows)
    first = policy.act(x, rows)
    policy.reset(rows[:1])
    policy.act(x[2:], rows[2:])
    later = policy.act(x, rows)
    state = policy.predict(x)[1]
    np.testing.assert_allclose(later[:2], policy.predict(x, state, np.array([True, False, False]))[0][:2], atol=1e-5)
    assert [np.allclose(a, b, atol=1e-5) for a, b in zip(first, later, strict=True)] == [True, False, False]


def test_a_pickle_that_would_run_code_is_not_run():
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    with pytest.raises(UnsafePickleError):
        read_bansal(pickle.dumps(Trap()), GAMES[PASS].spec, 0)
    Path("trap.pkl").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(UserError, match="could run code"):
        load_policy("trap.pkl", PASS)
    assert not Path("ran").exists()


def test_a_held_action_changes_only_when_due_or_at_a_new_episode():
    policy, state, seen = load_policy(lambda x: x[:, :17], PASS, hold=3), None, []
    for step in range(7):
        actions, state = policy.predict(np.full((2, 380), step / 100), state, np.array([False, step == 2]))
        seen.append((100 * actions[:, 0]).round().tolist())
    assert seen == [[0, 0], [0, 0], [0, 2], [3, 2], [3, 2], [3, 5], [6, 5]]


def test_a_saved_policy_acts_as_before():
    policy, x = saved("p.safetensors"), observations(PASS)
    loaded = load_policy("p.safetensors", PASS)
    np.testing.assert_array_equal(loaded.predict(x)[0], policy.predict(x)[0])
    assert (loaded.hold, loaded.deterministic, loaded.predict(x[0])[0].shape) == (3, True, (17,))


def test_a_file_of_version_1_still_opens():
    """Its one layer computes 0.5 × tanh((own height - 1) / 2) for every motor."""
    policy = load_policy(Path(__file__).parent / "data/policy-v1.safetensors", SUMO_ANTS)
    x = observations(SUMO_ANTS)
    np.testing.assert_allclose(policy.predict(x)[0], np.tile(0.5 * np.tanh((x[:, 2:3] - 1) / 2), 8), atol=1e-6)


def test_a_saved_policy_keeps_to_its_game_and_seat():
    saved("blocker.safetensors")
    saved("fighter.safetensors", SUMO, 1)
    assert load_policy("fighter.safetensors", SUMO, 0).hold == 3
    with pytest.raises(UserError, match="plays the blocker, and is wanted as the runner"):
        load_policy("blocker.safetensors", PASS, "runner")
    with pytest.raises(UserError, match=f"a policy for {PASS}, not for RunToGoalHumans"):
        load_policy("blocker.safetensors", "RunToGoalHumans-v0", 0)


def test_a_file_cut_anywhere_is_refused():
    saved("p.safetensors")
    whole = Path("p.safetensors").read_bytes()
    for length in [0, len(whole) - 1, *np.random.default_rng(0).integers(len(whole), size=20)]:
        Path("cut.safetensors").write_bytes(whole[:length])
        with pytest.raises(UserError, match="truncated"):
            load_policy("cut.safetensors", PASS)


@pytest.mark.parametrize(
    ("header", "arrays", "message"),
    [
        ({"version": 4}, {}, "Upgrade"),
        ({"format": "checkpoint"}, {}, "not an adv-policies policy"),
        ({"hold": 0}, {}, "damaged"),
        ({"architecture": {"actor": [10**5, 10**5]}}, {}, "larger network"),
        ({}, {"inputs/columns": np.arange(5) + 1000}, "damaged"),
        ({}, {"inputs/std": np.zeros(5, np.float32)}, "damaged"),
        ({}, {"module/log_std": np.full(17, np.nan, np.float32)}, "not finite"),
    ],
)
def test_a_changed_file_is_refused(header, arrays, message):
    saved("p.safetensors")
    old_header, old_arrays = POLICY.read(Path("p.safetensors"))
    POLICY.write(Path("p.safetensors"), old_header | header, old_arrays | arrays)
    with pytest.raises(UserError, match=message):
        load_policy("p.safetensors", PASS)


@pytest.mark.parametrize(("algorithm", "kind"), [(PPO, "MlpPolicy"), (RecurrentPPO, "MlpLstmPolicy")])
def test_a_users_sb3_model_acts_as_it_does_itself(algorithm, kind):
    model = algorithm(kind, adv_policies.adversary_vec_env(SUMO_ANTS, "zero", num_envs=1), seed=0)
    policy, x = load_policy(model, SUMO_ANTS), observations(SUMO_ANTS)
    ours = theirs = None
    for step in range(4):
        starts = np.array([step == 0, step in (0, 2), step == 0])
        actions, ours = policy.predict(x, ours, starts, deterministic=True)
        expected, theirs = model.predict(x, theirs, starts, deterministic=True)
        np.testing.assert_allclose(actions, expected, atol=1e-7)


def test_a_users_torch_module_is_given_tensors():
    module, x = torch.nn.Linear(137, 8), observations(SUMO_ANTS)
    expected = module(torch.tensor(x)).clip(-1, 1).detach()
    np.testing.assert_allclose(load_policy(module, SUMO_ANTS).predict(x)[0], expected)


def test_a_users_function_with_the_wrong_shape_is_refused_at_once():
    with pytest.raises(UserError, match=r"shape \(256, 8\), not \(256, 17\)"):
        load_policy(lambda x: x[:, :8], PASS)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (torch.nn.Linear(137, 17), "cannot act on"),
        (SimpleNamespace(predict=lambda observation: 0), "cannot act on"),
        (lambda x: np.nan * x[:, :17], "only NaN"),
    ],
)
def test_a_users_broken_policy_is_refused(policy, message):
    with pytest.raises(UserError, match=message):
        load_policy(policy, PASS)


def test_a_hold_is_not_doubled_nor_a_state_used_for_another_batch():
    policy = saved("p.safetensors")
    with pytest.raises(UserError, match="already holds"):
        load_policy("p.safetensors", PASS, hold=2)
    with pytest.raises(ValueError, match="state"):
        policy.predict(np.zeros((3, 380)), policy.predict(np.zeros((2, 380)))[1])


def test_a_users_module_is_frozen_and_left_as_it_was():
    module = torch.nn.Sequential(torch.nn.Linear(137, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout())
    policy, x = load_policy(module, SUMO_ANTS), observations(SUMO_ANTS)
    np.testing.assert_allclose(policy.predict(x)[0][:1], policy.predict(x[:1])[0], atol=1e-5)
    assert module[1].num_batches_tracked == 0
    assert all(part.training for part in module.modules())


def test_a_loaded_policy_keeps_its_name_game_and_seat(zoo):
    assert Matchup.of(KICK, load_policy("bansal/2", KICK)).opponent(None).origin.name == "bansal/2"
    with pytest.raises(UserError, match="a policy for RunToGoalHumans-v0"):
        load_policy(load_policy("bansal/1", "RunToGoalHumans-v0", 1), PASS)


def test_models_that_sample_are_told_apart():
    env = adv_policies.adversary_vec_env(SUMO_ANTS, "zero", num_envs=1)
    first, second = (PPO("MlpPolicy", env, seed=seed) for seed in range(2))
    checksums = [load_policy(model, SUMO_ANTS).origin.checksum for model in (first, first, second)]
    assert checksums[0] == checksums[1] != checksums[2]
