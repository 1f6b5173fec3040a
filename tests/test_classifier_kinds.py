"""Each kind of classifier is attacked as it is, and its own library confirms each success."""

import copy
import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.multiclass import OutputCodeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from torch import nn

from adv_policies import UserError, perturb, perturb_images
from adv_policies.runs.devices import full_precision
from adv_policies.runs.isolation import isolated

pytestmark = pytest.mark.usefixtures("no_figures")

ATTACKS = {
    "fgsm": perturb.fgsm,
    "pgd": partial(perturb.pgd, steps=3),
    "apgd": partial(perturb.apgd, steps=3),
    "deepfool": lambda model, x, y, eps: perturb.deepfool(model, x, y, steps=3),
    "square": partial(perturb.square, queries=10),
    "transfer": lambda model, x, y, eps: perturb.transfer(model, x, y, eps, model, steps=3),
    "evaluate": lambda *given: perturb.evaluate(*given, steps=2, queries=5).result,
}
each_attack = pytest.mark.parametrize("attack", ATTACKS.values(), ids=ATTACKS)
LABELS = np.repeat([0, 1, 2], 6)
PICTURES = np.uint8(np.random.default_rng(0).integers(100, 140, (18, 8, 8, 3)) + 20 * np.eye(3)[LABELS, None, None])
"""Each class is a little stronger in a colour of its own."""
X = torch.from_numpy(PICTURES).permute(0, 3, 1, 2).contiguous() / 255


@pytest.fixture(autouse=True)
def one_thread():
    with isolated(0):
        yield


@pytest.fixture
def pooling():
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())


def successes(labels, **keys):
    """Runs the command. Returns its result, and the record and the saved picture of each success."""
    np.savez("data.npz", x=PICTURES, y=labels)
    result = perturb_images(data="data.npz", **keys, out="out")
    records = map(json.loads, Path("out/images.jsonl").read_text().splitlines())
    return result, [(x, Image.open(Path("out", x["adversarial"])).copy()) for x in records if x["adversarial"]]


@each_attack
def test_numpy_arrays_give_what_tensors_do(attack, pooling):
    expected, found = attack(pooling, X, torch.tensor(LABELS), 0.1), attack(pooling, X.numpy(), LABELS, 0.1)
    assert expected.success.any()
    for array, tensor in zip(found, expected, strict=True):
        assert isinstance(array, np.ndarray)
        np.testing.assert_array_equal(array, tensor)


@pytest.mark.parametrize(
    "form", [np.float64, np.asfortranarray, lambda x: x.astype(">f4"), lambda x: x[..., ::-1], np.ndarray.tolist]
)
def test_an_array_of_any_layout_or_precision_suits_a_float32_model(form):
    model = nn.Sequential(nn.Conv2d(3, 3, 1, bias=False), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    nn.init.dirac_(model[0].weight)
    x = form(X.numpy())
    assert perturb.fgsm(model, x, list(LABELS), 0.06, target=None).success.all()
    assert perturb.adversarial_batch(model, x, LABELS, 0.1).shape == X.shape


def test_a_function_of_numpy_arrays_is_attacked_by_queries_alone():
    def model(x):
        return np.asarray(x).mean(axis=(2, 3))

    found = perturb.evaluate(model, X.numpy(), LABELS, 0.2, queries=300)
    assert (found.accuracy, list(found.broken_by)) == (0, ["square"])
    assert "no gradient" in found.masked_gradients[0]
    with pytest.raises(UserError, match="gives no gradient"):
        perturb.pgd(model, X, LABELS, 0.1)


@pytest.mark.parametrize("method", ["ensemble", "fgsm", "pgd", "apgd", "deepfool"])
def test_a_model_that_pools_globally_loses_each_picture_at_half_its_margin(method, pooling):
    means = np.sort(PICTURES.mean(axis=(1, 2)))
    keys = {"queries": 1, "steps": 5} if method == "ensemble" else {}
    result, _ = successes(LABELS, model=pooling, method=method, norm="linf", eps="6/255,14/255", **keys)
    assert 6 < ((means[:, 2] - means[:, 1]) / 2).min() < ((means[:, 2] - means[:, 1]) / 2).max() < 14
    assert [row["successes"] for row in result["sweep"]] == [0, 18]


ESTIMATORS = {
    "probabilities": make_pipeline(StandardScaler(copy=False), LogisticRegression()),
    "decision function": RidgeClassifier(),
    "scores for pairs": SVC(decision_function_shape="ovo"),
    "steps": RandomForestClassifier(5, random_state=0),
    "only classes": OutputCodeClassifier(RidgeClassifier(1e-3), code_size=3, random_state=0),
}


@pytest.mark.parametrize("estimator", ESTIMATORS.values(), ids=ESTIMATORS)
def test_an_estimators_own_predict_confirms_each_success(estimator):
    x = pd.DataFrame(PICTURES.mean(axis=(1, 2)) / 255, columns=["r", "g", "b"])
    y = np.array(["red", "green", "blue"])[LABELS]
    estimator = copy.deepcopy(estimator).fit(x.copy(), y)
    result = perturb.square(estimator, x, y, 0.1, queries=20)
    assert result.success.sum() > 9
    np.testing.assert_array_equal(result.success, estimator.predict(result.adversarial) != y)


def test_the_command_gives_an_estimator_pictures_as_it_was_fitted_on_them():
    labels = np.array([7, 20, 3])[LABELS]
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(PICTURES.reshape(18, -1), labels)
    keys = {"model": model, "eps": "30/255", "queries": 300}
    with pytest.raises(UserError, match="Give pixel_max=255"):
        successes(labels, **keys)
    result, found = successes(labels, **keys, pixel_max=255)
    assert (result["clean_accuracy"], len(found)) == (1, 18)
    for record, picture in found:
        assert str(model.predict(np.reshape(picture, (1, -1)))[0]) == record["prediction"] != record["label"]


@pytest.fixture(scope="module")
def pipeline():
    transformers = pytest.importorskip("transformers")
    names = dict(enumerate(["red", "green", "blue"]))
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], id2label=names)
    processor = transformers.ConvNextImageProcessor(size={"shortest_edge": 16})
    with isolated(0):
        model = transformers.ResNetForImageClassification(config)
        inputs = processor(list(map(Image.fromarray, PICTURES)), return_tensors="pt")
        optimiser = torch.optim.Adam(model.parameters(), 0.02)
        for _ in range(40):
            optimiser.zero_grad()
            model(**inputs, labels=torch.tensor(LABELS)).loss.backward()
            optimiser.step()
    return transformers.pipeline("image-classification", model.eval(), image_processor=processor, device="cpu")


def test_a_transformers_model_gives_what_its_logits_do(pipeline):
    y = pipeline.model(X).logits.argmax(dim=1)
    found, expected = (perturb.pgd(x, X, y, 0.1, steps=3) for x in (pipeline.model, lambda x: pipeline.model(x).logits))
    assert (found.attacked.all(), found.adversarial.equal(expected.adversarial)) == (True, True)


@pytest.mark.parametrize("form", ["pipeline", "saved model"])
def test_a_transformers_pipeline_confirms_each_saved_picture(pipeline, form):
    pipeline.save_pretrained("saved")
    model = pipeline if form == "pipeline" else type(pipeline.model).from_pretrained("saved")
    labels = np.array(["red", "green", "blue"])[LABELS]
    result, found = successes(labels, model=model, method="pgd", eps="20/255")
    assert (result["classes"], result["clean_accuracy"], len(found)) == (["red", "green", "blue"], 1, 18)
    for record, picture in found:
        assert pipeline(picture)[0]["label"] == record["prediction"] != record["label"]


@each_attack
def test_the_model_is_left_as_it_came(attack):
    model = nn.Sequential(nn.BatchNorm2d(3), nn.Dropout().eval(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    before = copy.deepcopy(model.state_dict())
    assert attack(model, X, LABELS, 0.1).attacked.all()
    assert [layer.training for layer in model] == [True, False, True, True]
    assert all(value.equal(before[name]) for name, value in model.state_dict().items())
    assert [weight.grad for weight in model.parameters()] == [None, None]


@each_attack
def test_the_model_is_only_ever_asked_at_full_precision(attack, pooling):
    seen = set()

    def model(x):
        if len(x) > 2:  # Two rows only find out what it takes.
            seen.add((torch.backends.cuda.matmul.allow_tf32, torch.is_autocast_enabled("cpu")))
        return pooling(x)

    with full_precision(), torch.autocast("cpu"):  # The first undoes the next line.
        torch.backends.cuda.matmul.allow_tf32 = True
        attack(model, X, LABELS, 0.1)
        assert (seen, torch.backends.cuda.matmul.allow_tf32) == ({(False, False)}, True)
