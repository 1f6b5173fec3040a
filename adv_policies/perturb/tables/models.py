"""Loads a model of tables or texts from `module:attribute`, or from a skops or ONNX file, which cannot run code."""

import inspect
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from adv_policies.runs.archive import LARGEST_BYTES
from adv_policies.runs.errors import UserError, needing
from adv_policies.runs.files import file_checksum
from adv_policies.runs.naming import CODE, is_import_name, resolve, weights_checksum
from adv_policies.runs.onnx import external_weights, numpy_type, open_onnx

TREES = "sklearn.tree._tree.Tree", "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor"
"""skops distrusts these types because their node indices are followed unchecked, so `_tree_checks` checks them."""
SAFE_TYPES = (
    "numpy.dtype",
    *(f"sklearn.neural_network._stochastic_optimizers.{name}Optimizer" for name in ("Adam", "SGD")),
)


def load_model(kind: str, given: Any) -> tuple[Any, str, str]:
    """Returns the model, its name and its checksum. `kind` is the key that it was given under, for messages."""
    if not isinstance(given, str | Path) or is_import_name(str(given)) or ".py" in Path(given).suffix:
        value, name = resolve(kind, given)
        return value, name, CODE + weights_checksum(value)
    path = Path(given).expanduser()
    if path.suffix.lower() not in (".skops", ".onnx"):
        raise UserError(
            f"The {kind} {given} is neither module:attribute nor a .skops or .onnx file. A pickle could run code when "
            "opened: if you trust it, load it in mine.py and give mine:model."
        )
    if not path.is_file() or path.stat().st_size > LARGEST_BYTES:
        raise UserError(f"There is no {path}, or it is larger than 1 GiB, the limit for a model.")
    model = _Onnx(path) if path.suffix.lower() == ".onnx" else _from_skops(path)
    return model, str(given), file_checksum(path) + external_weights(path).decode()


class _Onnx:
    """An ONNX model, which takes one matrix, one list of texts, or a separate input for each column."""

    def __init__(self, path: Path) -> None:
        self._session = open_onnx(path, "An ONNX model")
        outputs = self._session.get_outputs()
        self._output = next((x for x in outputs if "float" in x.type or "double" in x.type), outputs[0]).name

    def predict_proba(self, inputs: Any) -> Any:
        wanted = self._session.get_inputs()
        parts = [inputs] if len(wanted) == 1 else [inputs[x.name] for x in wanted]
        feed = {}
        for spec, part in zip(wanted, parts, strict=True):
            array = np.asarray(part, dtype=numpy_type(spec.type))
            feed[spec.name] = array.reshape(len(array), *[-1] * (len(spec.shape) > 1))
        try:
            (found,) = self._session.run([self._output], feed)
        except Exception as error:  # ONNX Runtime's errors share no narrower class.
            raise ValueError(error) from error
        if isinstance(found, list):  # scikit-learn's converter gives each row as a dictionary by class.
            self.classes_ = list(found[0])
            return pd.DataFrame(found).to_numpy()
        return found


def _from_skops(path: Path) -> Any:
    with needing("skops", "A .skops model"):
        import skops.io
    try:
        if untrusted := set(skops.io.get_untrusted_types(file=path)) - {*TREES, *SAFE_TYPES}:
            raise UserError(
                f"{path} holds {min(untrusted)}, which could run code. If you trust it, load it in mine.py and give "
                "mine:model."
            )
        model = skops.io.load(path, trusted=[*TREES, *SAFE_TYPES])
        if not all(_tree_checks(model, 0)):
            raise ValueError("a tree points outside itself")
    except UserError:
        raise
    except (zipfile.BadZipFile, ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise UserError(f"{path} is truncated, damaged or not a skops file ({error}).") from error
    return model


def _tree_checks(part: Any, features: int) -> Iterator[bool]:
    """Yields, for each tree in a model, whether all its branches lead to its later nodes and use existing features."""
    if (name := f"{type(part).__module__}.{type(part).__name__}") in TREES:
        if name == TREES[0]:
            is_leaf, split, *children = part.children_left == -1, part.feature, part.children_left, part.children_right
        else:
            is_leaf, split, *children = (part.nodes[key] for key in ("is_leaf", "feature_idx", "left", "right"))
            if (part.nodes["bitset_idx"][part.nodes["is_categorical"] != 0] >= len(part.raw_left_cat_bitsets)).any():
                yield False
        is_inside = np.all([(np.arange(len(split)) < x) & (x < len(split)) for x in children], axis=0)
        yield bool(len(split) and ((is_leaf != 0) | (is_inside & (split >= 0) & (split < features))).all())
    elif isinstance(part, dict | list | tuple) or (isinstance(part, np.ndarray) and part.dtype == object):
        for inner in part.values() if isinstance(part, dict) else part:
            yield from _tree_checks(inner, features)
    elif hasattr(part, "__dict__") and not (inspect.isclass(part) or inspect.isroutine(part)):
        own = vars(part).get("n_features_in_", features)
        yield from _tree_checks(vars(part), own)
        if type(part).__name__.startswith("GradientBoosting"):
            # Gradient boosting passes its own inputs straight to its members' trees.
            yield from _tree_checks([member.tree_ for member in part.estimators_.ravel()], own)
