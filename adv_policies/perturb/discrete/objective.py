"""Asks a model about edited inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from adv_policies.perturb.class_order import class_order
from adv_policies.perturb.classifiers import Classification
from adv_policies.perturb.discrete.edits import Edits
from adv_policies.perturb.discrete.labels import class_name, one_spelling_each, respelled
from adv_policies.perturb.discrete.records import Array
from adv_policies.perturb.driver import Objective, Reading
from adv_policies.runs.errors import UserError
from adv_policies.runs.isolation import evaluating

QUERIES_IN_A_CALL = 2**14


@dataclass(frozen=True)
class Classifier:
    """Anything with `predict_proba`, a torch module or a function, after an optional extractor of features."""

    model: Any
    extractor: Callable[[Any], Any] | None
    classes: Sequence[str]

    @classmethod
    def of(cls, model: Any, extractor: Any, classes: Sequence[Any] | None, labels: Any, example: Any) -> Classifier:
        """`labels` are those of all the data, and `example` is a few inputs."""
        if isinstance(model, type) or not (hasattr(model, "predict_proba") or callable(model)):
            raise UserError(f"The model must have predict_proba or be a function, and it is a {type(model).__name__}.")
        names = list(map(class_name, pd.Series(np.asarray(labels, dtype=object)).value_counts().index))
        answers = (unnamed := cls(model, extractor, ()))._answers(unnamed.features(example))
        known = getattr(model, "classes_", None) if classes is None else classes
        if known is None and _are_verdicts(answers):
            known = sorted(
                one_spelling_each([*map(class_name, answers), *names, *(["0", "1"] * (set(names) <= {"0", "1"}))])
            )
        given = None if known is None else list(map(class_name, known))
        names = [respelled(name, given or one_spelling_each(names)) for name in names]
        count = len(given or ()) if _are_verdicts(answers) else max(answers[0].size, 2)
        return cls(model, extractor, class_order(names, given, count, are_folders=False))

    def numbers(self, labels: Any) -> Tensor:
        codes, distinct = pd.factorize(np.asarray(labels, dtype=object), use_na_sentinel=False)
        names = [respelled(class_name(label), self.classes) for label in distinct]
        for name in (name for name in names if name not in self.classes):
            raise UserError(f"Unknown class {name!r}. It is not among {', '.join(self.classes[:20])}: give classes.")
        return torch.tensor(list(map(self.classes.index, names)))[codes]

    def features(self, inputs: Any) -> Any:
        return self.extractor(inputs) if self.extractor else inputs

    def outputs(self, features: Any) -> Tensor:
        if _are_verdicts(answers := self._answers(features)):
            return nn.functional.one_hot(self.numbers(answers), len(self.classes)).double()
        if answers.dtype.kind not in "biuf":
            raise UserError(f"The model must return probabilities, scores or classes, not {answers.dtype} values.")
        return torch.tensor(answers, dtype=torch.float64)

    @torch.no_grad()
    def _answers(self, features: Any) -> Array:
        if not isinstance(self.model, nn.Module):
            return np.asarray(np.atleast_1d(getattr(self.model, "predict_proba", self.model)(features)))
        with evaluating(self.model):
            return np.asarray(self.model(as_tensor(features).to(next(self.model.parameters(), torch.empty(0)))).cpu())


def _are_verdicts(answers: Array) -> bool:
    return answers.ndim == 1 and answers.dtype.kind != "f"


def as_tensor(features: Any) -> Tensor:
    dense = features.toarray() if hasattr(features, "toarray") else features
    return torch.tensor(np.asarray(dense, dtype=float))


class Queried(Objective):
    """Succeeds where `goal` does. With `wanted` features, it is nearness to those that the search raises."""

    def __init__(self, space: Edits, classifier: Classifier, goal: Classification, wanted: Tensor | None) -> None:
        self._space, self._classifier, self._goal, self._wanted = space, classifier, goal, wanted
        self.queries: Array = np.zeros(len(space.records), dtype=int)

    def read(self, inputs: Tensor, rows: Tensor) -> Reading:
        gains, successes = torch.full((len(inputs),), -torch.inf).double(), torch.zeros(len(inputs), dtype=torch.bool)
        for first in range(0, len(inputs), QUERIES_IN_A_CALL):
            points = inputs[first : first + QUERIES_IN_A_CALL].numpy()
            # The model is not asked about what is not allowed: it may not be able to take it.
            if not (allowed := self._space.permits(edited := self._space.inputs(points), points)).any():
                continue
            points, where = points[allowed], first + np.flatnonzero(allowed)
            features = self._classifier.features(edited if allowed.all() else self._space.inputs(points))
            reading = self._goal.read(self._classifier.outputs(features), records := torch.from_numpy(points[:, 0]))
            gains[where], successes[where] = reading.gain.double(), reading.success
            if self._wanted is not None:
                gains[where] = -(as_tensor(features) - self._wanted[records]).flatten(1).norm(dim=1)
            self.queries += np.bincount(points[:, 0], minlength=len(self.queries))
        return Reading(inputs, gains.nan_to_num(-torch.inf, neginf=-torch.inf), successes)
