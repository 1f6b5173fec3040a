import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skops.io
from onnx_trees import to_onnx
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeClassifier

from adv_policies import UserError, perturb_table, perturb_text
from adv_policies.perturb.discrete import problem

CLEAN = """\
name,income,debt,ratio,term=15,term=30,code,label
=SUM(A1),10.50,4,0.38,1,0,007,yes
Ann,9.5,4,0.42,0,1,8,yes
"Lee, Jo",7,6,0.86,0,1,9,no
Bo,2,6,3.00,0,1,,no
Cy,20,1,0.05,1,0,1,no
"""
EDITED = CLEAN.replace("9.5,4,0.42", "7.5,4,0.5333333333333333").replace("7,6,0.86,0,1", "9,6,0.6666666666666666,1,0")
GIVEN = {"editable": "income,term", "columns": {"income": {"steps": 2.0}}, "derived": {"ratio": "debt / income"}}


def lender(rows):
    """Says yes if the ratio is under 0.5, or under 0.75 for the short term. Bo cannot get there, and Cy is wrong."""
    return 1 / (1 + np.exp(9 * (rows.iloc[:, 3] - 0.5 - 0.25 * rows.iloc[:, 4]))).to_numpy()


def run(text, **keys):
    Path("t.csv").write_bytes(text.encode())
    result = perturb_table(**{"model": lender, "data": "t.csv", "out": "out"} | GIVEN | keys)
    return result, [json.loads(line)["edits"] for line in Path("out/rows.jsonl").read_text().splitlines()]


EDITS = [[], ["income: 9.5 → 7.5"], ["income: 7 → 9", "term: 30 → 15"], [], []]


def test_the_edits_are_those_worked_by_hand_and_other_cells_are_untouched():
    result, edits = run(CLEAN)
    assert [sorted(x) for x in edits] == EDITS
    assert Path("out/adversarial.csv").read_text() == EDITED
    assert (result["samples"], result["successes"], result["by_edits"]) == (4, 2, {"1": 1, "2": 1})
    assert result["by_class"] == {"no": {"samples": 2, "successes": 1}, "yes": {"samples": 2, "successes": 1}}
    assert (result["by_column"], result["top_edits"]["income: +2"]) == ({"income": 2, "term": 1}, 1)


def european(text):
    return "\n".join(";".join(cell.replace(".", ",") for cell in row) for row in csv.reader(text.splitlines()))


SAVED = {
    "semicolons and decimal commas": european(CLEAN),
    "tabs": european(CLEAN).replace(";", "\t"),
    "byte-order mark": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,,\n\n"),
    "title": "Loans, by label of risk\nsep=,\n\n" + CLEAN,
    "capitals": CLEAN.replace(header := CLEAN.splitlines()[0], header.upper()),
    "edges": "".join(f",{line},\n" for line in CLEAN.splitlines()),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_table_as_people_save_it_gives_the_clean_result(text):
    _, edits = run(text, derived={"ratio": lambda rows: rows.iloc[:, 2] / rows.iloc[:, 1]})
    assert [sorted(map(str.lower, x)) for x in edits] == EDITS
    assert (";7,5;4;0,533" in Path("out/adversarial.csv").read_text()) == (";" in text)


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        ("a;label\n1.234;yes\n", {}, "1.234 may be a fraction or a number of thousands"),
        ("a;b;label\n1.234;0,5;yes\n", {}, "no separator of thousands"),
        (CLEAN + "Total,49\n", {}, "Line 7 of t.csv has 2 cells"),
        (CLEAN + "Total,49,21,0.43,0,0,,\n", {}, "Line 7 of t.csv has no label"),
        (CLEAN.replace("9.5", "(9.5)"), {}, r"income has '\(9.5\)' among its numbers"),
        (CLEAN.replace("Bo", "ANN "), {"editable": "name,income"}, "has both 'ANN ' and 'Ann'"),
        (CLEAN, {"label": "class"}, "no column 'class'"),
        (CLEAN.replace("code", "debt"), {}, "two columns named 'debt'"),
        (CLEAN, {"editable": "incom", "columns": None}, "Did you mean 'income'"),
        (CLEAN, {"editable": "debt"}, "Unknown editable column 'income'"),
        (CLEAN, {"editable": "label"}, "cannot be editable"),
        (CLEAN, {"editable": "income,term=15"}, "Make term editable"),
        (CLEAN, {"columns": {"term": {"steps": 1}}}, "takes no steps"),
        (CLEAN, {"columns": {"income": {"step": 1}}}, "Did you mean 'columns.income.steps'"),
        (CLEAN, {"derived": {"ratio": "debt.to_csv('x')"}}, "must be arithmetic"),
        (CLEAN, {"derived": {"ratio": "9**9**9"}}, "too large for a number"),
        (CLEAN, {"derived": {"ratio": "debt + (True + True) ** 9**12"}}, "too large for a number"),
        (CLEAN, {"derived": {"ratio": "name * 10**12"}}, "Cannot work out derived.ratio"),
        (CLEAN, {"derived": {"ratio": "1 << 10**12"}}, "Cannot work out derived.ratio"),
        (CLEAN, {"derived": {"ratio": "-" * 3000 + "debt"}}, "which is the limit"),
        (CLEAN, {"target_features": "t.csv"}, "a .npy file of numbers"),
        (CLEAN, {"sheet": "Loans"}, "sheet is for an Excel workbook"),
        (CLEAN, {"encoding": "klingon"}, "Unknown encoding"),
        (CLEAN, {"out": "t.csv/out"}, "Cannot use t.csv/out as out"),
        (CLEAN, {"model": "model.pkl"}, "A pickle could run code"),
        (CLEAN, {"shard": "3/2"}, "Give i/n"),
    ],
)
def test_a_mistake_is_named_before_any_work(text, keys, message):
    with pytest.raises(UserError, match=message):
        run(text, **keys)
    assert not Path("out").exists()


def test_no_edit_makes_a_formula_or_a_missing_cell():
    Path("t.csv").write_text("text,label\n'=1+1,0\nx-1,0\nNAB,0\nab,0\n")

    def model(texts):
        return np.array([text.startswith(("=", "-", "@")) or text in ("NA", "a") for text in texts])

    perturb_text(model=model, data="t.csv", alphabet="=@", max_edits=1, out="out")
    assert Path("out/adversarial.csv").read_text() == "text,label\n'=1+1,0\nx-1,0\nNAB,0\na,0\n"


def test_texts_in_class_folders_from_a_config_file(cli):
    for name, text in {"ham/1.txt": "hello\n", "spam/1.txt": "buy now\n", "spam/2.txt": "buy, buy, buy"}.items():
        Path("mail", name).parent.mkdir(parents=True, exist_ok=True)
        Path("mail", name).write_text(text)
    Path("filter_of_spam.py").write_text("def model(texts): return [[0.5, x.count('buy')] for x in texts]")
    Path("c.yaml").write_text("model: filter_of_spam:model\ndata: mail\noperations: [delete]\n")
    status, output, _ = cli("perturb text with c.yaml out=out")
    assert (status, "1 of 3" in output, "delete 'b'" in output) == (0, True, True)
    assert pd.read_csv("out/adversarial.csv").text.tolist() == ["hello", "uy now", "buy, buy, buy"]


@pytest.fixture
def numbers():
    x = pd.DataFrame(np.random.default_rng(0).integers(10, size=(150, 3)), columns=["a", "b.1", "c d"])
    x.assign(label=(y := np.where(x.a + x["b.1"] > 9, "high", "low"))).to_csv("t.csv", index=False)
    return x, y


@pytest.mark.parametrize(
    "model",
    [
        RandomForestClassifier(3, random_state=0),
        make_pipeline(SimpleImputer(), HistGradientBoostingClassifier(max_iter=9)),
    ],
)
def test_a_skops_file_and_an_onnx_file_are_the_model(cli, numbers, model):
    skops.io.dump(model.fit(*numbers), "m.skops")
    Path("c.yaml").write_text("data: t.csv\neditable: [a, b.1]\ncolumns:\n  b.1: {direction: up, steps: [1, 2]}\n")
    settings = {"data": "t.csv", "editable": ["a", "b.1"], "columns": {"b.1": {"direction": "up", "steps": [1, 2]}}}
    assert perturb_table(model=model, **settings, out="object")["successes"] > 30
    files = ["m.skops"]
    if isinstance(model, RandomForestClassifier):
        Path("m.onnx").write_bytes(to_onnx(model).SerializeToString())
        files.append("m.onnx")
    for file in files:
        assert cli(f"perturb table with c.yaml model={file} out=of-{file}")[0] == 0
        assert Path(f"of-{file}/adversarial.csv").read_text() == Path("object/adversarial.csv").read_text()


def test_a_skops_file_that_could_run_code_or_read_out_of_bounds_is_refused(numbers):
    tree = DecisionTreeClassifier().fit(*numbers)
    tree.tree_.children_left[0] = 10**6
    for model, message in ((tree, "points outside itself"), (FunctionTransformer(print), "could run code")):
        skops.io.dump(model, "m.skops")
        with pytest.raises(UserError, match=message):
            perturb_table(model="m.skops", data="t.csv", editable="a")


def test_shards_in_any_order_give_the_single_runs_files(numbers, monkeypatch):
    monkeypatch.setattr(problem, "CANDIDATES_IN_A_BATCH", 50)
    given = {
        "model": DecisionTreeClassifier(random_state=0).fit(*numbers),
        "data": "t.csv",
        "editable": "a",
        "ranking": "random",
    }
    whole = perturb_table(**given, out="whole")
    assert perturb_table(**given, shard="1/2", out="split") == {"parts": 5, "parts_left": 3}
    assert perturb_table(**given, shard="2/2", out="split") == whole
    assert Path("split/rows.jsonl").read_text() == Path("whole/rows.jsonl").read_text()

    Path("split/rows.jsonl").unlink()
    assert perturb_table(**given, out="split") == whole
    assert Path("split/rows.jsonl").read_text() == Path("whole/rows.jsonl").read_text()


def test_the_classes_are_those_of_the_whole_file_and_of_the_model(numbers):
    x, y = numbers[0].sort_values("a"), 1 + numbers[0].a.sort_values() // 4
    x.assign(label=y).to_csv("t.csv", index=False)
    tree = DecisionTreeClassifier().fit(x.to_numpy(), y)
    Path("m.onnx").write_bytes(to_onnx(tree).SerializeToString())
    for model in ("m.onnx", lambda rows: tree.predict_proba(rows.to_numpy())):
        assert perturb_table(model=model, data="t.csv", editable="a", rows=10)["clean_accuracy"] == 1


def test_codes_keep_their_spelling_and_text_columns_their_words():
    Path("t.csv").write_text("zip,heat,label\n" + "01234,None,0\n00567,Gas,1\n")
    perturb_table(model=lambda rows: (rows.zip == 567).to_numpy(), data="t.csv", editable="zip", out="zip")
    assert Path("zip/adversarial.csv").read_text() == "zip,heat,label\n00567,None,0\n01234,Gas,1\n"
    given = {"model": lambda rows: (rows.heat != "None").to_numpy(), "data": "t.csv", "editable": "heat"}
    assert perturb_table(**given, as_text="heat")["successes"] == 2


def test_a_guess_at_the_classes_that_does_worse_than_chance_is_refused():
    Path("t.csv").write_text("a,label\n" + "0,1\n1,2\n" * 5)
    given = {"model": lambda rows: np.eye(3)[rows.a], "data": "t.csv", "editable": "a"}
    with pytest.raises(UserError, match="gets 0% right if its classes are 0, 1, 2"):
        perturb_table(**given)
    assert perturb_table(**given, classes="1,2,3", columns={"a": {"values": "0,1"}})["successes"] == 10


def test_chained_formulas_barred_values_and_signs_as_categories():
    Path("t.csv").write_text("x,a,b,sign,c=r,c=g,c=b,label\n1,2,4,+,1,0,0,0\n2,3,6,-,0,1,0,1\n5,6,12,+,0,0,1,0\n")

    def model(rows):
        return ((rows.b != 2 * rows.a) | (rows.sign == "-") | (rows["c=g"] == 1)).to_numpy()

    given = {"model": model, "data": "t.csv", "max_edits": 1}
    assert perturb_table(**given, editable="x", derived={"b": "a * 2", "a": "x + 1"})["successes"] == 0
    assert perturb_table(**given, editable="c", columns={"c": {"values": "r,b"}})["successes"] == 0
    assert perturb_table(**given, editable="sign")["top_edits"] == {"sign: + → -": 2}
