"""The `perturb text` command, which finds a few typing errors in each text that change a classifier's answer."""

from pathlib import Path
from typing import Annotated, Any, Unpack

from pydantic import Field

from adv_policies.api.editing import EditKeys, run_edits
from adv_policies.perturb.discrete.kinds import OPERATIONS, Operation, Text
from adv_policies.perturb.discrete.records import Items, objects
from adv_policies.perturb.tables.models import load_model
from adv_policies.perturb.tables.reading import read_table, read_texts
from adv_policies.runs.errors import UserError
from adv_policies.runs.files import check_writable
from adv_policies.runs.settings import CommaSeparated, checked


@checked
def perturb_text(
    *,
    model: Any,
    data: Path,
    label: str = "label",
    column: str | None = None,
    alphabet: str | None = None,
    operations: Annotated[tuple[Operation, ...], Field(min_length=1), CommaSeparated] | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    **keys: Unpack[EditKeys],
) -> dict[str, Any]:
    """Edit a few characters of each text, until a classifier gets it wrong.

    Args:
        model: A .skops or .onnx file, or module:attribute: a transformers model or pipeline, a scikit-learn pipeline,
            or a function. It is given a list of strings.
        data: A CSV, Excel or Parquet file, or a folder of class folders of .txt files.
        label: The column of classes.
        column: The column of texts. By default the column named text, or the only column other than label.
        alphabet: The characters to insert and substitute. By default a to z and 0 to 9.
        operations: Any of insert, delete and substitute. By default all.
        encoding: The encoding of a text file, such as cp1250. By default UTF-8, and for other files it is guessed.
        sheet: The name of the sheet in an Excel workbook. By default the first that has the label column.
    """
    check_writable(keys.get("out"))
    if (path := data.expanduser()).is_dir():
        table = read_texts(path, label, encoding, sheet)
    else:
        table = read_table(path, label, texts=None, encoding=encoding, sheet=sheet)
    label = table.column(label)
    others = [name for name in map(str, table.frame) if name != label]
    column = table.column(column or (others[0] if len(others) == 1 else "text"))
    if column == label:
        raise UserError(f"{label} holds the labels, so it cannot hold the texts too.")
    kind = Text(alphabet or Text.alphabet, operations or OPERATIONS)
    records = Items(objects(table.frame[column].tolist()), {"": kind})
    described = {"data": str(data), "label": label, "column": column} | ({"encoding": encoding} if encoding else {})
    described |= {"alphabet": kind.alphabet, "operations": ",".join(kind.operations)}
    places = {"": list(table.frame).index(column)}
    return run_edits("perturb text", load_model("model", model), table, records, places, described, keys)
