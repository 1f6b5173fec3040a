"""A user's policy plays where it is, and is left there."""

import copy
from functools import partial

import numpy as np
import pytest
import sb3_contrib as contrib
import stable_baselines3 as sb3
import torch
from own_games import SIGNS, Blank
from test_own_policies import CHOICE, MOVE, QUICK, SMALL, VECTOR, batch_of, game_of, model_of
from torch import nn

from adv_policies import harden, load_policy, score
from adv_policies.policies.gradients import differentiable_view
from adv_policies.policies.probe import Probe
from adv_policies.runs.devices import device_of

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
DEVICE = "cuda"
MODELS = {
    "PPO": (partial(sb3.PPO, "MlpPolicy"), MOVE),
    "gSDE": (partial(sb3.PPO, "MlpPolicy", use_sde=True), MOVE),
    "MaskablePPO": (partial(contrib.MaskablePPO, "MlpPolicy"), CHOICE),
    "LSTM": (partial(contrib.RecurrentPPO, "MlpLstmPolicy"), MOVE),
    "deep LSTM": (partial(contrib.RecurrentPPO, "MlpLstmPolicy", policy_kwargs={"n_lstm_layers": 2}), MOVE),
    "SAC": (partial(sb3.SAC, "MlpPolicy", use_sde=True, **SMALL), MOVE),
    "DQN": (partial(sb3.DQN, "MlpPolicy", **SMALL), CHOICE),
}


def devices_used(play):
    """Returns the kinds of device on which any linear layer runs during `play`."""
    found = set()

    def note(layer, inputs):
        if isinstance(layer, nn.Linear):
            found.add(inputs[0].device.type)

    with nn.modules.module.register_module_forward_pre_hook(note):
        play()
    return found


def gradient(policy, seen):
    seen, insides = torch.tensor(seen, requires_grad=True), differentiable_view(policy)
    outputs = insides.outputs(seen, torch.zeros(len(seen), insides.memory_size))
    return torch.autograd.grad(outputs.sum(), seen)[0]


@pytest.mark.parametrize("name", MODELS)
def test_an_sb3_model_on_a_gpu_acts_as_its_own_predict_and_stays_there(name):
    make, actions = MODELS[name]
    model, game, seen = make(Blank(VECTOR, actions), device=DEVICE, seed=0), game_of(VECTOR, actions), batch_of(VECTOR)
    expected, _ = model.predict(seen, deterministic=True)
    model.save("m")
    model.policy.set_training_mode(True)
    live, saved = load_policy(model, game), load_policy("m.zip", game)
    for policy in (live, saved):
        np.testing.assert_allclose(policy.predict(seen, deterministic=True)[0], expected, atol=2e-3)
    if differentiable_view(live):
        np.testing.assert_allclose(gradient(live, seen), gradient(saved, seen), atol=2e-3)
    assert score(game=game, victim=model, episodes=4)["victim_wins"] == 4
    assert (device_of(model.policy).type, model.policy.training) == (DEVICE, True)


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
def test_a_module_on_a_gpu_acts_as_on_the_cpu_and_stays_there(precision):
    on_cpu = nn.Sequential(nn.Linear(3, 8), nn.Dropout(), nn.Tanh(), nn.Linear(8, 2))
    module, seen = copy.deepcopy(on_cpu).to(DEVICE, precision), batch_of(VECTOR)
    ours, reference = (load_policy(x, game_of(VECTOR, MOVE)) for x in (module, on_cpu))
    tolerance = 1e-3 if precision == torch.float32 else 0.1
    np.testing.assert_allclose(ours.predict(seen)[0], reference.predict(seen)[0], atol=tolerance)
    np.testing.assert_allclose(gradient(ours, seen), gradient(reference, seen), atol=tolerance)
    assert (device_of(module).type, module[0].weight.dtype, module.training) == (DEVICE, precision, True)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("home", "wanted"), [("cpu", DEVICE), (DEVICE, "cpu")])
def test_device_moves_a_copy_of_an_sb3_model(name, home, wanted):
    make, actions = MODELS[name]
    model, game, seen = make(Blank(VECTOR, actions), device=home, seed=0), game_of(VECTOR, actions), batch_of(VECTOR)
    expected, _ = model.predict(seen, deterministic=True)
    model.save("m")
    for source in (model, "m.zip"):
        policy = load_policy(source, game, device=wanted)
        np.testing.assert_allclose(policy.predict(seen, deterministic=True)[0], expected, atol=2e-3)
        assert devices_used(partial(policy.predict, seen, deterministic=False)) == {wanted}
    assert device_of(model.policy).type == home


def test_device_moves_a_copy_of_a_module():
    module, seen = nn.Linear(3, 2), batch_of(VECTOR)
    policy = load_policy(module, game_of(VECTOR, MOVE), device=DEVICE)
    np.testing.assert_allclose(policy.predict(seen)[0], module(torch.tensor(seen)).clamp(-2, 2).detach(), atol=1e-3)
    assert (devices_used(partial(policy.predict, seen)), device_of(module).type) == ({DEVICE}, "cpu")


def test_a_cnn_on_a_gpu_plays_there():
    model = sb3.PPO("CnnPolicy", Blank(SIGNS["image"], MOVE), n_steps=64, device=DEVICE, seed=0)
    policy, seen = load_policy(model, game_of(SIGNS["image"], MOVE)), batch_of(SIGNS["image"], 4)
    expected, _ = model.predict(seen, deterministic=True)
    np.testing.assert_allclose(policy.predict(seen, deterministic=True)[0], expected, atol=2e-3)
    assert devices_used(partial(policy.predict, seen)) == {DEVICE}


def test_a_victim_that_plays_on_a_gpu_is_probed_and_hardened():
    model, game, rows = model_of()[0], game_of(VECTOR, MOVE), np.arange(32)
    probe = Probe(load_policy(model, game, device=DEVICE))
    probe.reset(rows)
    probe.act(seen := batch_of(VECTOR), rows)
    assert len(probe.take()) == len(rows)
    for name, device in {"away": DEVICE, "home": "cpu"}.items():
        harden(game=game, victim=model, adversary="zero", steps=512, attack_steps=1, device=device, out=name, **QUICK)
    away, home = (load_policy(name, game).predict(seen, deterministic=True)[0] for name in ("away", "home"))
    np.testing.assert_allclose(away, home, atol=0.05)
