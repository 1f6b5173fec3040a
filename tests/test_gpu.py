"""Attacks on a GPU. They are skipped without one."""

import copy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from adv_policies import perturb, perturb_images
from adv_policies.perturb.images.records import read_records
from adv_policies.runs.devices import full_precision, seeded

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")

ATTACKS = {
    "fgsm": perturb.fgsm,
    "pgd": partial(perturb.pgd, steps=5),
    "apgd": partial(perturb.apgd, steps=5),
    "deepfool": lambda model, x, y, eps, **options: perturb.deepfool(model, x, y, **options),
    "square": partial(perturb.square, queries=50),
    "transfer": lambda model, x, y, eps, **options: perturb.transfer(model, x, y, eps, model, **options),
    "evaluate": lambda *given, **options: perturb.evaluate(*given, steps=5, queries=10, **options).result,
}


@pytest.fixture
def task():
    """A model on the CPU and in training mode, some 8-bit pictures, and its classes for them."""
    with seeded(0):
        model = nn.Sequential(nn.Conv2d(3, 64, 3), nn.ReLU(), nn.Flatten(), nn.Linear(64 * 14 * 14, 4))
        x = torch.randint(256, (64, 3, 16, 16)) / 255
    return model, x, model(x).argmax(dim=1)


def exact_classes(model, x):
    return copy.deepcopy(model).cpu().double()(x.cpu().double()).argmax(dim=1)


@pytest.mark.parametrize("attack", ATTACKS.values(), ids=ATTACKS)
@pytest.mark.parametrize(
    ("weights", "inputs", "device"),
    [("cpu", "cpu", "cuda"), ("cuda", "cpu", "auto"), ("cuda", "cuda", "auto"), ("cuda", "cuda", "cpu")],
)
def test_the_model_runs_where_it_is_asked_to_and_stays_where_it_was(task, attack, weights, inputs, device):
    (model, x, y), seen = task, set()
    model.to(weights).register_forward_pre_hook(lambda _, given: seen.add(given[0].device.type))
    result = attack(model, x.to(inputs), y.to(inputs), 0.1, device=device)
    assert seen == {weights if device == "auto" else device}
    assert (model[0].weight.device.type, model.training) == (weights, True)
    assert {values.device.type for values in result} == {inputs}
    assert result.success.any()
    assert (exact_classes(model, result.adversarial) != y)[result.success.cpu()].all()


def test_the_narrowest_successes_hold_in_float64_though_tf32_is_on(task):
    model, x, y = task
    with full_precision(), torch.autocast("cuda"):  # The first undoes the next line.
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
        result = perturb.deepfool(model.cuda(), x, y, overshoot=1e-4)
        assert (torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32) == (True, True)
    assert result.success.sum() > 32
    assert (exact_classes(model, result.adversarial) != y)[result.success].all()


def test_a_seed_fixes_noise_that_is_drawn_on_the_gpu():
    def noisy(x):
        return 20 * (x.mean(dim=1) - 0.5) + torch.randn(len(x), device="cuda")

    x, y = torch.linspace(0.51, 0.65, 40)[:, None], torch.ones(40)
    torch.cuda.init()
    before = torch.cuda.get_rng_state()
    first, again, other = (perturb.evaluate(noisy, x, y, 0.05, 3, 5, seed=n, device="cuda") for n in (1, 1, 2))
    assert (first.random, first.accuracy) == (True, again.accuracy)
    assert (first.clean_accuracy, first.accuracy) != (other.clean_accuracy, other.accuracy)
    assert torch.cuda.get_rng_state().equal(before)


def test_a_recurrent_model_has_a_gradient():
    class Reader(nn.GRU):
        def forward(self, x):
            return super().forward(x)[0][:, -1]

    with seeded(0):
        model, x = Reader(4, 3, batch_first=True).cuda(), torch.rand(32, 5, 4).cuda()
    assert perturb.pgd(model, x, model(x).argmax(dim=1), 1).success.any()


@pytest.mark.parametrize(("weights", "device"), [("cpu", "cuda"), ("cuda", "auto"), ("cuda", "cpu")])
def test_the_command_saves_pictures_that_fool_the_model_on_the_cpu(task, weights, device):
    model, x, y = task
    np.savez("data.npz", x=x, y=y)
    keys = {"surrogate": copy.deepcopy(model), "steps": 5, "queries": 10, "eps": "8/255", "device": device}
    result = perturb_images(model=model.to(weights), data="data.npz", **keys, out="out")
    assert (result["clean_accuracy"], result["successes"] > 32, model[0].weight.device.type) == (1, True, weights)
    for record in filter(lambda record: record["adversarial"], read_records(Path("out"))):
        saved = torch.tensor(np.array(Image.open(Path("out", record["adversarial"])))).permute(2, 0, 1) / 255
        assert str(int(exact_classes(model, saved[None]))) == record["prediction"] != record["label"]
