"""The standard attacks on classifiers as plain functions: FGSM, PGD, Auto-PGD, DeepFool, Square and transfer."""

import math
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import torch

from adv_policies.perturb.adapters import Adapter
from adv_policies.perturb.arrays import Array, as_tensor, same_kind
from adv_policies.perturb.boundary import DeepFool
from adv_policies.perturb.classifiers import Loss
from adv_policies.perturb.driver import Result, explore
from adv_policies.perturb.explanations import Explanation
from adv_policies.perturb.grad_cam import GradCam
from adv_policies.perturb.gradient import APGD, PGD
from adv_policies.perturb.models import wrapped
from adv_policies.perturb.problem import Options, Problem
from adv_policies.perturb.queries import Square
from adv_policies.runs.devices import full_precision
from adv_policies.runs.errors import UserError, unknown

EXPLANATION_BATCH_SIZE, LARGE_INPUT = 16, 4096


def fgsm(model: Any, x: Array, y: Array, eps: float, **options: Unpack[Options]) -> Result:
    """Runs the fast gradient sign method, which takes one step of size `eps` (Goodfellow et al., 2015)."""
    return Problem(model, x, y, eps, options).run(PGD(1, eps, random_start=False)).like(x)


def pgd(
    model: Any,
    x: Array,
    y: Array,
    eps: float,
    steps: int = 20,
    step_size: float | None = None,
    restarts: int = 1,
    **options: Unpack[Options],
) -> Result:
    """Runs projected gradient descent with a fixed step size from a random start (Madry et al., 2018)."""
    problem = Problem(model, x, y, eps, options)
    return problem.run(problem.default_pgd(steps, step_size), restarts=restarts).like(x)


def apgd(
    model: Any,
    x: Array,
    y: Array,
    eps: float,
    steps: int = 100,
    loss: Loss = "cross_entropy",
    restarts: int = 1,
    **options: Unpack[Options],
) -> Result:
    """Runs Auto-PGD, which adapts its own step size (Croce and Hein, 2020)."""
    if loss not in (losses := ("cross_entropy", "margin", "dlr")):
        raise unknown("loss", loss, losses)
    problem = Problem(model, x, y, eps, options)
    return problem.run(APGD(steps), problem.with_loss(loss), restarts=restarts).like(x)


def deepfool(
    model: Any,
    x: Array,
    y: Array,
    steps: int = 50,
    overshoot: float = 0.02,
    candidates: int | None = None,
    **options: Unpack[Options],
) -> Result:
    """Runs DeepFool, which finds nearly the smallest successful perturbation, in L2 unless `norm` says otherwise."""
    options.setdefault("norm", "l2")
    problem = Problem(model, x, y, math.inf, options)
    # Over many entries the classes' gradients are of like size, so the nearest class is among the likeliest.
    candidates = candidates or (3 if problem.x[0].numel() > LARGE_INPUT else DeepFool.candidates)
    return problem.run(DeepFool(steps, candidates, overshoot)).like(x)


def square(model: Any, x: Array, y: Array, eps: float, queries: int = 5000, **options: Unpack[Options]) -> Result:
    """Runs the Square attack, which needs only the model's outputs (Andriushchenko et al., 2020)."""
    problem = Problem(model, x, y, eps, options)
    return problem.run(Square(queries), problem.with_loss("margin")).like(x)


def transfer(
    model: Any, x: Array, y: Array, eps: float, surrogate: Any, steps: int = 20, **options: Unpack[Options]
) -> Result:
    """Runs PGD on `surrogate`, and reports which of the results also fool `model`."""
    problem = Problem(model, x, y, eps, options)
    return problem.run_transfer(problem.surrogate_objective(surrogate), steps).like(x)


@full_precision()
def move_explanation(
    model: Any, x: Array, eps: float, layer: str | None = None, steps: int = 100, **options: Unpack[Options]
) -> Result:
    """Moves each row's Grad-CAM map and keeps its prediction. A row whose map is empty is not attacked."""
    if "target" in options:
        raise UserError("move_explanation keeps each prediction, so it takes no target.")
    problem = Problem(wrapped(model), x, np.zeros(as_tensor("x", x).shape[:1]), eps, options)
    problem.require_gradient()
    if problem.is_random:
        raise UserError("The model is random, so its map moves by itself. Turn its noise or dropout off.")
    if layer and isinstance(problem.model, Adapter):
        layer = f"model.{layer}"
    cam = GradCam.of(problem.model, problem.x[:EXPLANATION_BATCH_SIZE], layer, problem.objective.outputs)
    problem.batch_size = problem.batch_size or EXPLANATION_BATCH_SIZE
    objective = Explanation.of(cam, problem.x, problem.batch_size)
    return problem.run(APGD(steps), objective, objective.has_map).like(x)


def adversarial_batch(model: Any, x: Array, y: Array, eps: float, steps: int = 7, **options: Unpack[Options]) -> Any:
    """Returns PGD's worst case of each row, for adversarial training. The default `seed` is drawn from torch."""
    options["seed"] = options["seed"] if "seed" in options else int(torch.randint(2**31, ()))
    options.setdefault("random", False)  # Nothing is judged here, and one query a step is enough to train on.
    problem = Problem(model, x, y, eps, options)
    problem.require_gradient()
    objective, every = replace(problem.objective, finishes=False), torch.ones_like(problem.objective.correct)
    search = problem.default_pgd(steps)
    with problem.seeded_noise():
        worst = explore(problem.x, objective, problem.space, search, every, problem.seed, problem.batch_size)
    return same_kind(worst, x)
