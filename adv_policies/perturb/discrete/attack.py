"""The `edit` function, which searches for a few edits to each row or text that make a classifier wrong."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from adv_policies.perturb.discrete.kinds import Kind
from adv_policies.perturb.discrete.problem import Problem, Settings
from adv_policies.perturb.discrete.records import Array, Formula, Items, Records, Rows, objects
from adv_policies.runs.errors import UserError
from adv_policies.runs.progress import progress
from adv_policies.runs.settings import validate


class Edited(NamedTuple):
    """The result of `edit`. Each field has one entry for each input."""

    adversarial: Any
    """A DataFrame, a matrix or a list, as was given. A row on which the attack failed is unchanged."""
    success: Array
    attacked: Array
    edits: list[list[str]]
    queries: Array


def edit(
    model: Any,
    x: pd.DataFrame | Array | Tensor | Sequence[Any],
    y: Any,
    kinds: Mapping[Any, Kind] | Kind,
    derived: Mapping[Any, Formula] | None = None,
    **settings: Any,
) -> Edited:
    """Edits the inputs `x` until the model no longer predicts their labels `y`.

    `kinds` has a `Kind` for each editable column of a table, or is one `Kind` for a list of values. The columns of a
    numpy array or a tensor are named by their numbers.
    """
    y = y.tolist() if isinstance(y, Tensor) else y
    if isinstance(x, np.ndarray | Tensor):
        if x.ndim == 2 and not isinstance(kinds, Kind):
            return _edit_matrix(model, x, y, kinds, derived or {}, settings)
        if x.ndim != 1:
            raise UserError(f"x has the shape {tuple(x.shape)}. A matrix needs a kind for each editable column.")
        x = x.tolist()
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


def _edit_matrix(
    model: Any,
    x: Array | Tensor,
    y: Any,
    kinds: Mapping[Any, Kind],
    derived: Mapping[Any, Formula],
    settings: dict[str, Any],
) -> Edited:
    """Runs `edit` on a matrix as a DataFrame. The user's model and functions are still given matrices."""

    def matrix(frame: pd.DataFrame) -> Any:
        values = frame.to_numpy(copy=True)
        return torch.from_numpy(values).to(x.device) if isinstance(x, Tensor) else values

    def of_frames(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*frames: pd.DataFrame) -> Any:
            found = function(*map(matrix, frames))
            return found.cpu() if isinstance(found, Tensor) else found

        return call

    settings = settings | {key: of_frames(own) for key in ("features", "constraint") if (own := settings.get(key))}
    frame = pd.DataFrame(x.numpy(force=True) if isinstance(x, Tensor) else x)
    formulas = {column: of_frames(formula) for column, formula in derived.items()}
    found = edit(model, frame, y, kinds, formulas, **settings | {"features": settings.get("features") or matrix})
    return found._replace(adversarial=matrix(found.adversarial))
