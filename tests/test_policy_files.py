"""A user's policy acts as its own library would run it, or is refused with the cause."""

import base64
import io
import json
import pickle
import sys
import zipfile
from collections import OrderedDict
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import onnx
import pytest
import sb3_contrib as contrib
import stable_baselines3 as sb3
import torch
import yaml
from gymnasium import spaces, wrappers
from own_games import SIGNS, TICTACTOE, Blank
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from test_own_policies import BOARD, CHOICE, MOVE, SMALL, VECTOR, batch_of, game_of, model_of
from torch import nn

from adv_policies import UserError, load_policy, score, unbatched
from adv_policies.sweeps.grid import Job
from adv_policies.sweeps.inputs import inputs_of
from benchmarks import differential

EXPORTS = Path(__file__).parent / "data/exports"
CARTPOLE, PENDULUM = "CartPole-v1", "Pendulum-v1"
pytestmark = pytest.mark.filterwarnings("ignore")


def tiny():
    """Returns new arguments each time, because SAC writes to the `policy_kwargs` that it is given."""
    return {"policy_kwargs": {"net_arch": [4]}, "seed": 0, "device": "cpu"}


def trained(model, steps):
    model.set_logger(Logger(None, []))
    return model.learn(steps)


def vec(game):
    return DummyVecEnv([partial(gymnasium.make, game)])


def assert_acts_as(expected, source, game, seen, **keys):
    actions, _ = load_policy(source, game, **keys).predict(seen, deterministic=True)
    np.testing.assert_allclose(actions, expected, atol=1e-4)


def rewrite(path, change_weights=dict, **fields):
    with zipfile.ZipFile(path) as archive:
        data, weights = json.loads(archive.read("data")), torch.load(io.BytesIO(archive.read("policy.pth")))
    data |= {name: {":serialized:": base64.b64encode(pickle.dumps(x)).decode()} for name, x in fields.items()}
    torch.save(change_weights(weights), changed := io.BytesIO())
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("data", json.dumps(data))
        archive.writestr("policy.pth", changed.getvalue())


def write_zoo_config(path, **settings):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(yaml.dump(OrderedDict(n_timesteps=1e5, **settings)))


@pytest.mark.parametrize("seed", range(len(differential.ALGORITHMS)))
def test_a_generated_model_of_each_algorithm_acts_as_in_sb3(seed):
    # Torch's newer exporter, which each fifth seed uses, takes seconds.
    counts = differential.compare(differential.trained_case(seed), with_onnx=seed % 5 > 0)
    assert counts["zip"] == counts["live model"] == 1


def balancing_dqn(env):
    """Returns a DQN that balances the pole only if it is shown what `env` shows."""
    model = trained(
        sb3.DQN("MlpPolicy", env, buffer_size=10, learning_starts=999, policy_kwargs={"net_arch": []}, seed=0), 300
    )
    weights, bias = np.array([0.1, 0.6, 10, 2]), 0
    if isinstance(env, VecNormalize):
        weights, bias = weights * env.obs_rms.var**0.5, weights @ env.obs_rms.mean
    model.q_net.q_net[0].load_state_dict(
        {"weight": torch.tensor(np.stack([-weights, weights])), "bias": torch.tensor([-bias, bias])}
    )
    return model


def test_an_off_policy_model_gets_its_own_statistics_and_no_others(capfd):
    def returns(victim, **keys):
        return score(game=CARTPOLE, victim=victim, deterministic=True, episodes=2, workers=0, **keys)["victim_return"]

    balancing_dqn(env := VecNormalize(vec(CARTPOLE))).save("scaled/model")
    with pytest.raises(UserError, match="seems to have been trained under VecNormalize"):
        returns("scaled/model.zip")
    env.save("scaled/any_name.pkl")
    assert returns("scaled/model.zip") == 500

    balancing_dqn(vec(CARTPOLE)).save("plain/model")
    assert returns("plain/model.zip") == 500
    assert "plain/model.zip does not record whether" in capfd.readouterr().err
    Path("plain/other").mkdir()
    env.step(np.zeros(1, int))
    env.save("plain/other/vecnormalize.pkl")
    with pytest.raises(UserError, match="was not saved with it"):
        returns("plain/model.zip")
    assert returns("plain/model.zip", statistics="none") == 500


def test_an_on_policy_model_knows_its_statistics_under_any_name_and_if_it_has_none():
    how = {"n_steps": 4, "batch_size": 4, "n_epochs": 1, **tiny()}
    trained(sb3.PPO("MlpPolicy", env := VecNormalize(vec(CARTPOLE)), **how), 8).save("scaled")
    trained(sb3.PPO("MlpPolicy", vec(CARTPOLE), **how), 8).save("plain")
    env.save("stats.pkl")
    assert load_policy("scaled", CARTPOLE).origin.statistics == "stats.pkl"
    env.save("vecnormalize.pkl")
    assert load_policy("plain", CARTPOLE).origin.statistics == "none"


@pytest.mark.parametrize("algorithm", [sb3.PPO, partial(sb3.SAC, **SMALL)])
@pytest.mark.parametrize("low", [-1, 0])
def test_actions_are_rescaled_as_in_training(algorithm, low):
    env = wrappers.RescaleAction(gymnasium.make(PENDULUM), np.float32(low), np.float32(1))
    (model := algorithm("MlpPolicy", env, **tiny())).save("m")
    seen = batch_of(env.observation_space)
    torques, keys = [env.action(x) for x in model.predict(seen, deterministic=True)[0]], {}
    if low == 0:
        with pytest.raises(UserError, match="RescaleAction, give action_scaling=rescale"):
            load_policy("m", PENDULUM)
        keys = {"action_scaling": "rescale"}
    assert_acts_as(torques, "m", PENDULUM, seen, **keys)


@pytest.mark.parametrize(
    ("wrapper", "name"),
    [
        (wrappers.NormalizeObservation, "NormalizeObservation"),
        (partial(wrappers.RescaleObservation, min_obs=np.float32(0), max_obs=np.float32(1)), "RescaleObservation"),
    ],
)
def test_a_missing_observation_wrapper_is_named(wrapper, name):
    def game():
        return wrapper(gymnasium.make(PENDULUM))

    (model := sb3.PPO("MlpPolicy", game(), **tiny())).save("m")
    with pytest.raises(UserError, match=name):
        load_policy("m", PENDULUM)
    expected, _ = model.predict(seen := batch_of(VECTOR), deterministic=True)
    assert_acts_as(expected, "m", game, seen)
    assert_acts_as(expected, "m", PENDULUM, seen, check_wrappers=False)


def test_gsde_has_sb3s_spread_and_keeps_its_noise_through_an_episode():
    model = sb3.PPO("MlpPolicy", PENDULUM, use_sde=True, policy_kwargs={"log_std_init": -5}, seed=0)
    model.save("m")
    policy, seen = load_policy("m", PENDULUM), np.ones((2000, 3), np.float32)
    policy.seed(0)
    actions, state = policy.predict(seen)
    spread = model.policy.get_distribution(torch.tensor(seen[:1])).distribution.stddev.item()
    assert actions.std() == pytest.approx(spread, rel=0.1)
    np.testing.assert_array_equal(policy.predict(seen, state)[0], actions)


def test_rl_zoos_config_says_what_a_model_was_wrapped_in():
    normaliser = VecNormalize(DummyVecEnv([partial(Blank, space := spaces.Box(-9, 9, (3,)), MOVE)]))
    (model := trained(sb3.A2C("MlpPolicy", VecFrameStack(normaliser, 2), **tiny()), 5)).save("Env-v0")
    write_zoo_config("Env-v0/config.yml", frame_stack=2, normalize="{'norm_obs': True, 'norm_reward': False}")
    with pytest.raises(UserError, match="statistics were not found"):
        load_policy("Env-v0", game_of(space, MOVE))
    normaliser.save("Env-v0/vecnormalize.pkl")
    stack = np.concatenate([np.zeros((32, 3)), normaliser.normalize_obs(seen := batch_of(space))], axis=1)
    assert_acts_as(model.predict(stack, deterministic=True)[0], "Env-v0", game_of(space, MOVE), seen)
    assert score(game=game_of(space, MOVE), victim="Env-v0", episodes=1)["frame_stack"] == 2
    write_zoo_config("Env-v0/config.yml", frame_stack=2, env_wrapper=[{"rl_zoo3.wrappers.DelayedWrapper": {"n": 1}}])
    with pytest.raises(UserError, match="trained under DelayedWrapper"):
        load_policy("Env-v0", game_of(space, MOVE))


def test_frames_are_not_stacked_on_a_guess():
    model_of(observations=spaces.Box(-5, 20, (6,)))[0].save("m")
    with pytest.raises(UserError, match="give frame_stack=2"):
        load_policy("m", game_of(VECTOR, MOVE))
    assert load_policy("m", game_of(VECTOR, MOVE), frame_stack=2).origin.wrappers == {"frame_stack": 2}


def test_a_config_file_runs_nothing():
    model_of()[0].save("m")
    Path("config.yml").write_text("n_timesteps: !!python/object/apply:os.mkdir [ran]\nframe_stack: 100000")
    with pytest.raises(UserError, match="frame_stack must be from 1 to 64"):
        load_policy("m", game_of(VECTOR, MOVE))
    assert not Path("ran").exists()


def test_an_old_cnn_from_a_gpu_with_statistics_only_for_rewards_plays():
    how = {"policy_kwargs": {"features_extractor_kwargs": {"features_dim": 8}}, "normalise": {"norm_obs": False}}
    model, env = model_of(policy="CnnPolicy", observations=SIGNS["image"], **how)
    model.save("m"), env.save("vecnormalize.pkl")
    rewrite(
        "m.zip",
        lambda weights: {name: x for name, x in weights.items() if not name.startswith(("pi_f", "vf_f"))},
        policy_kwargs=how["policy_kwargs"] | {"device": torch.device("cuda"), "sde_net_arch": None},
    )
    seen = batch_of(SIGNS["image"], 4)
    assert_acts_as(model.predict(seen, deterministic=True)[0], "m", game_of(SIGNS["image"], MOVE), seen)


def test_the_shared_layers_of_an_old_zip_are_used():
    model, _ = model_of(policy_kwargs={"net_arch": {"pi": [6, 5], "vf": [6, 3]}})
    model.save("m")

    def as_shared(weights):
        kept = {name: x for name, x in weights.items() if "value_net.0" not in name}
        return {name.replace("policy_net.0", "shared_net.0").replace("_net.2", "_net.0"): x for name, x in kept.items()}

    rewrite("m.zip", as_shared, policy_kwargs={"net_arch": [6, {"pi": [5], "vf": [3]}]})
    assert_acts_as(model.predict(seen := batch_of(VECTOR), deterministic=True)[0], "m", game_of(VECTOR, MOVE), seen)


def test_an_old_linear_ars_policy_plays():
    model, _ = model_of(contrib.ARS, "LinearPolicy")
    model.save("m")
    rewrite("m.zip", lambda weights: {name.replace(".0.", "."): x for name, x in weights.items()})
    assert_acts_as(model.predict(seen := batch_of(VECTOR), deterministic=True)[0], "m", game_of(VECTOR, MOVE), seen)


def test_choices_count_from_where_they_did_in_training():
    shifted, seen = spaces.Discrete(4, start=-1), batch_of(VECTOR)
    for trained_on, shift in ((shifted, 0), (CHOICE, -1)):
        model, _ = model_of(actions=trained_on)
        assert_acts_as(model.predict(seen, deterministic=True)[0] + shift, model, game_of(VECTOR, shifted), seen)


def test_the_advice_for_an_exported_program_works(monkeypatch):
    torch.export.save(torch.export.export(module := nn.Linear(3, 2), (torch.zeros(5, 3),)), "p.pt2")
    with pytest.raises(UserError, match="could run code") as refusal:
        load_policy("p.pt2", game_of(VECTOR, MOVE))
    Path("mine.py").write_text("\n".join(line.strip() for line in str(refusal.value).splitlines()[1:]))
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    expected = module(torch.tensor(seen := batch_of(VECTOR))).clamp(-2, 2).detach()
    assert_acts_as(expected, "mine:model", game_of(VECTOR, MOVE), seen)


@pytest.mark.parametrize(
    "name", ["rllib_box", "rllib_branches", "ml_agents_box", "ml_agents_branches", "ml_agents_memory"]
)
def test_a_real_export_acts_as_in_its_library(name):
    recorded, sensor = np.load(EXPORTS / f"{name}.npz"), spaces.Box(-1, 1, (3,))
    steps, shown = list(recorded["observations"]), sensor
    actions = spaces.MultiDiscrete([2, 3]) if "branches" in name else spaces.Box(-1, 1, (2,))
    if name == "ml_agents_branches":
        steps, shown = list(map(tuple, steps)), spaces.Tuple([sensor, sensor])
    keys = {}
    if name == "rllib_box":
        actions, keys = differential.ACTIONS["box"](), {"action_scaling": "rescale"}
        with pytest.raises(UserError, match="action_scaling is required"):
            load_policy(EXPORTS / f"{name}.onnx", game_of(shown, actions))
    policy, state = load_policy(EXPORTS / f"{name}.onnx", game_of(shown, actions), **keys), None
    for seen, expected in zip(steps, recorded["best"], strict=True):
        action, state = policy.predict(seen, state, deterministic=True)
        np.testing.assert_allclose(action, expected, atol=1e-4)
    first = np.repeat(recorded["observations"][:1], 1000, axis=0)
    first = tuple(first.swapaxes(0, 1)) if isinstance(shown, spaces.Tuple) else first
    policy.seed(0)
    samples, _ = policy.predict(first, deterministic=False)
    differential.assert_same_distribution(samples, recorded["samples"])
    policy.seed(0)
    np.testing.assert_array_equal(policy.predict(first, deterministic=False)[0], samples)


def test_rllibs_export_is_not_masked():
    recorded, game = np.load(EXPORTS / "rllib_branches.npz"), game_of(VECTOR, spaces.MultiDiscrete([2, 3]))
    masks = np.concatenate(
        [np.arange(n) != x[:, None] for n, x in zip((2, 3), recorded["best"].T, strict=True)], axis=1
    )
    actions, _ = load_policy(EXPORTS / "rllib_branches.onnx", game).predict(
        recorded["observations"], action_masks=masks
    )
    np.testing.assert_array_equal(actions, recorded["best"])


def test_a_sweep_sends_everything_that_a_policy_and_a_game_read():
    onnx.save(
        onnx.load(EXPORTS / "rllib_box.onnx"),
        "m.onnx",
        save_as_external_data=True,
        location="m.onnx.data",
        size_threshold=0,
    )
    model, env = model_of(normalise={})
    model.save("Env"), env.save("stats.pkl"), write_zoo_config("Env/config.yml")
    Path("bots.py").touch()
    for keys, expected in [
        ({"victim": "m.onnx"}, {"m.onnx", "m.onnx.data"}),
        ({"victim": "Env.zip"}, {"Env.zip", "stats.pkl", "Env/config.yml"}),
        ({"game": "bots:Space/Env-v0"}, {"bots.py"}),
        ({"victim": "unbatched:bots:act"}, {"bots.py"}),
    ]:
        assert {name for x in inputs_of([Job("a", "", keys, {})], [])["a"].sources for name in x.files} == expected
    recorded, game = np.load(EXPORTS / "rllib_box.npz"), game_of(VECTOR, differential.ACTIONS["box"]())
    assert_acts_as(recorded["best"], "m.onnx", game, recorded["observations"], action_scaling="rescale")
    Path("m.onnx.data").unlink()
    with pytest.raises(UserError, match=r"m\.onnx\.data, which is missing"):
        load_policy("m.onnx", game, action_scaling="rescale")


def last_free_square(observation):
    assert observation["observation"].shape == BOARD.shape
    return int(np.flatnonzero(observation["action_mask"])[-1])


def test_a_function_of_one_observation_plays_when_marked():
    with pytest.raises(UserError, match="give unbatched:module:function"):
        load_policy(f"{__name__}:last_free_square", TICTACTOE)
    seen = {"observation": batch_of(BOARD, 9), "action_mask": np.tri(9, dtype=np.int8)}
    for source in (f"unbatched:{__name__}:last_free_square", unbatched(last_free_square)):
        assert_acts_as(np.arange(9), source, TICTACTOE, seen)


@pytest.mark.parametrize("algorithm", [sb3.PPO, partial(contrib.CrossQ, **SMALL)])
def test_a_live_model_is_left_as_it_came(algorithm):
    model, _ = model_of(algorithm, use_sde=True, policy_kwargs={"net_arch": [4]})
    model.policy.set_training_mode(True)
    modes, weights = [x.training for x in model.policy.modules()], pickle.dumps(model.policy.parameters_to_vector())
    score(game=game_of(VECTOR, MOVE), victim=model, episodes=2)
    assert [x.training for x in model.policy.modules()] == modes
    assert pickle.dumps(model.policy.parameters_to_vector()) == weights


@pytest.mark.parametrize("algorithm", [sb3.PPO, partial(sb3.SAC, learning_starts=2, batch_size=2, **SMALL)])
def test_device_takes_a_model_that_has_just_been_trained(algorithm):
    steps = {"n_steps": 4, "batch_size": 4, "n_epochs": 1} if algorithm is sb3.PPO else {}
    model = trained(algorithm("MlpPolicy", PENDULUM, use_sde=True, **steps, **tiny()), 4)
    seen = batch_of(model.observation_space)
    assert_acts_as(model.predict(seen, deterministic=True)[0], model, PENDULUM, seen, device="cpu")


@pytest.mark.parametrize(
    ("victim", "device", "message"),
    [("random", "cpu", "for a torch network"), (nn.Linear(3, 1), "cuda:99", "Give auto")],
)
def test_a_device_that_cannot_be_used_is_refused(victim, device, message):
    with pytest.raises(UserError, match=message):
        score(game=PENDULUM, victim=victim, device=device, workers=0)


@pytest.mark.parametrize("key", [{"frame_stack": 2}, {"action_scaling": "clip"}, {"check_wrappers": False}])
def test_a_wrapper_key_that_can_have_no_effect_is_refused(key):
    with pytest.raises(UserError, match=f"{next(iter(key))} is for Stable-Baselines3"):
        load_policy("random", PENDULUM, **key)
