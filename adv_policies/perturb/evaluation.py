"""Measures robust accuracy under an ensemble like AutoAttack (Croce and Hein, 2020), and detects masked gradients."""

import copy
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Unpack

import torch

from adv_policies.perturb.adapters import has_gradient
from adv_policies.perturb.arrays import Array
from adv_policies.perturb.classifiers import total_of
from adv_policies.perturb.driver import Result
from adv_policies.perturb.gradient import APGD, PGD
from adv_policies.perturb.problem import PGD_PATH_LENGTH, Options, Problem
from adv_policies.perturb.queries import Square
from adv_policies.runs.progress import Report, progress

MAX_TARGET_CLASSES = 9
SUSPICIOUS_SHARE = 0.1
"""A sign of masked gradients needs more than this share of the rows, and two or more. Sound gradients miss a few."""
UNBOUNDED_ROWS = 64

ATTACKS = ("apgd", "apgd_dlr", "fgsm", "transfer", "square")
SIGNS = {
    "fgsm": "One step broke {count} rows that many steps did not, of {total} broken.",
    "transfer": "An attack on the surrogate broke {count} rows that the model's gradient did not, of {total} broken.",
    "square": "Queries alone broke {count} rows that the gradient did not, of {total} broken.",
    "left unbounded": "With no limit on the change, the gradient still failed {count} times in {total}.",
}
NO_GRADIENT_SIGN = "The model gives no gradient, so only the attacks that need none were tried."


class Evaluation(NamedTuple):
    result: Result
    """The worst case of each row, over all the attacks."""
    clean_accuracy: float
    accuracy: float
    """The share of rows that were right and that no attack broke.

    For a random model, it is the share of fresh queries of `result.adversarial` that the model gets right.
    """
    broken_by: dict[str, int]
    """How many rows each attack broke, in the order they ran. Each attack gets only the rows that are left."""
    masked_gradients: list[str]
    """Signs that the gradient misleads. If there are any, the true accuracy may be far lower."""
    random: bool = False
    """Whether the model's answers vary, so that it was judged over repeated queries."""


def evaluate(
    model: Any,
    x: Array,
    y: Array,
    eps: float,
    steps: int = 100,
    queries: int = 5000,
    surrogate: Any = None,
    **options: Unpack[Options],
) -> Evaluation:
    """Runs APGD with cross-entropy, APGD aimed at up to nine classes, FGSM, transfer from `surrogate`, and Square."""
    problem = Problem(model, x, y, eps, options)
    with progress("Attacking") as report:
        result, counts = worst_case(problem, steps, queries, surrogate, report)
        counts.update(unbounded(problem, steps))
    objective, rows = problem.objective, torch.arange(len(problem.x), device=problem.x.device)
    right = problem.accuracy(result.adversarial, rows) if problem.is_random else objective.correct & ~result.success
    clean, left = objective.correct_count / len(rows), total_of(right) / len(rows)
    broken_by = {name: count for name, count in counts.items() if name in ATTACKS}
    signs = masked_gradient_signs(counts, has_gradient(problem.model))
    return Evaluation(result.like(x), clean, left, broken_by, signs, problem.is_random)


def worst_case(
    problem: Problem, steps: int, queries: int, surrogate: Any, report: Report
) -> tuple[Result, Counter[str]]:
    """Runs the attacks in turn, and returns each row's worst case and the number of rows that each attack broke."""
    attacked, stages = problem.objective.worth_attacking, list(_stages(problem, steps, queries, surrogate))
    result = Result(problem.x, torch.zeros_like(attacked), attacked, problem.x.new_zeros(len(attacked)))
    counts, left, accuracy = Counter[str](), problem.objective.worth_searching, problem.objective.clean_accuracy
    for number, (name, stage) in enumerate(stages):
        report(number / len(stages), f"{name}, {int(left.sum()):,} rows left")
        found = stage(among=left)
        counts[name] += int((found.success & ~result.success).sum())
        # A random model can be wrong more or less often, so a row is attacked until the model is always wrong.
        if problem.is_random and left.any():
            new = accuracy.masked_scatter(left, problem.accuracy(found.adversarial[left], left.nonzero().ravel()))
            is_worse = left & torch.where(found.success == result.success, new <= accuracy, found.success)
            result = result.then(found._replace(success=is_worse))._replace(success=result.success | found.success)
            accuracy = new.where(is_worse, accuracy)
            left = left & (accuracy > 0)
        else:
            result = result.then(found)
            left = left & ~found.success
    return result, counts


def masked_gradient_signs(counts: Counter[str], has_gradient: bool = True) -> list[str]:
    if not has_gradient:
        return [NO_GRADIENT_SIGN]
    totals = dict.fromkeys(SIGNS, sum(counts[name] for name in ATTACKS)) | {"left unbounded": counts["tried unbounded"]}
    return [
        SIGNS[name].format(count=counts[name], total=total)
        for name, total in totals.items()
        if counts[name] > max(SUSPICIOUS_SHARE * total, 1)
    ]


def _stages(problem: Problem, steps: int, queries: int, surrogate: Any) -> Iterator[tuple[str, Callable[..., Result]]]:
    objective = problem.objective
    if has_gradient(problem.model):
        yield "apgd", partial(problem.run, APGD(steps))
        aims = range(min(MAX_TARGET_CLASSES, objective.clean.shape[1] - 1))
        for aimed in map(objective.aimed, aims) if objective.targets is None else [problem.with_loss("dlr")]:
            yield "apgd_dlr", partial(problem.run, APGD(steps), aimed)
        yield "fgsm", partial(problem.run, PGD(1, problem.space.eps, random_start=False))
    if surrogate is not None:
        yield "transfer", partial(problem.run_transfer, problem.surrogate_objective(surrogate), steps)
    yield "square", partial(problem.run, Square(queries, gives_up=True), problem.with_loss("margin"))


def unbounded(problem: Problem, steps: int) -> dict[str, int]:
    """Counts the rows that survive PGD with no limit on the perturbation, which is a sign of masked gradients."""
    if problem.space.box is None or not has_gradient(problem.model):
        return {}
    width, attacked = problem.space.box[1] - problem.space.box[0], problem.objective.worth_attacking
    free = copy.copy(problem)
    free.space = replace(problem.space, eps=width, norm="linf")
    # A random start across the whole box would fool any model by itself.
    search = PGD(steps, PGD_PATH_LENGTH * width / steps, random_start=False)
    found = free.run(search, among=attacked & (attacked.cumsum(0) <= UNBOUNDED_ROWS))
    return {"tried unbounded": int(found.attacked.sum()), "left unbounded": int(found.survivors.sum())}
