"""The objective of a discrete attack, which queries the model on edited inputs and counts the queries."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from adv_policies.perturb.classifiers import Classification
from adv_policies.perturb.discrete.classifier import LARGEST_BATCH, Classifier
from adv_policies.perturb.discrete.edits import EditSpace
from adv_policies.perturb.discrete.records import Array
from adv_policies.perturb.driver import Objective, Reading


class QueryObjective(Objective):
    """Succeeds where `goal` does. If there are `wanted` features, the gain is the negative distance to them."""

    def __init__(self, space: EditSpace, classifier: Classifier, goal: Classification, wanted: Tensor | None) -> None:
        self._space, self._classifier, self._goal, self._target_features = space, classifier, goal, wanted
        self.queries: Array = np.zeros(len(space.records), dtype=int)

    def read(self, inputs: Tensor, rows: Tensor) -> Reading:
        gains, successes = torch.full((len(inputs),), -torch.inf).double(), torch.zeros(len(inputs), dtype=torch.bool)
        for first in range(0, len(inputs), LARGEST_BATCH):
            points = inputs[first : first + LARGEST_BATCH].numpy()
            # The model is not queried on an input that is not allowed, because it might fail on it.
            if not (allowed := self._space.permits(edited := self._space.inputs(points), points)).any():
                continue
            points, where = points[allowed], first + np.flatnonzero(allowed)
            edited, records = edited if allowed.all() else self._space.inputs(points), torch.from_numpy(points[:, 0])
            reading = self._goal_for(edited, records).read(records, records)
            gains[where], successes[where] = reading.gain.double(), reading.success
            if self._target_features is not None:
                gains[where] = (
                    -(self._classifier.features(edited) - self._target_features[records]).flatten(1).norm(dim=1)
                )
        return Reading(inputs, gains.nan_to_num(-torch.inf, neginf=-torch.inf), successes)

    def succeeds(self, inputs: Tensor, rows: Tensor) -> Tensor:
        points = inputs.numpy()
        successes = torch.from_numpy(self._space.permits(self._space.inputs(points), points))
        if len(allowed := inputs[successes]):
            goal = self._goal_for(self._space.inputs(allowed.numpy()), records := allowed[:, 0])
            successes[successes.clone()] = goal.succeeds(records, records)
        return successes

    def predictions(self, points: Tensor, success: Tensor) -> Tensor:
        """Returns the model's class for each record: after a success the wrong class, and otherwise the original."""
        classes = self._goal.predictions
        if len(won := points[success]):
            goal = self._goal_for(self._space.inputs(won.numpy()), None)
            classes[success] = goal.wrong_classes(won[:, 0], won[:, 0])
        return classes

    def _goal_for(self, edited: Any, counted: Tensor | None) -> Classification:
        """Returns the goal with a model that scores `edited`, and adds each call to the `counted` records' queries."""

        def outputs(_: Tensor) -> Tensor:
            if counted is not None:
                self.queries += np.bincount(counted, minlength=len(self.queries))
            return self._classifier.outputs(edited)

        return replace(self._goal, model=outputs)
