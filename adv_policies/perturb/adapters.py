"""Gives every kind of classifier one form: a function from a batch of tensors to a tensor of scores."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from adv_policies.perturb.arrays import as_tensor

Model = Callable[[Tensor], Any]

CLEAR_LEAD = 1e-4
"""The smallest logit margin that counts. Rounding in another batch size or device can undo a smaller margin."""


class Adapter(nn.Module):
    """The base class of wrappers for models that do not accept the attacks' tensors as they are."""

    has_gradient = True
    classes: Sequence[Any] | None = None
    """The label of each output, if the model provides labels."""

    def __init__(self) -> None:
        super().__init__()
        self.training = False  # Unlike `eval`, this will not reach the user's model.


def has_gradient(model: Model) -> bool:
    return not isinstance(model, Adapter) or model.has_gradient


def label_names(model: Any) -> list[str] | None:
    """Returns a transformers model's names for its outputs, which may be placeholders such as LABEL_0."""
    names = getattr(getattr(model, "config", None), "id2label", None) or {}
    return [str(names[number]) for number in sorted(names, key=int)] or None


def estimator_of(model: Any) -> Any:
    """Returns the classifier if `model` is its bound `predict` method or similar, and otherwise `model` itself."""
    is_method = getattr(model, "__name__", None) in ("predict", "predict_proba", "decision_function")
    return model.__self__ if is_method and hasattr(getattr(model, "__self__", None), "classes_") else model


def scores_in(output: Any) -> Any:
    """Returns the logits in the output of a transformers model, and any other output as it is."""
    return output.get("logits", output) if isinstance(output, Mapping) else getattr(output, "logits", output)


class Converted(Adapter):
    """Wraps a module or function that needs another type of input, or that returns a numpy array."""

    def __init__(self, model: Any, convert: Callable[[Tensor], Any], has_gradient: bool) -> None:
        super().__init__()
        self.model, self.convert, self.has_gradient = model, convert, has_gradient

    def forward(self, inputs: Tensor) -> Any:
        scores = scores_in(self.model(self.convert(inputs)))
        return as_tensor("The model's output", scores).to(inputs.device) if is_array(scores) else scores


def is_array(scores: object) -> bool:
    return isinstance(scores, np.ndarray | list)


class Estimator(Adapter):
    """Wraps a fitted scikit-learn classifier. Its `predict` decides the class, and its scores guide the search."""

    has_gradient = False

    def __init__(self, estimator: Any) -> None:
        super().__init__()
        self.estimator, self.classes = estimator, np.asarray(estimator.classes_).tolist()

    def forward(self, inputs: Tensor) -> Tensor:
        return self.log_scores(lambda: self._features(inputs)).to(inputs.device)

    def log_scores(self, features: Callable[[], Any]) -> Tensor:
        """Returns log-probabilities that agree with `predict`. Each call of `features` must return a new copy."""
        chosen = np.asarray(self.estimator.predict(features())).reshape(-1, 1) == np.asarray(self.classes)
        scores = self._scores(features(), chosen)
        # `predict` is not always the top score: there are ties, tuned thresholds, and an SVC's separate calibration.
        rival = np.where(chosen, -np.inf, scores).max(axis=1, keepdims=True)
        scores = np.where(chosen, np.maximum(scores, rival + 2 * CLEAR_LEAD), scores)
        return torch.from_numpy(scores).log_softmax(dim=1)

    def _features(self, inputs: Tensor) -> Any:
        features = inputs.numpy(force=True).copy()  # A step of a pipeline may work in place.
        if (names := getattr(self.estimator, "feature_names_in_", None)) is None:
            return features
        import pandas as pd  # It is slow to load, and an estimator that knows its columns' names has loaded it.

        return pd.DataFrame(features, columns=names)

    def _scores(self, features: Any, chosen: Any) -> Any:
        if hasattr(self.estimator, "predict_proba"):
            probabilities = np.asarray(self.estimator.predict_proba(features), dtype=float)
            return np.log(probabilities.clip(min=np.finfo(np.float32).tiny))
        if hasattr(self.estimator, "decision_function"):
            scores = np.asarray(self.estimator.decision_function(features), dtype=float)
            scores = np.stack([np.zeros_like(scores), scores], axis=1) if scores.ndim == 1 else scores
            if scores.shape == chosen.shape:  # An SVC may give a score for each pair of classes instead.
                return scores
        return chosen.astype(float)
