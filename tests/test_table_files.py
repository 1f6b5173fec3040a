import csv
import gzip
import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from adv_policies import UserError, perturb_table, perturb_text
from adv_policies.perturb.tables import sources
from adv_policies.perturb.tables.reading import read_table

LOANS = """\
town,income,debt,label
Montréal,31.5,4,yes
Zürich,27,4,no
Québec,90,1,yes
São Paulo,22,2,no
"""
EDITED = LOANS.replace("31.5", "26.5").replace("27,", "32,").replace("22,", "27,")


def lender(rows):
    return np.where(rows.income - 2 * rows.debt > 20, "yes", "no")


def attacked(data, **keys):
    steps = {"income": {"steps": 5, "min": 0}}
    given = {"model": lender, "editable": "income", "columns": steps, "max_edits": 1, "out": "out"}
    result = perturb_table(data=data, **given | keys)
    return result, Path("out/adversarial.csv").read_text()


def write(name, text=LOANS):
    frame = pd.read_csv(io.StringIO(text))
    if name.endswith(".parquet"):
        frame.to_parquet(name)
    elif name.endswith(".xlsx"):
        frame.to_excel(name, index=False)
    elif name.startswith("t.csv"):
        pd.read_csv(io.StringIO(text), dtype=str).to_csv(name, index=False)
    else:
        Path(name).write_bytes(text.encode(Path(name).stem))
    return name


PACKED = ["t.xlsx", "t.parquet", *(f"t.csv.{suffix}" for suffix in ("zip", "gz", "bz2", "xz", "tar.gz"))]


@pytest.mark.parametrize("name", ["t.csv", "cp1252.csv", "utf-16.csv", "utf-16-le.csv", "utf-32.csv", *PACKED])
def test_each_format_and_encoding_gives_the_edits_worked_by_hand(name):
    result, written = attacked(write(name))
    assert (result["clean_accuracy"], result["successes"]) == (1, 3)
    assert written == (EDITED.replace("90,", "90.0,").replace("27,", "27.0,") if "parquet" in name else EDITED)


@pytest.mark.parametrize("name", PACKED)
def test_a_file_that_is_cut_off_is_named(name):
    content = Path(write(name)).read_bytes()
    Path(name).write_bytes(content[: len(content) // 2])
    with pytest.raises(UserError, match=f"Cannot read {name}: It is cut off"):
        attacked(name)


def test_an_archive_of_two_tables_or_of_too_much_is_refused(monkeypatch):
    with zipfile.ZipFile("two.zip", "w") as archive:
        archive.writestr("a.csv", LOANS)
        archive.writestr("b.csv", LOANS)
    with pytest.raises(UserError, match="Multiple files"):
        attacked("two.zip")
    Path("t.gz").write_bytes(gzip.compress(LOANS.encode() * 1000))
    monkeypatch.setattr(sources, "LARGEST_BYTES", 10_000)
    with pytest.raises(UserError, match="which is the limit"):
        attacked("t.gz")


def test_a_given_encoding_and_sheet_are_used():
    Path("t.csv").write_bytes("town,label\nŁódź,a\n".encode("cp1250"))
    assert read_table(Path("t.csv"), "label", encoding="cp1250").frame.town[0] == "Łódź"
    with pd.ExcelWriter("t.xlsx") as book:
        pd.DataFrame({"note": ["See the next sheet."]}).to_excel(book, sheet_name="Notes")
        pd.read_csv(io.StringIO(LOANS)).to_excel(book, sheet_name="Loans", index=False, startrow=2, startcol=1)
    assert attacked("t.xlsx", sheet="loans")[1] == EDITED


TYPES = """\
id,huge,flag,code,day,note,home,income,debt,label
1234567890123456789,18446744073709551615,True,007,2024-01-02,"a ""b"", c",rent,31.5,4,yes
1234567890123456790,1,,1e3,2024-01-03,"two
lines", rent,27,4,no
1234567890123456791,2,False,NA,,None,Rent,90,1,yes
"""


def test_the_model_gets_what_pandas_gives_and_other_cells_keep_their_text():
    Path("t.csv").write_text(TYPES)
    seen = []

    def model(rows):
        seen.append(rows)
        return lender(rows)

    assert attacked("t.csv", model=model)[1] == TYPES.replace("31.5", "26.5").replace(",27,", ",32,")
    expected = pd.read_csv("t.csv").drop(columns="label")
    assert any(rows.equals(expected) for rows in seen)
    assert all(rows.dtypes.equals(expected.dtypes) for rows in seen)
    records = list(map(json.loads, Path("out/rows.jsonl").read_text().splitlines()))
    assert [(record["version"], record["line"]) for record in records] == [(1, 2), (1, 3), (1, 5)]


def test_an_editable_column_keeps_its_truth_values_and_its_long_numbers():
    Path("t.csv").write_text(TYPES)
    given = {"data": "t.csv", "max_edits": 1, "classes": "no,yes"}
    perturb_table(model=lambda rows: [float(x is True) for x in rows.flag], editable="flag", out="flag", **given)
    assert pd.read_csv("flag/adversarial.csv").flag.tolist()[:2] == [False, True]
    given |= {"editable": "id", "columns": {"id": {"steps": 1, "direction": "up"}}}
    perturb_table(model=lambda rows: np.where(rows.id % 2, "yes", "no"), out="id", **given)
    assert (pd.read_csv("id/adversarial.csv").id - 1234567890123456789).tolist() == [1, 2, 2]


def test_the_types_of_a_parquet_file_reach_the_model():
    frame = pd.read_csv(io.StringIO(LOANS)).astype({"town": "category", "debt": "Int64"})
    frame = frame.assign(rooms=pd.array([1, None, 3, 4]), day=pd.Timestamp("2024-01-02"))
    frame.to_parquet("t.parquet")

    def model(rows):
        assert list(map(str, rows.dtypes)) == list(map(str, frame.drop(columns="label").dtypes))
        return np.where(rows.town.isin(["Montréal", "Québec", "Oslo"]), "yes", "no")

    _, written = attacked("t.parquet", model=model, editable="town,rooms", columns={"town": {"values": ["Oslo"]}})
    assert written.splitlines()[1:3] == ["Montréal,31.5,4,yes,1,2024-01-02", "Oslo,27.0,4,no,,2024-01-02"]


def test_a_label_in_two_spellings_is_one_class():
    result, written = attacked(write("t.csv", LOANS.replace("4,yes", "4,Yes ")))
    assert (result["clean_accuracy"], list(result["by_class"])) == (1, ["no", "yes"])
    assert "4,Yes \n" in written


def spam(texts):
    return ["spam" if "prize" in text else "ham" for text in texts]


@pytest.mark.parametrize("texts", [['"Win" a prize', "hello"], ['"Win a prize', "hello", 'big prize 5"', "bye"]])
def test_each_line_of_an_unquoted_file_with_tabs_is_a_row(texts):
    lines = ["label\ttext", *map("\t".join, zip(spam(texts), texts, strict=True))]
    Path("t.tsv").write_text("\n".join(lines))
    result = perturb_text(model=spam, data="t.tsv", operations="delete", max_edits=1, out="out")
    assert (result["rows"], result["clean_accuracy"]) == (len(texts), 1)
    assert Path("out/adversarial.csv").read_text().splitlines() == [line.replace("prize", "rize") for line in lines]


@pytest.mark.parametrize("end", ['spam,big prize 5"\nham,bye\n', "ham,bye\n"])
def test_an_open_quote_in_a_file_with_commas_is_named(end):
    Path("t.csv").write_text('label,text\nham,hi\nspam,"Win a prize\nham,hello\n' + end)
    with pytest.raises(UserError, match=r"Line 3 of t\.csv has an open quote"):
        perturb_text(model=spam, data="t.csv")


@pytest.mark.parametrize("separator", ",\t")
def test_properly_quoted_texts_are_read_as_they_were_written(separator):
    texts = ['"Win" a prize', "Dear Jo,\nhello, again", "a\tb", "NA", "007", " hi ", ""]
    with Path("t.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("text", "label"), *zip(texts, spam(texts), strict=True)])
    assert read_table(Path("t.csv"), "label", texts=None).frame.text.tolist() == texts


def test_a_short_row_far_down_is_named_before_any_work():
    Path("t.csv").write_text("label,income,debt\n" + "yes,90,1\nno,3,1\n" * 1500 + "no,3\n")
    with pytest.raises(UserError, match=r"Line 3002 of t\.csv has 2 cells"):
        attacked("t.csv")
    assert not Path("out").exists()


@pytest.mark.parametrize("number", ['"1,200.75"', '"1.200,75"', "1\xa0200", "\uff15\uff12"])
def test_a_formatted_number_is_named_unless_its_column_is_asked_for_as_text(number):
    (path := Path("loans.csv")).write_text(LOANS.replace("27,4", f"27,{number}"))
    with pytest.raises(UserError, match=r"Line 3 .* under debt.* give as_text=debt"):
        read_table(path, "label")
    assert read_table(path, "label", texts=["debt"]).frame.debt[1] == number.strip('"')


def test_a_class_may_be_called_none():
    (path := Path("loans.csv")).write_text(LOANS.replace("no\n", "None\n"))
    assert read_table(path, "label").frame.label.tolist() == ["yes", "None", "yes", "None"]


@pytest.mark.parametrize("wrapped", [lambda model: model, make_pipeline])
def test_a_renamed_column_is_not_passed_to_the_model_in_anothers_place(wrapped):
    frame = pd.read_csv(io.StringIO(LOANS))
    model = wrapped(DecisionTreeClassifier()).fit(frame[["debt", "income"]], frame.label)
    frame.drop(columns="town").rename(columns={"debt": "owed"}).to_csv("loans.csv", index=False)
    with pytest.raises(UserError, match="debt"):
        attacked("loans.csv", model=model)


def test_an_unfinished_run_starts_again_under_a_changed_constraint():
    pd.DataFrame({"income": 30, "debt": [4] * 5000, "label": "yes"}).to_csv("loans.csv", index=False)
    keys = {"model": lender, "data": "loans.csv", "editable": "income", "columns": {"income": {"steps": 5, "min": 0}}}
    assert perturb_table(**keys, constraint=lambda new, _: new.income > 0, shard="0/2", out="out")["parts_left"]
    assert perturb_table(**keys, constraint=lambda new, _: new.income > 29, out="out")["successes"] == 0
