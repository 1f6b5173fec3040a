"""The `perturb table` command, which finds a few edits to each row of a table that change a classifier's answer."""

from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import Annotated, Any, Unpack

from pydantic import Field

from adv_policies.api.editing import EditKeys, run_edits
from adv_policies.perturb.discrete.categoricals import text_categories
from adv_policies.perturb.discrete.kinds import Kind
from adv_policies.perturb.discrete.models import column_names
from adv_policies.perturb.discrete.records import Rows
from adv_policies.perturb.tables.columns import Column, kind_of
from adv_policies.perturb.tables.formulas import formula_of
from adv_policies.perturb.tables.models import load_model
from adv_policies.perturb.tables.reading import read_table
from adv_policies.perturb.tables.table import Decimal, spelled
from adv_policies.perturb.tables.typos import lost_categories
from adv_policies.runs.errors import UserError
from adv_policies.runs.files import check_writable
from adv_policies.runs.naming import CODE, is_import_name
from adv_policies.runs.progress import say
from adv_policies.runs.settings import CommaSeparated, checked, validate


@checked
def perturb_table(
    *,
    model: Any,
    data: Path,
    editable: Annotated[tuple[str, ...], Field(min_length=1), CommaSeparated],
    label: str = "label",
    columns: dict[str, dict[str, Any]] | None = None,
    derived: dict[str, Any] | None = None,
    as_text: Annotated[tuple[str, ...], CommaSeparated] | None = None,
    decimal: Decimal | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    **keys: Unpack[EditKeys],
) -> dict[str, Any]:
    """Edit a few cells in each row of a table, until a classifier gets it wrong.

    Args:
        model: A .skops or .onnx file, or module:attribute: a scikit-learn, LightGBM or XGBoost model, a torch module,
            or a function. It is given a DataFrame of the columns other than label.
        data: A CSV, Excel or Parquet file.
        editable: The columns that may change, and the groups of columns named group=value. All others are fixed.
        label: The column of classes.
        columns: How each column is edited, such as columns.income.steps=10 columns.age.direction=up. By default this
            is inferred from the data.
        derived: Columns that follow from others, such as derived.ratio=debt/income, or a module:function of the frame.
        as_text: Columns to give the model as they are written, such as codes like 007 or a category named None.
        decimal: The decimal mark, for a file that leaves it in doubt.
        encoding: The encoding of a text file, such as cp1250. By default UTF-8, and for other files it is guessed.
        sheet: The name of the sheet in an Excel workbook. By default the first that has the label column.
    """
    check_writable(keys.get("out"))
    loaded = load_model("model", model)
    names = column_names(loaded[0])
    how: dict[str, Any] = {"encoding": encoding, "sheet": sheet, "keeps_spaces": any(x != x.strip() for x in names)}
    table = read_table(data.expanduser(), label, decimal, as_text or (), **how)
    label = table.column(label)
    if lost := [name for name in lost_categories(table, text_categories(loaded[0])) if name != label]:
        say(f"The model knows the values of {' and '.join(lost)} as texts, so it is given them as they are written.")
        table = read_table(data.expanduser(), label, decimal, [*(as_text or ()), *lost], **how)
    # The model may have been fitted on the same columns in another order, or another letter case.
    own = {name.casefold(): name for name in names}
    places = {own.get(name.casefold(), name): n for n, name in enumerate(map(str, table.frame)) if name != label}
    if set(own.values()) == set(places) and "features" not in keys:
        places = {name: places[name] for name in own.values()}
    frame = table.frame.iloc[:, list(places.values())].set_axis(list(places), axis=1)

    if label.casefold() in map(str.casefold, editable):
        raise UserError(f"{label} holds the labels, so it cannot be editable.")
    settings = {spelled(name, editable, "editable column"): given for name, given in (columns or {}).items()}
    kinds = dict(kind_of(x, validate(Column, settings.get(x, {}), f"columns.{x}."), frame) for x in editable)
    derived = derived or {}
    formulas = {spelled(name, list(places), "column"): formula_of(name, given) for name, given in derived.items()}
    (records := Rows(frame, kinds, formulas)).check()
    uses_code = {
        "derived": any(map(_is_code, derived.values())),
        "editable": not all(map(_is_built_in, kinds.values())),
    }
    described = {
        "data": str(data),
        "label": label,
        "as_text": as_text,
        **({"encoding": encoding} if encoding else {}),
        "editable": {name: _described(kind) for name, kind in kinds.items()},
        "derived": {name: x if isinstance(x, str) else "a function" for name, x in derived.items()},
        "checksums": {key: CODE for key, is_code in uses_code.items() if is_code},
    }
    return run_edits("perturb table", loaded, table, records, places, described, keys)


def _described(kind: Kind) -> dict[str, Any]:
    return {"kind": type(kind).__name__, **(asdict(kind) if _is_built_in(kind) else {})}  # type: ignore[call-overload]


def _is_built_in(kind: Kind) -> bool:
    return is_dataclass(kind) and type(kind).__module__ == Kind.__module__


def _is_code(formula: object) -> bool:
    return not isinstance(formula, str) or is_import_name(formula)
