"""The attacks on classifiers that have familiar names."""

import math
from dataclasses import replace
from typing import Any, TypedDict, Unpack

import torch
from torch import Tensor

from adv_policies.perturb.boundary import DeepFool
from adv_policies.perturb.classifiers import Classification, Loss, Model, Outputs
from adv_policies.perturb.driver import Objective, Result, Search, attack, explore, verify
from adv_policies.perturb.explanations import Explanation
from adv_policies.perturb.grad_cam import GradCam
from adv_policies.perturb.gradient import APGD, PGD
from adv_policies.perturb.queries import Square
from adv_policies.perturb.spaces import Ball, Norm
from adv_policies.runs.errors import UserError, unknown

EXPLAINED_AT_ONCE, LARGE_INPUT = 16, 4096
REACH = 2.5
"""PGD's steps add up to this many times `eps`, unless they are given: enough to cross the ball."""


class Options(TypedDict, total=False):
    norm: Norm
    box: tuple[float, float] | None
    levels: int | None
    target: Tensor | int | None
    outputs: Outputs | None
    seed: int
    batch_size: int | None


class Problem:
    """A classifier, its inputs and a ball around each: what the attacks on them have in common."""

    def __init__(self, model: Model, x: Tensor, y: Tensor, eps: float, options: Options) -> None:
        given: dict[str, Any] = dict(options)
        for key in given.keys() - Options.__annotations__:
            raise unknown("option", key, Options.__annotations__)
        self.x, self.seed, self.batch_size = x.detach(), given.pop("seed", 0), given.pop("batch_size", None)
        self._reading = given.pop("target", None), given.pop("outputs", None), self.batch_size
        self.space = Ball(eps, **given)
        self.space.check(x)
        self.objective = Classification.of(model, self.x, y, *self._reading)

    def run(
        self,
        search: Search[Ball],
        objective: Objective | None = None,
        among: Tensor | None = None,
        restarts: int = 1,
    ) -> Result:
        self.check(min(search.steps, restarts), is_bounded=not isinstance(search, DeepFool))
        among = self.objective.worth_attacking if among is None else among
        how = {"among": among, "restarts": restarts, "seed": self.seed, "batch_size": self.batch_size}
        return attack(self.x, objective or self.objective, self.space, search, **how)

    def check(self, steps: int, is_bounded: bool = True) -> None:
        if steps < 1:
            raise UserError("An attack needs at least one step, and one start.")
        if is_bounded and math.isinf(self.space.eps):
            raise UserError("eps must be finite.")

    def usual_pgd(self, steps: int, step_size: float | None = None) -> PGD:
        self.check(steps)
        return PGD(steps, step_size or REACH * self.space.eps / steps)

    def with_loss(self, loss: Loss) -> Classification:
        return replace(self.objective, loss=loss)

    def transferred(self, surrogate: Model, steps: int, among: Tensor | None = None) -> Result:
        among = self.objective.worth_attacking if among is None else among
        stand_in = Classification.of(surrogate, self.x, self.objective.labels, *self._reading)
        # A success that only just fools the surrogate would seldom carry over.
        search, objective = self.usual_pgd(steps), replace(stand_in, finishes=False)
        tried = explore(self.x, objective, self.space, search, among, self.seed, self.batch_size)
        return verify(self.x, tried, self.objective, self.space, among, self.batch_size)


def fgsm(model: Model, x: Tensor, y: Tensor, eps: float, **options: Unpack[Options]) -> Result:
    """One step of the whole of `eps` (Goodfellow et al., 2015)."""
    return Problem(model, x, y, eps, options).run(PGD(1, eps, random_start=False))


def pgd(
    model: Model,
    x: Tensor,
    y: Tensor,
    eps: float,
    steps: int = 20,
    step_size: float | None = None,
    restarts: int = 1,
    **options: Unpack[Options],
) -> Result:
    """Steps of one size from a random start."""
    problem = Problem(model, x, y, eps, options)
    return problem.run(problem.usual_pgd(steps, step_size), restarts=restarts)


def apgd(
    model: Model,
    x: Tensor,
    y: Tensor,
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
    return problem.run(APGD(steps), problem.with_loss(loss), restarts=restarts)


def deepfool(
    model: Model,
    x: Tensor,
    y: Tensor,
    steps: int = 50,
    overshoot: float = 0.02,
    candidates: int | None = None,
    **options: Unpack[Options],
) -> Result:
    """Nearly the smallest change that succeeds, in L2 unless `norm` says otherwise."""
    options.setdefault("norm", "l2")
    problem = Problem(model, x, y, math.inf, options)
    # Over many entries the classes' gradients are of like size, so the nearest class is among the likeliest.
    candidates = candidates or (3 if x[0].numel() > LARGE_INPUT else DeepFool.candidates)
    return problem.run(DeepFool(steps, candidates, overshoot))


def square(model: Model, x: Tensor, y: Tensor, eps: float, queries: int = 5000, **options: Unpack[Options]) -> Result:
    """Uses the model's outputs alone."""
    problem = Problem(model, x, y, eps, options)
    return problem.run(Square(queries), problem.with_loss("margin"))


def transfer(
    model: Model, x: Tensor, y: Tensor, eps: float, surrogate: Model, steps: int = 20, **options: Unpack[Options]
) -> Result:
    """PGD on `surrogate`. The model only judges."""
    return Problem(model, x, y, eps, options).transferred(surrogate, steps)


def move_explanation(
    model: Model, x: Tensor, eps: float, layer: str | None = None, steps: int = 100, **options: Unpack[Options]
) -> Result:
    """Moves each row's Grad-CAM map and keeps its prediction. A row whose map is empty is not attacked."""
    if "target" in options:
        raise UserError("move_explanation keeps each prediction, so it takes no target.")
    problem = Problem(model, x, torch.zeros(len(x)), eps, options)
    cam = GradCam.of(model, problem.x[:EXPLAINED_AT_ONCE], layer, problem.objective.outputs)
    problem.batch_size = problem.batch_size or EXPLAINED_AT_ONCE
    objective = Explanation.of(cam, problem.x, problem.batch_size)
    return problem.run(APGD(steps), objective, objective.has_map)


def adversarial_batch(
    model: Model, x: Tensor, y: Tensor, eps: float, steps: int = 7, **options: Unpack[Options]
) -> Tensor:
    """What to train on in place of `x`: PGD's worst for every row. With no `seed`, torch's generator gives one."""
    options["seed"] = options["seed"] if "seed" in options else int(torch.randint(2**31, ()))
    problem = Problem(model, x, y, eps, options)
    objective, every = replace(problem.objective, finishes=False), torch.ones_like(problem.objective.correct)
    search = problem.usual_pgd(steps)
    return explore(problem.x, objective, problem.space, search, every, problem.seed, problem.batch_size)
