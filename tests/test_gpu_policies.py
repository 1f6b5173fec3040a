"""A user's policy plays where it is, and is left there."""

import copy
from functools import partial

import numpy as np
import pytest
import sb3_contrib as contrib
import stable_baselines3 as sb3
import torch
from own_games import Blank
from test_own_policies import CHOICE, MOVE, SMALL, VECTOR, batch_of, game_of
from torch import nn

from adv_policies import load_policy, score
from adv_policies.policies.gradients import insides_of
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


def gradient(policy, seen):
    seen = torch.tensor(seen, requires_grad=True)
    outputs = insides_of(policy).outputs(seen, torch.zeros(len(seen), policy.memory_size))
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
    if insides_of(live):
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
