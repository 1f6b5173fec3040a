"""Classifies the original inputs, and finds out whether the model is random."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from adv_policies.perturb.classifiers import Classification, Outputs
from adv_policies.perturb.discrete.classifier import Classifier
from adv_policies.perturb.discrete.records import Records
from adv_policies.perturb.random_models import NOTICE, RandomClassification, is_random
from adv_policies.runs.progress import progress, say

MOST_ROWS_PROBED = 128


def goal_of(
    classifier: Classifier,
    records: Records,
    labels: Tensor,
    target: int | None,
    outputs: Outputs,
    random: bool | None,
    seed: int,
) -> Classification:
    """Returns the objective of making the classifier wrong. The inputs of its model are the numbers of records."""
    rows, size = torch.arange(len(records)), classifier.batch_size
    with progress("Classifying") as report:

        def model(numbers: Tensor) -> Tensor:
            report(int(numbers[0]) / len(rows), f"row {int(numbers[0]):,}")
            return classifier.outputs(records.inputs(numbers.numpy(), {}))

        goal = Classification.of(model, rows, labels, target, outputs, size)
        if random is None and (random := is_random(goal, rows, min(size, MOST_ROWS_PROBED))):
            say(NOTICE)
        if random:
            goal = RandomClassification.around(goal, rows, size)
            goal = goal.for_search(needs_gradient=False, seeks_nearest=False, seed=seed)
    return replace(goal, model=nn.Identity(), loss="margin", clear_lead=0)
