"""The attack on discrete inputs, as a function."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from adv_policies.perturb.discrete.kinds import Kind
from adv_policies.perturb.discrete.problem import Problem, Settings
from adv_policies.perturb.discrete.records import Array, Formula, Items, Records, Rows, objects
from adv_policies.runs.errors import UserError
from adv_policies.runs.progress import progress
from adv_policies.runs.settings import validate


class Edited(NamedTuple):
    """Row for row."""

    adversarial: Any
    """A DataFrame or a list, as was given. A row with no success is the original."""
    success: Array
    attacked: Array
    edits: list[list[str]]
    queries: Array


def edit(
    model: Any,
    x: pd.DataFrame | Sequence[Any],
    y: Any,
    kinds: Mapping[str, Kind] | Kind,
    derived: Mapping[str, Formula] | None = None,
    **settings: Any,
) -> Edited:
    """Edit rows of a DataFrame, with a kind for each editable column, or values of one kind, to fool a model."""
    records: Records
    if isinstance(x, pd.DataFrame) and not isinstance(kinds, Kind):
        (records := Rows(x, kinds, derived or {})).check()
    elif isinstance(kinds, Kind) and not isinstance(x, pd.DataFrame | str | bytes) and not derived:
        records = Items(objects(list(x)), {"": kinds})
    else:
        raise UserError("Give a DataFrame with a kind for each editable column, or a list of values with one kind.")
    problem = Problem.of(model, records, y, validate(Settings, settings))
    with progress("Attacking") as report:
        inputs, found = problem.attack(slice(None), report)
    success, queries = (np.array([getattr(row, name) for row in found]) for name in ("success", "queries"))
    adversarial = inputs.set_axis(x.index) if isinstance(x, pd.DataFrame) else inputs
    return Edited(adversarial, success, problem.goal.worth_attacking.numpy(), [row.edits for row in found], queries)
