"""Turns the arrays that a user gives into tensors, and results back into the same kind of array."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from adv_policies.runs.errors import UserError

Array = Tensor | ArrayLike


def as_tensor(name: str, given: Array) -> Tensor:
    """Returns a tensor as it is, and a copy of anything that numpy can read as numbers."""
    if isinstance(given, Tensor):
        return given
    try:
        array = np.asarray(given)
        return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
    except (TypeError, ValueError) as error:
        raise UserError(f"{name} must be a tensor or an array of numbers: {error}") from error


def same_kind(values: Tensor, given: Array) -> Any:
    """Returns `values` as a tensor on the device of `given`, as a data frame like it, or else as a numpy array."""
    if isinstance(given, Tensor):
        return values.to(given.device)
    frame: Any = given
    if hasattr(frame, "iloc") and frame.shape == values.shape:
        return type(frame)(values.numpy(force=True), index=frame.index, columns=frame.columns)
    return values.numpy(force=True)
