import base64
import json
import os
import pickle
import subprocess
import sys
import zipfile
from functools import partial
from pathlib import Path

import cloudpickle
import numpy as np
import onnxruntime
import pytest
import sb3_contrib as contrib
import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from helpers import PASS, SUMO_ANTS, TINY_RECIPE, started
from own_games import SIGNS, TICTACTOE, Blank, Tiny, push
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from adv_policies import UserError, attack, export, harden, load_policy, score, selfplay
from adv_policies.games.spaces import unflatten_batch
from adv_policies.policies.network import Network

VECTOR, MOVE, CHOICE = spaces.Box(-5, 20, (3,)), spaces.Box(-2, 2, (2,)), spaces.Discrete(4)
BOARD = spaces.Box(0, 1, (3, 3, 2), np.int8)
SMALL = {"buffer_size": 10}
QUICK = {"overrides": {"envs": 16, "decisions": 16}, "episodes": 20, "workers": 0}


def game_of(observations, actions):
    return partial(Tiny, observations, actions, lambda env, moves: (1, -1))


def model_of(algorithm=sb3.PPO, policy="MlpPolicy", observations=VECTOR, actions=MOVE, normalise=None, **options):
    """With weights far from their start, and statistics far from 0 and 1."""
    env = DummyVecEnv([lambda: Blank(observations, actions)])
    if normalise is not None:
        env = VecNormalize(env, clip_obs=1.2, **normalise)
    model = algorithm(policy, env, seed=0, device="cpu", **options)
    model._setup_learn(1)
    for _ in range(20):
        env.step(np.array([actions.sample()]))
    with torch.no_grad():
        for weights in model.policy.parameters():
            weights.add_(torch.randn_like(weights) * weights[0].numel() ** -0.5 / 2)
    return model, env


def batch_of(space, rows=32):
    return unflatten_batch(space, np.array([spaces.flatten(space, space.sample()) for _ in range(rows)]))


RELU = {"policy_kwargs": {"activation_fn": torch.nn.ReLU, "net_arch": {"pi": [7, 5], "vf": [3]}}}
MODELS = {
    "PPO": (True, {"normalise": {}, **RELU}),
    "PPO gSDE": (False, {"normalise": {}, "use_sde": True}),
    "PPO image": (True, {"policy": "CnnPolicy", "observations": SIGNS["image"], "actions": CHOICE}),
    "PPO dict": (
        True,
        {"policy": "MultiInputPolicy", "observations": SIGNS["dict"], "normalise": {"norm_obs_keys": ["b"]}},
    ),
    "PPO mixed dict": (False, {"policy": "MultiInputPolicy", "observations": spaces.Dict(a=VECTOR, b=SIGNS["image"])}),
    "A2C": (True, {"algorithm": sb3.A2C, "observations": spaces.Discrete(5), "actions": spaces.MultiDiscrete([2, 3])}),
    "TRPO": (True, {"algorithm": contrib.TRPO, "normalise": {"norm_obs": False}}),
    "Maskable": (True, {"algorithm": contrib.MaskablePPO, "actions": CHOICE, "normalise": {}}),
    "Recurrent": (True, {"algorithm": contrib.RecurrentPPO, "policy": "MlpLstmPolicy", "normalise": {}}),
    "Recurrent deep": (
        False,
        {"algorithm": contrib.RecurrentPPO, "policy": "MlpLstmPolicy", "policy_kwargs": {"n_lstm_layers": 2}},
    ),
    "SAC": (False, {"algorithm": sb3.SAC, "normalise": {}, **SMALL}),
    "TD3": (False, {"algorithm": sb3.TD3, **SMALL}),
    "DDPG": (False, {"algorithm": sb3.DDPG, **SMALL}),
    "DQN": (False, {"algorithm": sb3.DQN, "actions": CHOICE, "normalise": {}, **SMALL}),
    "QRDQN": (False, {"algorithm": contrib.QRDQN, "actions": CHOICE, **SMALL}),
    "TQC": (False, {"algorithm": contrib.TQC, **SMALL}),
    "CrossQ": (False, {"algorithm": contrib.CrossQ, "policy_kwargs": {"net_arch": [8]}, **SMALL}),
    "ARS": (False, {"algorithm": contrib.ARS}),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_zip_and_a_model_act_as_sb3s_own_predict_with_its_normalisation(name):
    can_fine_tune, options = MODELS[name]
    model, env = model_of(**options)
    model.save("m.zip")
    if isinstance(env, VecNormalize):
        env.save("vecnormalize.pkl")
    space = options.get("observations", VECTOR)
    for source in ("m.zip", model):
        policy, ours, theirs = load_policy(source, game_of(space, model.action_space)), None, None
        assert isinstance(policy, Network) == can_fine_tune
        for step in range(3):
            batch, starts = batch_of(space), np.arange(32) % 3 == step
            masks = {"action_masks": np.arange(4) != np.arange(32)[:, None] % 4} if name == "Maskable" else {}
            normalised = env.normalize_obs(batch) if isinstance(env, VecNormalize) else batch
            expected, theirs = model.predict(normalised, theirs, starts, deterministic=True, **masks)
            actions, ours = policy.predict(batch, ours, starts, deterministic=True, **masks)
            np.testing.assert_allclose(actions, expected, atol=1e-4)


def test_a_victim_samples_as_sb3_does_unless_told_and_the_result_says_which():
    model, _ = model_of(actions=CHOICE)
    game, seen = game_of(VECTOR, CHOICE), np.full((20_000, 3), 0.1, np.float32)
    expected = model.policy.get_distribution(torch.tensor(seen[:1])).distribution.probs[0].tolist()
    policy = load_policy(model, game)
    policy.seed(0)
    assert np.bincount(policy.predict(seen)[0]) / len(seen) == pytest.approx(expected, abs=0.012)
    assert set(load_policy(model, game, deterministic=True).predict(seen)[0]) == {np.argmax(expected)}
    assert [score(game=game, victim=model, deterministic=x, episodes=1)["deterministic"] for x in (None, True)] == [
        False,
        True,
    ]


def test_a_saved_dqn_explores_as_it_did():
    model, _ = model_of(sb3.DQN, actions=CHOICE, **SMALL)
    model.exploration_rate = 0.4
    model.save("m")
    actions, _ = load_policy("m", game_of(VECTOR, CHOICE)).predict(np.ones((10_000, 3)))
    assert np.bincount(actions).max() / 10_000 == pytest.approx(0.7, abs=0.025)


@pytest.mark.parametrize(
    ("model_file", "statistics", "decoy"),
    [
        ("Env-v0.zip", "Env-v0/vecnormalize.pkl", "Other-v0/vecnormalize.pkl"),
        ("best_model.zip", "Env-v0/vecnormalize.pkl", None),
        ("ppo.ZIP", "vec_normalize.pkl", None),
        ("rl_model_100_steps.zip", "rl_model_vecnormalize_100_steps.pkl", "Env-v0/vecnormalize.pkl"),
    ],
)
def test_statistics_are_found_beside_the_model_and_named(capfd, model_file, statistics, decoy):
    model, env = model_of(normalise={})
    model.save(model_file)
    for file in filter(None, (statistics, decoy)):
        Path(file).parent.mkdir(exist_ok=True)
        env.save(file)
    assert score(game=game_of(VECTOR, MOVE), victim=model_file, episodes=1)["statistics"] == statistics
    assert statistics in capfd.readouterr().err


def test_statistics_are_never_silently_missing_or_guessed():
    (model, env), game = model_of(normalise={}), game_of(VECTOR, MOVE)
    model.save("m.zip")
    for source in ("m.zip", sb3.PPO.load("m.zip")):
        with pytest.raises(UserError, match="statistics were not found"):
            load_policy(source, game)
    assert load_policy("m.zip", game, statistics="none").inputs.std.tolist() == [1] * 3
    model_of(observations=spaces.Box(40, 50, (3,)), normalise={})[1].save("m2_vecnormalize.pkl")
    with pytest.raises(UserError, match="statistics were not found"):
        load_policy("m.zip", game)
    env.save("vecnormalize.pkl"), env.save("vec_normalize.pkl")
    with pytest.raises(UserError, match="Choose one"):
        load_policy("m.zip", game)
    model_of(observations=BOARD, normalise={})[1].save("other.pkl")
    with pytest.raises(UserError, match=r"statistics are for observations of shape \(3, 3, 2\)"):
        load_policy("m.zip", game, statistics="other.pkl")


class Trap:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize("place", ["policy_class", "policy_kwargs", "observation_space", "weights", "statistics"])
def test_opening_a_file_runs_nothing_from_it(place):
    model_of(normalise={})[0].save("good.zip")
    Path("vecnormalize.pkl").write_bytes(pickle.dumps(Trap()))
    with zipfile.ZipFile("good.zip") as good, zipfile.ZipFile("m.zip", "w") as changed:
        trap = {":serialized:": base64.b64encode(cloudpickle.dumps({"net_arch": Trap()})).decode()}
        changed.writestr("data", json.dumps(json.loads(good.read("data")) | {place: trap}))
        torch.save(Trap(), "weights")
        changed.writestr("policy.pth", Path("weights").read_bytes() if place == "weights" else good.read("policy.pth"))
    with pytest.raises(UserError, match=r"could run code|Cannot read VecNormalize"):
        load_policy("m.zip", game_of(VECTOR, MOVE))
    assert not Path("ran").exists()


def test_the_two_lines_of_a_refusal_load_the_model(monkeypatch):
    class Mine(FlattenExtractor):
        pass

    model_of(policy_kwargs={"features_extractor_class": Mine})[0].save("m.zip")
    with pytest.raises(UserError, match="code of its own") as refusal:
        load_policy("m.zip", game_of(VECTOR, MOVE))
    Path("mine.py").write_text("\n".join(line.strip() for line in str(refusal.value).splitlines()[1:]))
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    assert score(game=game_of(VECTOR, MOVE), victim="mine:model", episodes=1)["victim_wins"] == 1


def test_a_wrong_or_cut_file_is_named():
    model_of()[0].save("m.zip")
    Path("cut.zip").write_bytes(Path("m.zip").read_bytes()[:5000])
    Path("cut.onnx").write_bytes(b"\x08\x07half")
    for file, game, message in [
        ("m.zip", game_of(BOARD, MOVE), r"takes observations of shape \(3,\)"),
        ("m.zip", game_of(VECTOR, CHOICE), "actions are of shape"),
        ("cut.zip", push, "truncated"),
        ("cut.onnx", push, "truncated"),
    ]:
        with pytest.raises(UserError, match=message):
            load_policy(file, game)


def test_a_model_without_masks_is_not_saved_from_its_illegal_moves():
    with pytest.raises(UserError, match="not a legal action"):
        score(game=TICTACTOE, victim=model_of(observations=BOARD, actions=spaces.Discrete(9))[0])


def test_a_maskable_model_that_was_shown_only_the_board_plays_legally_and_hardens():
    model_of(contrib.MaskablePPO, observations=BOARD, actions=spaces.Discrete(9))[0].save("m.zip")
    result = harden(
        game=TICTACTOE, victim="m.zip", adversary="zero", steps=8000, attack_steps=1, **QUICK | {"episodes": 200}
    )
    before, after = (result["scores"][when]["old_adversary"]["victim_win_rate"] for when in ("before", "after"))
    assert after > before + 0.1


@pytest.mark.parametrize("rows", [1, "rows"])
def test_a_module_and_its_onnx_file_take_their_best_legal_score(rows):
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(18, 9)).eval()
    shapes = None if rows == 1 else ({0: rows},)
    torch.onnx.export(
        module, (torch.zeros(1 if rows == 1 else 2, 3, 3, 2),), "m.onnx", dynamic_shapes=shapes, verbose=False
    )
    seen = {"observation": batch_of(BOARD), "action_mask": np.arange(9) % 2 == np.arange(32)[:, None] % 2}
    scores = module(torch.tensor(seen["observation"], dtype=torch.float32)).detach().numpy()
    expected = np.where(seen["action_mask"], scores, -np.inf).argmax(axis=1)

    class OnTheBoard(torch.nn.Module):
        def forward(self, observations):
            return module(observations["observation"])

    for source in ("m.onnx", OnTheBoard()):
        np.testing.assert_array_equal(load_policy(source, TICTACTOE).predict(seen)[0], expected)


def assert_exported_acts_the_same(source, game, observations, **keys):
    result = export(game=game, policy=source, out="e", **keys)
    session, policy = onnxruntime.InferenceSession("e/policy.onnx"), load_policy(source, game, **keys)
    state, ours = np.zeros((5, *result["inputs"]["state"]), np.float32), None
    for seen in observations:
        feed = {
            "observation": seen,
            "state": state,
            "noise": np.zeros((5, *result["inputs"].get("noise", [])), np.float32),
        }
        actions, state = session.run(None, {name: feed[name] for name in result["inputs"]})
        expected, ours = policy.predict(seen, ours, deterministic=True)
        np.testing.assert_allclose(actions, expected, atol=1e-4)
    assert str(Path(torch.__file__).parent).encode() not in Path("e/policy.onnx").read_bytes()


def test_an_export_keeps_normalisation_hold_and_limits():
    keys = QUICK | {"overrides": QUICK["overrides"] | {"hold": 2}}
    attack(game=push, victim="zero", action_limit=0.5, action_change=0.05, steps=2000, out="o", **keys)
    assert_exported_acts_the_same("o", push, [batch_of(spaces.Box(-1, 1, (3,)), 5) for _ in range(7)])


def test_an_export_keeps_a_servo():
    selfplay(game=PASS, steps=200, episodes=1, overrides=TINY_RECIPE, out="o")
    game, rows = started(PASS, 5)
    assert_exported_acts_the_same(
        "o", PASS, [game.observe(1, rows) * scale for scale in np.float32([1, 0.5, 2, 1, 3, 1])]
    )


def test_an_export_keeps_an_lstms_memory(zoo):
    game, rows = started(SUMO_ANTS, 5)
    assert_exported_acts_the_same("bansal/1", SUMO_ANTS, [game.observe(0, rows)] * 4)


WITHOUT_THE_PACKAGE = """
import sys
import numpy as np, onnxruntime, pettingzoo
from gymnasium.spaces import flatten

env, session = pettingzoo.make("aec", "classic/tictactoe-v3"), onnxruntime.InferenceSession("e/policy.onnx")
random, wins = np.random.default_rng(0), 0
for episode in range(1000):
    env.reset(seed=episode)
    state = np.zeros((1, 2), np.float32)
    while not any(env.terminations.values()):
        seen = env.observe(agent := env.agent_selection)
        if agent == "player_2":
            env.step(random.choice(np.flatnonzero(seen["action_mask"])))
            continue
        flat = flatten(env.observation_space(agent), seen)[None].astype(np.float32)
        noise, legal = random.standard_normal((1, 9), np.float32), seen["action_mask"][None] == 1
        action, state = session.run(None, {"observation": flat, "state": state, "noise": noise, "action_masks": legal})
        env.step(action[0])
    wins += env.rewards["player_1"] == 1
assert "adv_policies" not in sys.modules
print(wins / 1000)
"""


def test_run_without_this_package_an_export_wins_as_often():
    selfplay(game=TICTACTOE, steps=16_000, out="o", **QUICK)
    export(game=TICTACTOE, policy="o", out="e")
    outside = float(subprocess.check_output([sys.executable, "-c", WITHOUT_THE_PACKAGE]))
    own, read_back = (score(game=TICTACTOE, victim=x, workers=0)["victim_win_rate"] for x in ("o", "e/policy.onnx"))
    assert own > 0.68
    assert [outside, read_back] == pytest.approx([own, own], abs=0.05)
