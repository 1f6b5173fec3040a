"""Models from each library, judged by what their own `predict` says of the edited inputs."""

import json
import warnings
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
import skops.io
import torch
import xgboost
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.multiclass import OutputCodeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier

from adv_policies import UserError, perturb_table, perturb_text
from adv_policies.perturb.discrete import Number, Text, edit

JOBS, FLOORS = ["pilot", "clerk", "nurse"], [3, 7, 5]
random = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "rooms": random.choice(FLOORS, 120),
        "net income": random.integers(10, 100, 120),
        "job": random.choice(JOBS, 120),
        "floor": random.choice(FLOORS, 120),
    }
)
Y = (X["net income"] + 30 * (X.job == "pilot") + 25 * (X.floor == 5) > 75).astype(int)
TYPES = {"job": pd.CategoricalDtype(JOBS), "floor": pd.CategoricalDtype(FLOORS)}
LIGHT = {"n_estimators": 8, "verbose": -1, "n_jobs": 1, "min_child_samples": 3, "min_data_per_group": 3}


def encoded(estimator):
    return make_pipeline(make_column_transformer((OneHotEncoder(), list(TYPES)), remainder=StandardScaler()), estimator)


def fitted(estimator):
    estimator.fit(X.astype(TYPES), Y)
    return estimator, estimator.predict


def light_booster():
    text = fitted(lightgbm.LGBMClassifier(**LIGHT))[0].booster_.model_to_string()
    booster = lightgbm.Booster(model_str=text)
    return booster, lambda rows: booster.predict(rows) > 0.5


def boosted():
    return fitted(xgboost.XGBClassifier(n_estimators=8, enable_categorical=True, n_jobs=1))


def xgboost_booster():
    model, predict = boosted()
    return model.get_booster(), predict


MODELS = {
    "LightGBM": lambda: fitted(lightgbm.LGBMClassifier(**LIGHT)),
    "LightGBM's Booster": light_booster,
    "LightGBM in a pipeline": lambda: fitted(make_pipeline(FunctionTransformer(), lightgbm.LGBMClassifier(**LIGHT))),
    "LightGBM in a search": lambda: fitted(GridSearchCV(lightgbm.LGBMClassifier(**LIGHT), {"max_depth": [3]}, cv=2)),
    "LightGBM calibrated": lambda: fitted(CalibratedClassifierCV(lightgbm.LGBMClassifier(**LIGHT), cv=2)),
    "XGBoost": boosted,
    "XGBoost's Booster": xgboost_booster,
    "histograms": lambda: fitted(HistGradientBoostingClassifier(max_iter=8)),
    "no probabilities": lambda: fitted(encoded(LinearSVC())),
    "a kernel": lambda: fitted(encoded(SVC())),
    "only predict": lambda: fitted(encoded(OutputCodeClassifier(RidgeClassifier(), code_size=8, random_state=0))),
    "another threshold": lambda: fitted(encoded(FixedThresholdClassifier(LogisticRegression(), threshold=0.8))),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_table_model_is_broken_exactly_where_its_own_predict_can_be(name):
    model, predict = MODELS[name]()
    X.assign(id=range(120), label=Y).iloc[:, ::-1].to_csv("t.csv", index=False)
    result = perturb_table(model=model, data="t.csv", editable="job,floor", max_edits=1, out="out",
                           columns={"floor": {"kind": "category"}})  # fmt: skip

    def is_wrong(rows):
        return predict(rows[X.columns].astype(TYPES)) != Y

    edited = [X.assign(job=job) for job in JOBS] + [X.assign(floor=floor) for floor in FLOORS]
    breakable = ~is_wrong(X) & np.any(list(map(is_wrong, edited)), axis=0)
    assert result["clean_accuracy"] == pytest.approx(1 - is_wrong(X).mean())
    assert result["successes"] == breakable.sum() > 10
    assert is_wrong(pd.read_csv("out/adversarial.csv")).equals(breakable | is_wrong(X))


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
def test_a_matrix_is_edited_and_comes_back_as_it_was_given(convert):
    x = convert([[1.0, 0, 2], [-1, 0, -2], [9, 0, 18]])

    def model(rows):
        assert type(rows) is type(x)
        return rows[:, 0] + rows[:, 1]

    def allowed(rows, originals):
        return rows[:, 1] == originals[:, 1]

    kinds, derived = {0: Number(2), 1: Number(20)}, {2: lambda rows: 2 * rows[:, 0]}
    found = edit(model, x, convert([1, 0, 1]), kinds, derived, constraint=allowed)
    assert (type(found.adversarial), found.adversarial.dtype) == (type(x), x.dtype)
    assert found.adversarial.tolist() == [[-1, 0, -2], [1, 0, 2], [9, 0, 18]]


def test_a_model_that_needs_arrays_or_tensors_is_given_them():
    x, y = pd.DataFrame({"a": [1.0, -1, 9]}), [2.0, 1.0, 2.0]
    tree, line = DecisionTreeClassifier().fit(x.to_numpy(), y), torch.tensor([[1.0]])
    for model in (tree, tree.predict, lambda rows: 1.0 + (rows[:, 0] > 0), lambda rows: torch.mm(rows, line)):
        with warnings.catch_warnings(action="error"):
            assert edit(model, x, y, {"a": Number(2)}).adversarial.a.tolist() == [-1, 1, 9]


TEXTS, LABELS = ["a prize", "big prize", "a hello", "big hello"], ["spam", "spam", "ham", "ham"]


def write_texts(labels=LABELS, texts=TEXTS):
    pd.DataFrame({"text": texts, "label": labels}).to_csv("t.csv", index=False)


def attacked_texts(model, **keys):
    result = perturb_text(model=model, data="t.csv", operations="delete", max_edits=1, out="out", **keys)
    return result, pd.read_csv("out/adversarial.csv").text.tolist()


@pytest.mark.parametrize("by_name", [False, True])
def test_a_text_pipeline_with_no_probabilities(by_name):
    write_texts()
    words, given = CountVectorizer(vocabulary=["prize"]), (lambda x: pd.DataFrame({"body": x})) if by_name else list
    model = make_pipeline(make_column_transformer((words, "body")) if by_name else words, LinearSVC())
    result, texts = attacked_texts(model.fit(given(TEXTS), LABELS))
    assert (result["successes"], set(model.predict(given(texts)))) == (2, {"ham"})


def test_data_of_one_class_is_attacked_though_the_other_has_no_name_yet():
    write_texts(LABELS[:2], TEXTS[:2])
    result, texts = attacked_texts(lambda texts: ["spam" if "prize" in text else "ham" for text in texts])
    assert (result["successes"], texts) == (2, ["a rize", "big rize"])
    assert pd.read_json("out/rows.jsonl", lines=True).prediction.tolist() == ["ham", "ham"]

    def probabilities(texts):
        return [0.9 if "prize" in text else 0.1 for text in texts]

    with pytest.raises(UserError, match="Give classes"):
        perturb_text(model=probabilities, data="t.csv")
    assert perturb_text(model=probabilities, data="t.csv", classes="ham,spam")["successes"] == 2


@pytest.mark.parametrize(("keys", "most"), [({}, 128), ({"batch_size": 3}, 3)])
def test_no_call_has_more_texts_than_the_batch_size(keys, most):
    sizes = []

    def features(texts):
        sizes.append(len(texts))
        return np.array(["prize" in text for text in texts])

    found = edit(lambda x: x, np.array(TEXTS * 2), [1, 1, 0, 0] * 2, Text(), features=features, max_edits=1, **keys)
    assert (max(sizes), found.success.sum()) == (most, 4)


@pytest.fixture
def transformer():
    """A small BERT that has learned that a prize is spam. Its dropout is left on."""
    transformers = pytest.importorskip("transformers")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "big", "prize", "hello"]
    tokenizer = transformers.BertTokenizer(vocab={word: n for n, word in enumerate(words)}, model_max_length=16)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    config = transformers.BertConfig(vocab_size=9, max_position_embeddings=16, id2label={0: "SPAM", 1: "HAM"}, **sizes)
    torch.manual_seed(0)
    model = transformers.BertForSequenceClassification(config)
    optimiser = torch.optim.Adam(model.parameters(), 0.02)
    batch = tokenizer([*TEXTS, "a x", "big x"], return_tensors="pt")
    for _ in range(40):
        optimiser.zero_grad()
        model(**batch, labels=torch.tensor([0, 0, 1, 1, 1, 1])).loss.backward()
        optimiser.step()
    model.save_pretrained("bert")
    return transformers, tokenizer


def test_a_transformers_model_or_pipeline_runs_as_it_is(transformer):
    transformers, tokenizer = transformer
    model = transformers.AutoModelForSequenceClassification.from_pretrained("bert")
    write_texts()
    with pytest.raises(UserError, match="no tokenizer beside it"):
        attacked_texts(model)
    tokenizer.save_pretrained("bert")
    pipeline = transformers.pipeline("text-classification", "bert", device="cpu")
    deletions = [[text[:at] + text[at + 1 :] for at in range(len(text))] for text in TEXTS]
    first = [answer["label"] for answer in pipeline(TEXTS)]
    breakable = [any(x["label"] != y for x in pipeline(texts)) for texts, y in zip(deletions, first, strict=True)]
    assert (first, breakable[:2]) == (["SPAM", "SPAM", "HAM", "HAM"], [True, True])
    ways = [
        (pipeline, LABELS, {}),
        (pipeline, [0, 0, 1, 1], {}),
        (model.train(), LABELS, {}),
        (model, LABELS, {"features": lambda texts: tokenizer(texts, padding=True, return_tensors="pt")}),
        (lambda texts: pipeline(texts), LABELS, {}),
    ]
    for number, (given, labels, keys) in enumerate(ways):
        write_texts(labels)
        result, texts = attacked_texts(given, **keys)
        Path("out").rename(f"out{number}")
        assert (result["clean_accuracy"], result["successes"], "random" in result) == (1, sum(breakable), False)
        assert [x["label"] != y for x, y in zip(pipeline(texts), first, strict=True)] == breakable
    assert model.training
    write_texts(["ham"], ["hello " * 30])
    assert attacked_texts(pipeline)[0]["rows"] == 1
    with pytest.raises(UserError, match="not for text-classification"):
        attacked_texts(transformers.pipeline("feature-extraction", "bert", device="cpu"))


@pytest.mark.parametrize("gives_classes", [False, True])
def test_a_random_model_is_judged_over_repeated_queries(gives_classes):
    """It is right in 84% of queries, which an edit of `idle` cannot change and one of `a` turns into 0.1%."""
    pd.DataFrame({"a": [1, -1] * 20, "idle": range(40), "label": [1, 0] * 20}).to_csv("t.csv", index=False)

    def model(rows):
        logits = rows.a.to_numpy() + torch.randn(len(rows)).numpy()
        return logits > 0 if gives_classes else logits

    harmless = perturb_table(model=model, data="t.csv", editable="idle")
    assert (harmless["random"], harmless["samples"], harmless["successes"]) == (True, 40, 0)
    assert harmless["clean_accuracy"] == pytest.approx(0.841, abs=0.02)
    given = {"model": model, "data": "t.csv", "editable": "a", "columns": {"a": {"steps": 4, "min": -9, "max": 9}}}
    assert perturb_table(**given, out="one") == perturb_table(**given, out="two")
    records = list(map(json.loads, Path("one/rows.jsonl").read_text().splitlines()))
    assert [(x["success"], x["prediction"]) for x in records] == [(True, "0"), (True, "1")] * 20


def test_a_run_gives_the_present_models_result_and_makes_a_missing_file_again():
    x, y = pd.DataFrame({"income": [10, 12, 80, 82], "debt": [9, 9, 1, 1]}), ["no", "no", "yes", "yes"]
    x.assign(label=y).to_csv("t.csv", index=False)
    given = {"data": "t.csv", "editable": "income", "columns": {"income": {"steps": 40}}}
    # The two trees give the same answers for the file, and only one looks at the editable column.
    for ignored, successes in (("income", 0), ("debt", 4)):
        tree = DecisionTreeClassifier().fit(x.assign(**{ignored: 0}), y)
        assert perturb_table(model=tree, **given, out="out")["successes"] == successes
    assert json.loads(Path("out/earlier/1/result.json").read_text())["successes"] == 0

    skops.io.dump(tree, "m.skops")
    result = perturb_table(model="m.skops", **given, out="file")
    Path("file/adversarial.csv").unlink()
    assert perturb_table(model="m.skops", **given, batch_size=2, out="file") == result
    assert Path("file/adversarial.csv").read_text() == Path("out/adversarial.csv").read_text()


@pytest.mark.parametrize("library", ["lightgbm", "scikit-learn"])
def test_codes_that_the_model_knows_as_texts_stay_texts(library):
    frame = pd.DataFrame({"zip": ["01234", "02139", "90210"] * 40, "heating": ["None", "gas"] * 60})
    labels = (frame.zip == "01234") | (frame.heating == "None")
    if library == "lightgbm":
        model = lightgbm.LGBMClassifier(verbose=-1, min_child_samples=1, min_data_per_group=1, n_jobs=1)
    else:
        model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), DecisionTreeClassifier())
    model.fit(frame.astype("category"), labels)
    frame.assign(label=labels).to_csv("homes.csv", index=False)
    result = perturb_table(model=model, data="homes.csv", editable="zip,heating")
    assert (result["clean_accuracy"], result["successes"]) == (1, 120)
