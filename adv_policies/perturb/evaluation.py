"""A classifier's accuracy under the attacks that the field trusts, with checks that they were not deceived."""

import copy
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Unpack

import torch
from torch import Tensor

from adv_policies.perturb.classifiers import Model
from adv_policies.perturb.driver import Result
from adv_policies.perturb.gradient import APGD, PGD
from adv_policies.perturb.presets import REACH, Options, Problem
from adv_policies.perturb.queries import Square
from adv_policies.runs.progress import Report, progress

MOST_AIMS = 9
SUSPICIOUS = 0.1
"""Of the rows broken, and at least two. Honest gradients miss a few too."""
UNBOUNDED_ROWS = 64

ATTACKS = ("apgd", "apgd_dlr", "fgsm", "transfer", "square")
SIGNS = {
    "fgsm": "One step broke {count} rows that many steps did not, of {total} broken.",
    "transfer": "An attack on the surrogate broke {count} rows that the model's gradient did not, of {total} broken.",
    "square": "Queries alone broke {count} rows that the gradient did not, of {total} broken.",
    "left unbounded": "With no limit on the change, the gradient still failed {count} times in {total}.",
}


class Evaluation(NamedTuple):
    result: Result
    """The worst case of each row, over all the attacks."""
    clean_accuracy: float
    accuracy: float
    """The share of rows that were right and that no attack broke."""
    broken_by: dict[str, int]
    """In order. Each attack is given only what the earlier ones left."""
    masked_gradients: list[str]
    """Signs that the gradient misleads. If there are any, the true accuracy may be far lower."""


def evaluate(
    model: Model,
    x: Tensor,
    y: Tensor,
    eps: float,
    steps: int = 100,
    queries: int = 5000,
    surrogate: Model | None = None,
    **options: Unpack[Options],
) -> Evaluation:
    """APGD on cross-entropy, APGD aimed at each of up to nine classes, FGSM, transfer if it can, and Square."""
    problem = Problem(model, x, y, eps, options)
    with progress("Attacking") as report:
        result, counts = worst_case(problem, steps, queries, surrogate, report)
        counts.update(unbounded(problem, steps))
    correct = problem.objective.correct
    clean, left = int(correct.sum()) / len(x), int((correct & ~result.success).sum()) / len(x)
    broken_by = {name: count for name, count in counts.items() if name in ATTACKS}
    return Evaluation(result, clean, left, broken_by, masked_gradient_signs(counts))


def worst_case(
    problem: Problem,
    steps: int,
    queries: int,
    surrogate: Model | None,
    report: Report,
) -> tuple[Result, Counter[str]]:
    """The counts are of what each attack broke and of what the checks found. Those of several calls can be added."""
    attacked, stages = problem.objective.worth_attacking, list(_stages(problem, steps, queries, surrogate))
    result = Result(problem.x, torch.zeros_like(attacked), attacked, problem.x.new_zeros(len(attacked)))
    counts = Counter[str]()
    for number, (name, stage) in enumerate(stages):
        report(number / len(stages), f"{name}, {int(result.survivors.sum()):,} rows left")
        result = result.then(found := stage(among=result.survivors))
        counts[name] += int(found.success.sum())
    return result, counts


def masked_gradient_signs(counts: Counter[str]) -> list[str]:
    totals = dict.fromkeys(SIGNS, sum(counts[name] for name in ATTACKS)) | {"left unbounded": counts["tried unbounded"]}
    return [
        SIGNS[name].format(count=counts[name], total=total)
        for name, total in totals.items()
        if counts[name] > max(SUSPICIOUS * total, 1)
    ]


def _stages(
    problem: Problem, steps: int, queries: int, surrogate: Model | None
) -> Iterator[tuple[str, Callable[..., Result]]]:
    objective = problem.objective
    yield "apgd", partial(problem.run, APGD(steps))
    aims = range(min(MOST_AIMS, objective.clean.shape[1] - 1))
    for aimed in map(objective.aimed, aims) if objective.targets is None else [problem.with_loss("dlr")]:
        yield "apgd_dlr", partial(problem.run, APGD(steps), aimed)
    yield "fgsm", partial(problem.run, PGD(1, problem.space.eps, random_start=False))
    if surrogate is not None:
        yield "transfer", partial(problem.transferred, surrogate, steps)
    yield "square", partial(problem.run, Square(queries, gives_up=True), problem.with_loss("margin"))


def unbounded(problem: Problem, steps: int) -> dict[str, int]:
    """From the original and in small steps: a random start across the whole box would fool any model by itself."""
    if problem.space.box is None:
        return {}
    width, attacked = problem.space.box[1] - problem.space.box[0], problem.objective.worth_attacking
    free = copy.copy(problem)
    free.space = replace(problem.space, eps=width, norm="linf")
    search = PGD(steps, REACH * width / steps, random_start=False)
    found = free.run(search, among=attacked & (attacked.cumsum(0) <= UNBOUNDED_ROWS))
    return {"tried unbounded": int(found.attacked.sum()), "left unbounded": int(found.survivors.sum())}
