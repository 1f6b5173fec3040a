"""The setup that all attacks on a classifier share: checking the options, preparing the model and running a search."""

import itertools
import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, TypedDict

import numpy as np
import torch
from torch import Tensor

from adv_policies.perturb.adapters import Estimator, Model, has_gradient
from adv_policies.perturb.arrays import Array, as_tensor
from adv_policies.perturb.boundary import DeepFool
from adv_policies.perturb.classifiers import Classification, Loss, Outputs, output_count
from adv_policies.perturb.driver import Objective, Result, Search, attack, batch_size_for, explore, mixed_seed, verify
from adv_policies.perturb.gradient import PGD
from adv_policies.perturb.models import prepared, wrapped
from adv_policies.perturb.random_models import NOTICE, SEARCH_QUERIES, RandomClassification, is_random
from adv_policies.perturb.spaces import Ball, Norm
from adv_policies.runs.devices import AUTO, checked_device, full_precision, seeded
from adv_policies.runs.errors import UserError, unknown
from adv_policies.runs.progress import say

PGD_PATH_LENGTH = 2.5
"""By default PGD's steps add up to this multiple of `eps`, which is enough to cross the ball."""
NO_GRADIENT = "The {kind} gives no gradient, and this attack needs one."
NEED_NO_GRADIENT = "Use square, transfer with a surrogate, or the ensemble (evaluate in Python)."


class Options(TypedDict, total=False):
    norm: Norm
    box: tuple[float, float] | None
    levels: int | None
    target: Array | None
    outputs: Outputs | None
    random: bool | None
    seed: int
    batch_size: int | None
    device: str


class Problem:
    """A classifier, its inputs and a ball around each. Its tensors are on the device where the model runs."""

    def __init__(self, model: Any, x: Array, y: Array, eps: float, options: Options) -> None:
        given: dict[str, Any] = dict(options)
        for key in given.keys() - Options.__annotations__:
            raise unknown("option", key, Options.__annotations__)
        self.seed, self.batch_size = given.pop("seed", 0), given.pop("batch_size", None)
        target, self._outputs, random = (given.pop(key, None) for key in ("target", "outputs", "random"))
        device, self._noise_counter = checked_device(given.pop("device", AUTO)), itertools.count()
        self.space, inputs = Ball(eps, **given), as_tensor("x", x).detach()
        self.space.check(inputs)
        if not len(inputs):
            raise UserError("x has no rows.")
        with self.seeded_noise():
            if isinstance(adapted := wrapped(model), Estimator):
                y, target = _class_indices("y", y, adapted), _class_indices("target", target, adapted)
            self.model, self.x = prepared(adapted, inputs, device)
            self.objective = self._classification(self.model, y, target, random)
        if self.is_random and random is None:
            say(NOTICE)

    @property
    def is_random(self) -> bool:
        return isinstance(self.objective, RandomClassification)

    def seeded_noise(self) -> AbstractContextManager[None]:
        """Seeds what a random model draws, differently each time, and leaves the user's generators as they were."""
        return seeded(mixed_seed(self.seed, next(self._noise_counter)))

    def accuracy(self, inputs: Tensor, rows: Tensor) -> Tensor:
        """Returns how often a random model is right about `inputs`, which stand for these rows, in fresh queries."""
        assert isinstance(self.objective, RandomClassification)
        return self._in_batches(self.objective.accuracy, inputs, rows)

    def wrong_classes(self, inputs: Tensor, rows: Tensor) -> list[int]:
        """Returns the wrong class that the model predicts for each of `inputs`, which are perturbations of `rows`."""
        return self._in_batches(self.objective.wrong_classes, inputs, rows).tolist()

    @torch.no_grad()
    @full_precision()
    def _in_batches(self, ask: Callable[[Tensor, Tensor], Tensor], inputs: Tensor, rows: Tensor) -> Tensor:
        size = self.batch_size or batch_size_for(inputs)
        with self.seeded_noise():
            return torch.cat(list(map(ask, torch.split(inputs, size), torch.split(rows, size), strict=True)))

    def run(
        self, search: Search[Ball], objective: Objective | None = None, among: Tensor | None = None, restarts: int = 1
    ) -> Result:
        seeks_nearest, objective = isinstance(search, DeepFool), objective or self.objective
        self.check(min(search.steps, restarts), is_bounded=not seeks_nearest)
        if search.needs_gradient:
            self.require_gradient()
        among = self.objective.worth_searching if among is None else among
        size = self._search_batch_size(objective) if search.needs_gradient else self.batch_size
        if isinstance(objective, RandomClassification):
            objective = objective.for_search(search.needs_gradient, seeks_nearest, mixed_seed(self.seed, 0, 1))
        how = {"among": among, "restarts": restarts, "seed": self.seed, "batch_size": size}
        with self.seeded_noise():
            return self._of_correct_rows(attack(self.x, objective, self.space, search, **how))

    def check(self, steps: int, is_bounded: bool = True) -> None:
        if steps < 1:
            raise UserError("An attack needs at least one step, and one start.")
        if is_bounded and math.isinf(self.space.eps):
            raise UserError("eps must be finite.")

    def require_gradient(self) -> None:
        if not has_gradient(self.model):
            raise UserError(f"{NO_GRADIENT.format(kind='model')} {NEED_NO_GRADIENT}")

    def default_pgd(self, steps: int, step_size: float | None = None) -> PGD:
        self.check(steps)
        return PGD(steps, step_size or PGD_PATH_LENGTH * self.space.eps / steps)

    def with_loss(self, loss: Loss) -> Classification:
        return replace(self.objective, loss=loss)

    def surrogate_objective(self, surrogate: Any) -> Classification:
        """Returns the objective of fooling `surrogate`, which runs on the model's device."""
        with self.seeded_noise():
            model, _ = prepared(surrogate, self.x, str(self.x.device), "surrogate")
            if not has_gradient(model):
                raise UserError(NO_GRADIENT.format(kind="surrogate"))
            if (surrogate_count := max(output_count(model, self.x[:2]), 2)) != (count := self.objective.clean.shape[1]):
                raise UserError(f"The surrogate has {surrogate_count} classes, and the model {count}.")
            found = self._classification(model, self.objective.labels, self.objective.targets, None)
        # A success that only just fools the surrogate would seldom carry over.
        return replace(found, finishes=False)

    @full_precision()
    def run_transfer(self, surrogate: Classification, steps: int, among: Tensor | None = None) -> Result:
        among, search = self.objective.worth_searching if among is None else among, self.default_pgd(steps)
        with self.seeded_noise():
            tried = explore(self.x, surrogate, self.space, search, among, self.seed, self._search_batch_size(surrogate))
            return self._of_correct_rows(verify(self.x, tried, self.objective, self.space, among, self.batch_size))

    def _classification(self, model: Model, y: Array, target: Array | None, random: bool | None) -> Classification:
        single = Classification.of(model, self.x, y, target, self._outputs, self.batch_size)
        random = is_random(single, self.x, self.batch_size) if random is None else random
        return RandomClassification.around(single, self.x, self.batch_size) if random else single

    def _search_batch_size(self, objective: Objective) -> int | None:
        """Returns the batch size for a gradient search, which holds all of a random model's queries in memory."""
        copies = SEARCH_QUERIES if isinstance(objective, RandomClassification) else 1
        return self.batch_size or batch_size_for(self.x, copies)

    def _of_correct_rows(self, result: Result) -> Result:
        return result._replace(attacked=result.attacked & self.objective.worth_attacking) if self.is_random else result


def _class_indices(name: str, labels: Any, estimator: Estimator) -> Any:
    """Converts the labels that an estimator was fitted on, which can be any values, to indices of its outputs."""
    if labels is None:
        return None
    given = labels.numpy(force=True) if isinstance(labels, Tensor) else np.asarray(labels)
    positions = {label: number for number, label in enumerate(estimator.classes or ())}
    try:
        return np.reshape([positions[label] for label in given.ravel().tolist()], given.shape)
    except KeyError as error:
        raise UserError(f"{name} has the label {error}, and the model's classes are {list(positions)[:20]}.") from None
