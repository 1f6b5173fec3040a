"""A model whose answers vary. Its true accuracy is known here, from the normal distribution."""

import json
import random
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import norm
from torch import nn

from adv_policies import UserError, perturb
from adv_policies.runs.devices import generator_states

NOISE = 0.05
X, Y = torch.linspace(0.51, 0.65, 40)[:, None], torch.ones(40).long()


def steady(x):
    return 20 * (x.flatten(1).mean(dim=1) - 0.5)


def noisy(x):
    return steady(x) + 20 * NOISE * torch.randn(len(x))


def true_accuracy(x):
    return norm.cdf((np.asarray(x) - 0.5) / NOISE)


def test_chance_slips_are_no_successes(capfd):
    found = perturb.evaluate(noisy, X, Y, 1e-6, steps=3, queries=10)
    assert (found.random, int(found.result.success.sum())) == (True, 0)
    assert [found.clean_accuracy, found.accuracy] == pytest.approx([true_accuracy(X).mean()] * 2, abs=0.02)
    assert capfd.readouterr().err.count("The model is random") == 1


def test_the_accuracy_is_that_of_the_worst_point_in_the_ball():
    found = perturb.evaluate(noisy, X, Y, 0.08, steps=5, queries=10)
    assert found.accuracy == pytest.approx(true_accuracy(X - 0.08).mean(), abs=0.03)
    assert found.masked_gradients == []


@pytest.mark.parametrize(
    "attack",
    [
        perturb.fgsm,
        partial(perturb.pgd, steps=5),
        partial(perturb.apgd, steps=5),
        partial(perturb.square, queries=10),
        partial(perturb.transfer, surrogate=steady, steps=5),
    ],
)
def test_a_success_fools_the_model_most_of_the_time_and_a_clear_one_is_found(attack):
    result = attack(noisy, X, Y, 0.1)
    assert true_accuracy(result.adversarial[result.success]).max() < 0.5
    assert result.success[result.attacked & (X[:, 0] < 0.55)].all()


OWN = np.random.default_rng(0)
SOURCES = {
    "numpy": lambda x: steady(x) + np.random.randn(),  # noqa: NPY002
    "python": lambda x: steady(x) + random.random(),
    "a generator of its own": lambda x: steady(x) + OWN.random(),
    "dropout that stays on": lambda x: steady(nn.functional.dropout(x, 0.5, training=True)),
    "only a class": lambda x: nn.functional.one_hot((noisy(x) > 0).long(), 2).float(),
    "only near the boundary": lambda x: torch.where(x[:, 0] < 0.53, noisy(x), steady(x)),
}


@pytest.mark.parametrize("model", SOURCES.values(), ids=SOURCES)
def test_randomness_is_recognised_whatever_its_source(model):
    assert perturb.evaluate(model, X.flip(0), Y, 0, steps=1, queries=1).random


def test_a_steady_model_is_not_taken_for_a_random_one():
    with_dropout = nn.Sequential(nn.Dropout(), nn.Linear(1, 2)).train()
    for model in (with_dropout, lambda x: steady(x) + 0 * torch.rand(())):
        assert not perturb.evaluate(model, X, Y, 0, steps=1, queries=1).random
    assert perturb.evaluate(steady, X, Y, 0, steps=1, queries=1, random=True).random


def test_a_seed_fixes_the_noise_and_the_users_generators_are_left_alone():
    before = generator_states()
    first, again, other = (perturb.pgd(noisy, X, Y, 0.2, steps=5, seed=seed).adversarial for seed in (1, 1, 2))
    assert (first.equal(again), first.equal(other), generator_states()) == (True, False, before)


def test_the_map_of_a_random_model_is_not_attacked():
    with pytest.raises(UserError, match="its map moves by itself"):
        perturb.move_explanation(noisy, X, 0.1)


@pytest.mark.usefixtures("no_figures")
def test_the_command_gives_the_true_accuracy_at_each_limit(cli, monkeypatch):
    greys = np.arange(130, 170)
    np.savez("data.npz", x=np.tile(greys.astype(np.uint8)[:, None, None], (1, 2, 2)), y=Y)
    monkeypatch.syspath_prepend(Path(__file__).parent)
    status, output, _ = cli(
        "perturb images with model=test_random_models:noisy data=data.npz method=pgd eps=0,10/255,20/255 out=out"
    )
    result = json.loads(Path("out/result.json").read_text())
    assert (status, result["random"], "The model is random" in output) == (0, True, True)
    truth = [true_accuracy((greys - levels) / 255).mean() for levels in (0, 10, 20)]
    assert [row["accuracy"] for row in result["sweep"]] == pytest.approx(truth, abs=0.03)
    saved = [np.mean(Image.open(file)) / 255 for file in Path("out/images").rglob("*.png")]
    assert (len(saved), true_accuracy(saved).max() < 0.5) == (result["successes"], True)
