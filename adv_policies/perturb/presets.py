"""The attacks on classifiers that have familiar names."""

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

EXPLAINED_AT_ONCE, LARGE_INPUT = 16, 4096


def fgsm(model: Any, x: Array, y: Array, eps: float, **options: Unpack[Options]) -> Result:
    """One step of the whole of `eps` (Goodfellow et al., 2015)."""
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
    """Steps of one size from a random start."""
    problem = Problem(model, x, y, eps, options)
    return problem.run(problem.usual_pgd(steps, step_size), restarts=restarts).like(x)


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
    """PGD that sets its own step size."""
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
    """Nearly the smallest change that succeeds, in L2 unless `norm` says otherwise."""
    options.setdefault("norm", "l2")
    problem = Problem(model, x, y, math.inf, options)
    # Over many entries the classes' gradients are of like size, so the nearest class is among the likeliest.
    candidates = candidates or (3 if problem.x[0].numel() > LARGE_INPUT else DeepFool.candidates)
    return problem.run(DeepFool(steps, candidates, overshoot)).like(x)


def square(model: Any, x: Array, y: Array, eps: float, queries: int = 5000, **options: Unpack[Options]) -> Result:
    """Uses the model's outputs alone."""
    problem = Problem(model, x, y, eps, options)
    return problem.run(Square(queries), problem.with_loss("margin")).like(x)


def transfer(
    model: Any, x: Array, y: Array, eps: float, surrogate: Any, steps: int = 20, **options: Unpack[Options]
) -> Result:
    """PGD on `surrogate`. The model only judges."""
    problem = Problem(model, x, y, eps, options)
    return problem.transferred(problem.stand_in(surrogate), steps).like(x)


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
    cam = GradCam.of(problem.model, problem.x[:EXPLAINED_AT_ONCE], layer, problem.objective.outputs)
    problem.batch_size = problem.batch_size or EXPLAINED_AT_ONCE
    objective = Explanation.of(cam, problem.x, problem.batch_size)
    return problem.run(APGD(steps), objective, objective.has_map).like(x)


def adversarial_batch(model: Any, x: Array, y: Array, eps: float, steps: int = 7, **options: Unpack[Options]) -> Any:
    """What to train on in place of `x`: PGD's worst for every row. With no `seed`, torch's generator gives one."""
    options["seed"] = options["seed"] if "seed" in options else int(torch.randint(2**31, ()))
    options.setdefault("random", False)  # Nothing is judged here, and one query a step is enough to train on.
    problem = Problem(model, x, y, eps, options)
    problem.require_gradient()
    objective, every = replace(problem.objective, finishes=False), torch.ones_like(problem.objective.correct)
    search = problem.usual_pgd(steps)
    with problem.fresh_noise():
        worst = explore(problem.x, objective, problem.space, search, every, problem.seed, problem.batch_size)
    return same_kind(worst, x)
