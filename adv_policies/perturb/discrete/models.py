"""Calls a scikit-learn, LightGBM, XGBoost, torch or transformers model, or a function, through one interface."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from adv_policies.perturb.adapters import Estimator, estimator_of, label_names, scores_in
from adv_policies.perturb.discrete import categoricals, text_pipelines
from adv_policies.perturb.discrete.records import Array, objects
from adv_policies.runs.devices import on_device
from adv_policies.runs.errors import UserError
from adv_policies.runs.isolation import evaluating

Call = Callable[[Any], Any]

PREDICT_THE_LIKELIEST = (
    *(f"sklearn.{part}" for part in ("ensemble", "tree", "neural_network", "naive_bayes", "linear_model._logistic")),
    "lightgbm.",
    "xgboost.",
)
"""The estimators in these modules predict the class with the highest probability, so one call gives both."""


@dataclass(frozen=True)
class ModelAdapter:
    call: Call
    classes: Sequence[Any] | None = None
    """The label that each output stands for, if the model says."""
    output_names: Sequence[str] | None = None
    """A transformers model's names for its outputs. Data for such a model often has their numbers instead."""
    is_estimator: bool = False
    uses_torch: bool = False

    @classmethod
    def of(cls, model: Any, device: str, example: Any, table: pd.DataFrame | None) -> ModelAdapter:
        """Wraps a model. `example` is a few inputs' features, and `table` is all the rows if the model takes rows."""
        model = estimator_of(model)
        if text_pipelines.takes_tokens(model) and not isinstance(example, Mapping | Tensor):
            model = text_pipelines.pipeline_of(model)
        if text_pipelines.is_pipeline(model):
            pipeline = text_pipelines.TextPipeline(model, device)
            return cls(pipeline, output_names=pipeline.labels, uses_torch=True)
        classes = getattr(model, "classes_", None)
        if isinstance(model, nn.Module):
            call: Call = partial(_call_module, on_device(model, device))
            return cls(call, classes, label_names(model), uses_torch=True)
        call = _first_that_works(_scorer(model), _conversions(model, example, table), example)
        # An ONNX model learns its classes from its first answer.
        return cls(call, getattr(model, "classes_", None), is_estimator=hasattr(model, "get_params"))

    @torch.no_grad()
    def answers(self, features: Any) -> Array:
        """Returns a row of scores, one score or a class for each input."""
        found = scores_in(self.call(features))
        if isinstance(found, Tensor):
            found = (found.double() if found.is_floating_point() else found).numpy(force=True)
        elif isinstance(found, list) and found and isinstance(found[0], Mapping) and "label" in found[0]:
            found = [answer["label"] for answer in found]  # A function that calls a transformers pipeline.
        return np.asarray(np.atleast_1d(found))


def dense_tensor(features: Any) -> Tensor:
    if isinstance(features, Tensor):
        return features.detach().cpu().double()
    return torch.tensor(np.asarray(features.toarray() if hasattr(features, "toarray") else features, dtype=float))


def _call_module(module: nn.Module, features: Any) -> Any:
    weights = next((tensor for tensor in module.parameters() if tensor.is_floating_point()), torch.empty(0))

    def placed(x: Any) -> Any:
        return x.to(weights.device, weights.dtype if x.is_floating_point() else x.dtype) if torch.is_tensor(x) else x

    with evaluating(module):
        if isinstance(features, Mapping):  # What a tokenizer returns.
            return module(**{name: placed(values) for name, values in features.items()})
        is_text = isinstance(features, list) and isinstance(features[0], str | bytes)
        return module(placed(features if is_text or isinstance(features, Tensor) else dense_tensor(features)))


def _scorer(model: Any) -> Call:
    if not isinstance(model, type):
        if hasattr(model, "classes_") and hasattr(model, "predict"):
            if hasattr(model, "predict_proba") and type(_last_step(model)).__module__.startswith(PREDICT_THE_LIKELIEST):
                return model.predict_proba  # type: ignore[no-any-return]
            estimator = Estimator(model)
            return lambda features: estimator.log_scores(partial(_copied, features))
        # An XGBoost Booster's `predict` takes only its own type of matrix.
        for name in ("predict_proba", "__call__", "inplace_predict", "predict"):
            if hasattr(model, name):
                return getattr(model, name)  # type: ignore[no-any-return]
    raise UserError(
        "The model must be a function, a torch module, a transformers pipeline, or have predict or predict_proba. "
        f"It is {'a class' if isinstance(model, type) else f'a {type(model).__name__}'}."
    )


def _copied(features: Any) -> Any:
    """Returns a copy of the features, because a step of a pipeline may change them in place."""
    return features.copy() if hasattr(features, "copy") else features


def _last_step(model: Any) -> Any:
    """Returns the estimator at the end of a scikit-learn pipeline or a hyperparameter search."""
    if hasattr(model, "best_estimator_"):
        return _last_step(model.best_estimator_)
    return _last_step(model.steps[-1][1]) if isinstance(getattr(model, "steps", None), list) else model


def column_names(model: Any) -> list[str]:
    """Returns the names of the columns that a model was fitted on, if it knows them."""
    if callable(getattr(model, "feature_name", None)):
        return list(model.feature_name())
    names = getattr(model, "feature_names_in_", getattr(model, "feature_names", None))
    return [] if names is None else list(map(str, names))


def _conversions(model: Any, example: Any, table: pd.DataFrame | None) -> Iterator[Call]:
    """Yields conversions of the features that the model may accept, the likeliest first, to be tried in turn."""
    names = column_names(model)
    if isinstance(example, pd.DataFrame):
        if not names and hasattr(model, "n_features_in_"):  # It was fitted on an array, and warns of a frame.
            yield pd.DataFrame.to_numpy
        columns = partial(_own_columns, names)
        has_names = bool(names) and not re.fullmatch(r"(Column_|f|x)0", names[0])  # Such names are defaults.
        if has_names and columns(example) is example and _last_step(model) is model:
            absent = next(name for name in names if name not in map(str, example))
            raise UserError(f"The model was fitted on a column {absent!r}, which the data does not have.")
        whole = columns(example if table is None else table)
        known = next(filter(None, (_categorical(part, whole, part is model) for part in _members(model))), [])
        for chosen in (known, categoricals.text_columns(whole)):
            convert = partial(categoricals.with_categories, categoricals.categories_of(whole, chosen))
            yield lambda frame, convert=convert: convert(columns(frame))  # type: ignore[misc]
        if has_names:  # An array would get past the model's own check of its columns.
            return
        yield pd.DataFrame.to_numpy
    else:
        if isinstance(example, list) and len(names) == 1:  # A pipeline that picks its column of texts by name.
            yield lambda texts: pd.DataFrame({names[0]: texts})
        yield _copied
        if isinstance(example, list):
            yield from (objects, pd.Series)
    yield lambda features: dense_tensor(features).float()


def _members(model: Any) -> Iterator[Any]:
    """Yields a model and those that it wraps, such as the steps of a pipeline or the voters of an ensemble."""
    yield model
    for name in ("best_estimator_", "calibrated_classifiers_", "estimators_", "estimator_", "estimator", "steps"):
        if (inner := getattr(model, "__dict__", {}).get(name)) is not None:
            for member in inner if isinstance(inner, list) else [inner]:
                yield from _members(member[-1] if isinstance(member, tuple) else member)
            return


def _categorical(member: Any, frame: pd.DataFrame, is_outermost: bool) -> list[Any]:
    """Returns a member's categorical columns, unless an earlier step of the pipeline made its columns for it."""
    own = _own_columns(column_names(member), frame)
    return categoricals.fitted_as_categories(member, own) if is_outermost or own is not frame else []


def _own_columns(names: Sequence[str], frame: pd.DataFrame) -> pd.DataFrame:
    """Returns the columns that the model names, in its order, if the frame has them all."""
    found = {str(name).replace(" ", "_"): name for name in frame} | {str(name): name for name in frame}  # For LightGBM.
    return frame[[found[name] for name in names]] if names and all(name in found for name in names) else frame


@torch.no_grad()
def _first_that_works(score: Call, forms: Iterator[Call], example: Any) -> Call:
    failures = list[Exception]()
    for form in forms:
        try:
            score(form(example))
        except UserError:
            raise
        except Exception as error:
            failures.append(error)
        else:
            return lambda features: score(form(features))
    raise refusal(failures[0]) from failures[0]


def refusal(error: Exception) -> UserError:
    return UserError(f"The model cannot take the inputs: {' '.join(str(error).split())[:500] or repr(error)}")
