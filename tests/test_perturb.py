import copy
import itertools
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_digits
from torch import nn

from adv_policies import UserError, perturb
from adv_policies.runs.isolation import isolated

BOUNDED = {
    "fgsm": perturb.fgsm,
    "pgd": partial(perturb.pgd, steps=10, restarts=2),
    "apgd": partial(perturb.apgd, steps=10),
    "apgd_dlr": partial(perturb.apgd, steps=10, loss="dlr"),
    "square": partial(perturb.square, queries=60),
    "transfer": lambda model, *given, **options: perturb.transfer(model, *given, model, steps=5, **options),
}
EVERY = BOUNDED | {"deepfool": lambda model, x, y, eps, **options: perturb.deepfool(model, x, y, **options)}
each_attack = pytest.mark.parametrize("attack", EVERY.values(), ids=EVERY)
EPS = {"linf": 0.15, "l2": 0.8}


@pytest.fixture(autouse=True)
def one_thread():
    with isolated(0):
        yield


@pytest.fixture(scope="module")
def digits():
    """8 × 8, on the 8-bit grid."""
    pixels, labels = load_digits(return_X_y=True)
    return (torch.tensor(pixels, dtype=torch.float32).reshape(-1, 1, 8, 8) * 255 / 16).round() / 255, torch.tensor(
        labels
    )


def trained(x, y, harden=lambda model, x, y: x):
    with isolated(0):
        model = nn.Sequential(nn.Conv2d(1, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(576, 10))
        optimiser = torch.optim.Adam(model.parameters(), 1e-2)
        for rows in torch.randint(100, len(x), (250, 64)):
            loss = nn.functional.cross_entropy(model(harden(model, x[rows], y[rows])), y[rows])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    return model.eval()


@pytest.fixture(scope="module")
def case(digits):
    """A model, and digits that it has not seen."""
    return trained(*digits), digits[0][:40], digits[1][:40]


def linear(classes=5, entries=6, rows=30):
    model, x = nn.Linear(entries, classes), torch.rand(rows, entries)
    return model.requires_grad_(False), x, model(x).argmax(dim=1)


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_fgsm_on_a_linear_model_is_the_closed_form(norm):
    model, x, y = linear()
    slope = (model(x).softmax(dim=1) - nn.functional.one_hot(y, 5)) @ model.weight
    step = slope.sign() if norm == "linf" else slope / slope.norm(dim=1, keepdim=True)
    assert torch.allclose(
        perturb.fgsm(model, x, y, eps=0.1, norm=norm, box=None).adversarial, x + 0.1 * step, atol=1e-6
    )


@pytest.mark.parametrize(("norm", "dual"), [("l2", 2), ("linf", 1)])
def test_deepfool_on_a_linear_model_is_the_closed_form(norm, dual):
    model, x, y = linear(classes=10)
    gaps, normals = model(x).gather(1, y[:, None]) - model(x), model.weight[None] - model.weight[y, None]
    nearest = (gaps / normals.norm(dual, dim=2)).nan_to_num(torch.inf).amin(dim=1)
    result = perturb.deepfool(model, x, y, norm=norm, box=None)
    assert result.success.all()
    assert torch.allclose(result.distance, 1.02 * nearest, atol=4e-4)


@pytest.mark.parametrize("name", ["pgd", "apgd", "square"])
def test_on_a_linear_model_it_breaks_what_a_search_of_every_corner_does(name):
    model, x, y = linear(classes=2, rows=60)
    model.bias -= model(x).mean(dim=0)
    y, corners = model(x).argmax(dim=1), torch.tensor(list(itertools.product([-0.05, 0.05], repeat=6)))
    breakable = (model((x[:, None] + corners).clamp(0, 1)).argmax(dim=2) != y[:, None]).any(dim=1)
    assert 5 < breakable.sum() < 55
    assert torch.equal(getattr(perturb, name)(model, x, y, eps=0.05).success, breakable)


@each_attack
@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("levels", [None, 255, 16 * 255])
def test_results_stay_in_the_ball_and_the_box_and_successes_are_wrong(case, attack, norm, levels):
    model, x, y = case
    result = attack(model, x, y, EPS[norm], norm=norm, levels=levels)
    distance = (result.adversarial - x).flatten(1).norm(torch.inf if norm == "linf" else 2, dim=1)
    assert torch.allclose(distance, result.distance)
    assert attack is EVERY["deepfool"] or distance.max() <= EPS[norm] + 1e-6
    assert 0 <= result.adversarial.min() <= result.adversarial.max() <= 1
    assert result.success.sum() >= 2
    assert (model(result.adversarial).argmax(dim=1) != y)[result.success].all()


@each_attack
def test_a_success_survives_being_saved(case, attack):
    model, x, y = case
    result = attack(model, x, y, 0.8, norm="l2", levels=255)
    Image.fromarray((255 * result.adversarial).round().byte().reshape(-1, 8).numpy()).save("all.png")
    read = torch.tensor(np.array(Image.open("all.png"))).reshape(x.shape) / 255
    assert torch.equal(read, result.adversarial)
    assert (model(read).argmax(dim=1) != y)[result.success].all()


@each_attack
def test_the_batch_size_changes_nothing(case, attack):
    model, x, y = copy.deepcopy(case[0]).double(), case[1][:12].double(), case[2][:12]
    whole, in_fives = (attack(model, x, y, 0.1, batch_size=size) for size in (None, 5))
    assert torch.equal(whole.success, in_fives.success)
    assert torch.allclose(whole.adversarial, in_fives.adversarial)


@each_attack
def test_the_model_and_torchs_generator_are_left_as_they_were(case, attack):
    inner, x, y = copy.deepcopy(case)
    inner.zero_grad()
    model = nn.Sequential(nn.BatchNorm2d(1, eps=1e-12), nn.Dropout(0.9), inner).train()
    inner.eval()
    before, random, given = copy.deepcopy(model.state_dict()), torch.get_rng_state(), x.clone()
    with torch.inference_mode():
        result = attack(model, x, y, 0.1)
    assert torch.equal(result.success, attack(inner, x, y, 0.1).success)
    assert (model.training, model[0].training, inner.training) == (True, True, False)
    assert all(weights.grad is None and weights.requires_grad for weights in model.parameters())
    assert all(torch.equal(values, model.state_dict()[name]) for name, values in before.items())
    assert torch.equal(random, torch.get_rng_state())
    assert torch.equal(x, given)


@each_attack
def test_a_row_that_was_wrong_already_is_no_success(case, attack):
    model, x, _ = case
    result = attack(model, x[:4], (model(x[:4]).argmax(dim=1) + 1) % 10, 0.3)
    assert not (result.success | result.attacked).any()
    assert torch.equal(result.adversarial, x[:4])


@pytest.mark.parametrize("name", ["pgd", "apgd", "apgd_dlr", "square", "deepfool"])
def test_a_targeted_success_is_the_target(case, name):
    model, x, y = case
    result = EVERY[name](model, x, y, 0.4, target=8)
    assert result.success.sum() > 15
    assert not result.attacked[y == 8].any()
    assert (model(result.adversarial[result.success]).argmax(dim=1) == 8).all()


@each_attack
@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("spoil", [torch.round, torch.sqrt, torch.Tensor.detach], ids=["zero", "infinite", "none"])
def test_a_useless_gradient_gives_no_nan(case, attack, norm, spoil):
    model, x, y = case
    assert attack(lambda x: model(spoil(x)), x[:8], y[:8], 0.1, norm=norm).adversarial.isfinite().all()


@each_attack
def test_one_logit_two_logits_and_probabilities_are_one_model(attack):
    weights, x = torch.randn(6), torch.rand(20, 6)
    y, logit = ((x - 0.5) @ weights > 0).long(), lambda x: 3 * (x - 0.5) @ weights

    def two(x):
        return torch.stack([-logit(x), logit(x)], dim=1) / 2

    expected = attack(two, x, y, 0.1).success
    assert expected.any()
    assert torch.equal(attack(logit, x, y, 0.1).success, expected)
    assert torch.equal(attack(lambda x: two(x).softmax(dim=1), x, y, 0.1).success, expected)
    assert torch.equal(attack(lambda x: logit(x).sigmoid(), x, y, 0.1, outputs="probabilities").success, expected)


@pytest.mark.parametrize("settings", [{}, {"padding": (1, 0)}, {"padding": 4}, {"stride": 2}, {"padding": "same"}])
def test_the_gradient_of_a_grey_model_is_torchs_own(settings):
    model = nn.Sequential(nn.Conv2d(1, 4, (3, 5), **settings), nn.ReLU(True), nn.Flatten(), nn.LazyLinear(2))
    x, y = torch.rand(5, 1, 9, 12, requires_grad=True), torch.zeros(5)
    (expected,) = torch.autograd.grad(model(x).diff().sum(), x)
    reading = perturb.Classification.of(model, x, y).read(x, torch.arange(5))
    assert torch.allclose(reading.gradient(reading.gain), expected, atol=1e-6)


def test_a_model_that_needs_the_usual_memory_layout_is_given_it():
    layer, x = nn.Conv2d(3, 2, 3), torch.rand(4, 3, 4, 4)

    def model(x):
        return layer(x).view(len(x), -1)

    assert perturb.pgd(model, x, model(x).argmax(dim=1), 0.5).success.any()


def test_a_model_that_is_sure_of_itself_is_no_harder(case):
    model, x, y = case
    assert (
        perturb.pgd(lambda x: 1000 * model(x), x, y, 0.15).success.sum() >= perturb.pgd(*case, 0.15).success.sum() - 2
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y: {"x": (x - 0.3) / 0.4}, "normalisation inside the model"),
        (lambda x, y: {"x": (255 * x).byte()}, "must be floats"),
        (lambda x, y: {"x": x * 0.999, "levels": 255}, "not on the grid"),
        (lambda x, y: {"eps": 0.003, "levels": 255}, "less than one level"),
        (lambda x, y: {"eps": -1}, "eps cannot be"),
        (lambda x, y: {"eps": torch.inf}, "must be finite"),
        (lambda x, y: {"y": y + 1}, "from 0 to 9"),
        (lambda x, y: {"y": nn.functional.one_hot(y)}, "one class for each"),
        (lambda x, y: {"norm": 2}, "'linf' or 'l2'"),
        (lambda x, y: {"steps": 0}, "at least one step"),
        (lambda x, y: {"targets": 3}, "Did you mean 'target'"),
        (lambda x, y: {"model": lambda x: x.mean(dim=(1, 2, 3)), "y": y % 2}, "outputs='probabilities'"),
        (lambda x, y: {"model": lambda x: (x, x)}, "returned tuple"),
    ],
)
def test_a_mistake_is_named(case, change, message):
    model, x, y = case
    with pytest.raises(UserError, match=message):
        perturb.pgd(**{"model": model, "x": x, "y": y, "eps": 0.1} | change(x, y))


def test_the_evaluation_is_the_worst_case_and_trusts_an_honest_gradient(case):
    model, _, y = case
    found = perturb.evaluate(*case, 0.08, steps=20, queries=100, surrogate=model)
    assert found.masked_gradients == []
    assert found.accuracy == pytest.approx((model(found.result.adversarial).argmax(dim=1) == y).float().mean())
    assert sum(found.broken_by.values()) == found.result.success.sum() >= perturb.pgd(*case, 0.08).success.sum()
    assert 0 < found.accuracy < found.clean_accuracy


def test_a_model_that_masks_its_gradient_is_caught(case):
    model, x, y = case
    found = perturb.evaluate(lambda x: model((32 * x).round() / 32), x, y, 0.15, steps=5, queries=200, surrogate=model)
    assert [sign.split()[0] for sign in found.masked_gradients] == ["An", "With"]
    assert found.accuracy < 0.3
    alone = perturb.evaluate(lambda x: model((32 * x).round() / 32), x, y, 0.15, steps=5, queries=200)
    assert alone.masked_gradients[0].startswith("Queries alone")


def test_adversarial_training_makes_a_model_harder_to_break(digits, case):
    hardened = trained(*digits, partial(perturb.adversarial_batch, eps=0.15, steps=3))
    x, y = digits[0][:100], digits[1][:100]
    before, after = (perturb.apgd(model, x, y, 0.15, steps=20).survivors.sum() for model in (case[0], hardened))
    assert after > max(2 * before, 45)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@each_attack
def test_on_a_gpu(case, attack):
    result = attack(*(part.cuda() for part in copy.deepcopy(case)), 0.15, levels=255)
    assert abs(result.success.sum().item() - attack(*case, 0.15, levels=255).success.sum()) <= 2
