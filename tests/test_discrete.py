import io
import itertools
import string

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, PngImagePlugin
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from adv_policies import UserError
from adv_policies.perturb.discrete import Category, Number, OneHot, PngChunks, Text, edit

COLOURS = ["c=red", "c=green", "c=blue"]
KINDS = {"a": Number(1, 0, 5), "b": Category([0, 1, 2, 3]), "c": OneHot(COLOURS), "d": Number(0.1, direction="up")}
WAYS = {
    "beam": {},
    "narrow": {"width": 1},
    "exhaustive": {"method": "exhaustive"},
    "annealing": {"method": "annealing", "queries": 200, "seconds": 60},
    **{name: {"ranking": name} for name in ("random", "lookup", "learned")},
}


def table(rows, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"a": random.integers(6, size=rows), "b": random.integers(4, size=rows)})
    frame[COLOURS] = np.eye(3, dtype=int)[random.integers(3, size=rows)]
    return frame.assign(d=random.integers(10, size=rows) / 10, fixed=random.normal(size=rows).round(2))


@pytest.fixture(scope="module")
def forest():
    x = table(400, seed=1)
    y = x.a * (x.b % 2) + 2 * x["c=red"] + 2 * x.d + 4 * x.fixed > 3
    return RandomForestClassifier(6, max_depth=6, random_state=0).fit(x, y)


def one_edit(row):
    a, _, *_, d, _ = row
    yield from ((a + step, *row[1:]) for step in (-1, 1) if 0 <= a + step <= 5)
    yield from ((a, b, *row[2:]) for b in range(4))
    yield from ((*row[:2], *colour, *row[5:]) for colour in np.eye(3, dtype=int).tolist())
    yield (*row[:5], round(d + 0.1, 1), row[6])


def fewest_edits(model, x, most):
    """By plain enumeration. 0 where nothing works."""
    found = []
    for row, label in zip(x.itertuples(index=False), model.predict(x), strict=True):
        layers = itertools.accumulate(
            range(most), lambda rows, _: {new for x in rows for new in one_edit(x)}, initial={row}
        )
        works = [(model.predict(pd.DataFrame(list(rows), columns=x.columns)) != label).any() for rows in layers]
        found.append(works.index(True) if any(works) else 0)
    return found


def test_the_default_finds_what_enumeration_does_with_as_few_edits(forest):
    x = table(60)
    expected = fewest_edits(forest, x, 3)
    assert set(expected) == {0, 1, 2, 3}
    for settings in ({}, {"method": "exhaustive"}):
        assert list(map(len, edit(forest, x, forest.predict(x), KINDS, max_edits=3, **settings).edits)) == expected
    annealed = edit(forest, x, forest.predict(x), KINDS, max_edits=3, method="annealing", queries=400, seconds=60)
    assert annealed.success.sum() >= np.count_nonzero(expected) - 2


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("seed", range(2))
def test_no_result_breaks_a_constraint_or_a_dependency(forest, way, seed):
    x = table(50, seed).assign(ratio=lambda x: (x.d / (x.a - 2.5)).round(3)).set_axis(range(100, 0, -2))

    def model(rows):
        assert (rows.a + rows.b <= 8).all()
        return forest.predict_proba(rows.drop(columns="ratio"))

    def allowed(rows, originals):
        return (rows.b != 2) | (originals.b == 2)

    y, derived = model(x).argmax(axis=1), {"ratio": lambda rows: rows.d / (rows.a - 2.5)}
    kinds = KINDS | {"a": Number(1, 0, 5, max_edits=1)}
    found = edit(model, x, y, kinds, derived, max_edits=3, constraint=allowed, seed=seed, **WAYS[way])
    new, won = found.adversarial, found.success
    assert won.sum() >= 5
    assert np.array_equal(model(new).argmax(axis=1) != y, won)
    assert new[~won].equals(x[~won])
    assert (new.dtypes == x.dtypes).all()
    assert new.fixed.equals(x.fixed)
    assert (new.a.between(0, 5) & (new.d >= x.d) & allowed(new, x) & (new[COLOURS].sum(axis=1) == 1)).all()
    moves = (new.a - x.a).abs(), new.b != x.b, (new[COLOURS] != x[COLOURS]).any(axis=1), (10 * (new.d - x.d)).round()
    assert ((moves[0] <= 1) & (sum(moves) <= 3)).all()
    recomputed = (new.a != x.a) | (new.d != x.d)
    assert new.ratio.equals(derived["ratio"](new).where(recomputed & (new.d != 0), x.ratio))


def test_a_ranking_saves_queries_and_a_good_one_beats_chance(forest):
    x = table(200)
    rankings = {name: name for name in ("random", "lookup", "learned")} | {"own": forest}
    ways = {name: {"ranking": ranking, "shortlist": 1} for name, ranking in rankings.items()} | {"brute_force": {}}
    found = {name: edit(forest, x, forest.predict(x), KINDS, **way) for name, way in ways.items()}
    wins = {name: result.success.sum() for name, result in found.items()}
    assert wins["random"] < min(wins["lookup"], wins["learned"], wins["own"]) <= wins["brute_force"]
    assert 3 * found["lookup"].queries.sum() < found["brute_force"].queries.sum()


def three_classes(rows):
    """Low, middle or high, by the nearest of 0, 2 and 4."""
    return -np.abs(rows[["a"]].to_numpy() - [0, 2, 4]) * 3.0


def test_a_targeted_search_goes_on_past_another_wrong_class():
    found = edit(three_classes, pd.DataFrame({"a": [0, 4]}), [0, 2], {"a": Number(2)}, target=2)
    assert (found.edits, found.attacked.tolist()) == ([["a: 0 → 2", "a: 2 → 4"], []], [True, False])


def test_it_moves_towards_target_features_and_not_away():
    x, kinds = pd.DataFrame({"a": [0], "b": [0]}), {"a": Number(1), "b": Number(1)}
    settings = {"features": lambda rows: 2 * rows.to_numpy(), "max_edits": 4, "width": 1}

    def verdicts(features):
        return (features == [-6, 2]).all(axis=1).astype(int)

    assert not edit(verdicts, x, [0], kinds, **settings).success[0]
    assert edit(verdicts, x, [0], kinds, target_features=[-6, 2], **settings).adversarial.to_numpy().tolist() == [
        [-3, 1]
    ]
    model = torch.nn.Linear(2, 1)
    model.weight.data[0], model.bias.data[0] = torch.tensor([0.0, -1]), -5
    assert edit(model, x, [0], kinds, target_features="gradient", **settings).edits[0][-1] == "b: -2 → -3"


def test_string_edits_evade_a_character_ngram_classifier():
    random = np.random.default_rng(0)
    words = ["".join(random.choice(["ba", "ne", "ro", "ti", "lu", "ma"], 3)) for _ in range(200)]
    noise = ["".join(random.choice(list(string.ascii_lowercase), 6)) for _ in range(200)]
    model = make_pipeline(CountVectorizer(analyzer="char", ngram_range=(1, 2)), LogisticRegression())
    model.fit(words[10:] + noise[10:], ["word"] * 190 + ["noise"] * 190)
    found = edit(model, noise[:10], ["noise"] * 10, Text("abeilmnortu"), max_edits=4, queries=500)
    assert found.success.all()
    assert set(model.predict(found.adversarial)) == {"word"}
    assert all(abs(len(new) - 6) <= len(edits) for new, edits in zip(found.adversarial, found.edits, strict=True))


def test_the_edits_of_a_text_are_those_at_distance_one():
    kind = Text("ab")
    assert {kind.apply("ab", x) for x in kind.options("ab")} == {"a", "b", "aa", "bb", "ab", "aab", "bab", "abb", "aba"}


def test_png_chunks_evade_a_byte_histogram_and_the_picture_stays():
    random, files = np.random.default_rng(0), []
    for number in range(60):
        notes = PngImagePlugin.PngInfo()
        notes.add_text("Comment", "made for a test")
        pixels = random.integers(256 if number % 2 else 4, size=(24, 24), dtype=np.uint8)
        Image.fromarray(pixels).save(file := io.BytesIO(), "png", pnginfo=notes, compress_level=0)
        files.append(file.getvalue())

    def histograms(files):
        return np.array([np.bincount(np.frombuffer(x, np.uint8), minlength=256) / len(x) for x in files])

    labels = np.arange(60) % 2
    model = LogisticRegression(C=1000).fit(histograms(files[10:]), labels[10:])
    found = edit(model, files[:10], labels[:10], PngChunks(), features=histograms, max_edits=4, width=2)
    assert found.success.all()
    for old, new in zip(files, found.adversarial, strict=False):
        Image.open(io.BytesIO(new)).verify()
        assert np.array_equal(Image.open(io.BytesIO(new)), Image.open(io.BytesIO(old)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kinds": {"A": Number()}}, "Did you mean 'a'"),
        ({"kinds": {"c": OneHot(["a", "b"])}}, "not one-hot"),
        ({"kinds": Number()}, "a kind for each editable column"),
        ({"derived": {"fixed": lambda rows: rows.a}}, "does not give the values that it holds"),
        ({"derived": {"a": lambda rows: rows.a}}, "given twice"),
        ({"y": [0]}, "20 inputs, 1 labels"),
        ({"target": "yes"}, "Unknown class 'yes'"),
        ({"max_edit": 1}, "Did you mean 'max_edits'"),
        ({"constraint": lambda rows, originals: True}, "a bool for each"),
        ({"method": "exhaustive", "x": ["a" * 40], "y": [0], "kinds": Text(), "model": np.strings.isupper}, "too many"),
        ({"model": lambda rows: rows["e"]}, "cannot take the inputs"),
    ],
)
def test_a_mistake_is_named(forest, change, message):
    x = table(20)
    with pytest.raises(UserError, match=message):
        edit(**{"model": forest, "x": x, "y": forest.predict(x), "kinds": KINDS} | change)
