"""The DeepFool attack, which looks for the smallest perturbation that changes a classifier's prediction."""

from dataclasses import dataclass

import torch
from torch import Tensor

from adv_policies.perturb.driver import Reading, Search, State, Task
from adv_policies.perturb.spaces import Ball, length, per_row

OVERSHOOT_INTERVAL = 6
"""The overshoot grows by its initial value after each interval of this many steps."""


@dataclass(frozen=True)
class DeepFool(Search[Ball]):
    """Steps to the nearest boundary of the linearised model (Moosavi-Dezfooli et al., 2016).

    Only the first step compares the `candidates` likeliest classes. Each later step costs a single gradient, and
    starts part of the way back towards the original, which straightens the path.
    """

    steps: int = 50
    candidates: int = 9
    overshoot: float = 0.02

    def start(self, origins: Tensor, rows: Tensor, task: Task[Ball]) -> State:
        return {"x": origins}

    def step(self, number: int, state: State, reading: Reading, task: Task[Ball]) -> State:
        leads, space, x, origins = reading.leads, task.space, state["x"], state["origin"]
        assert leads is not None
        rivals = state["rival"] if number else leads.topk(min(self.candidates, max(leads.shape[1] - 1, 1))).indices
        start, distances, directions = x.lerp(origins, 0.5**number), [], []
        for rival in rivals.T:
            grad = reading.gradient(leads, torch.zeros_like(leads).scatter(1, rival[:, None], 1))
            shortfall = (grad * (x - start)).flatten(1).sum(dim=1) - leads.gather(1, rival[:, None])[:, 0]
            if space.box:  # An entry at the edge of the box cannot move out of it.
                grad *= torch.where(grad > 0, start < space.box[1], start > space.box[0])
            gradient_norm = length(grad, 1 if space.norm == "linf" else 2)
            distances.append((shortfall / gradient_norm).nan_to_num(torch.inf, torch.inf))
            directions.append(space.steepest(grad))
        (distance, nearest), rows = torch.stack(distances).min(dim=0), torch.arange(len(x))
        boundary = start + per_row(distance.nan_to_num(0, 0, 0).to(x), x) * torch.stack(directions)[nearest, rows]
        beyond = origins.lerp(boundary, 1 + self.overshoot * (1 + number // OVERSHOOT_INTERVAL))
        return {"x": space.project(beyond, origins), "rival": rivals[rows, nearest, None]}
