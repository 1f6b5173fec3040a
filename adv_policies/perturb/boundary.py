"""The search for the nearest success."""

from dataclasses import dataclass

import torch
from torch import Tensor

from adv_policies.perturb.driver import Reading, Search, State, Task
from adv_policies.perturb.spaces import Ball, length, per_row


@dataclass(frozen=True)
class DeepFool(Search[Ball]):
    """Steps to the nearest boundary of the linearised model (Moosavi-Dezfooli et al., 2016).

    Only the first step compares the `candidates` likeliest classes. Later ones cost a single gradient.
    """

    steps: int = 50
    candidates: int = 9
    overshoot: float = 0.02

    def start(self, origins: Tensor, rows: Tensor, task: Task[Ball]) -> State:
        return {"x": origins}

    def step(self, number: int, state: State, reading: Reading, task: Task[Ball]) -> State:
        leads, x = reading.leads, state["x"]
        assert leads is not None
        ways = state["way"] if number else leads.topk(min(self.candidates, max(leads.shape[1] - 1, 1))).indices
        distances, directions = [], []
        for way in ways.T:
            slope = reading.gradient(leads, torch.zeros_like(leads).scatter(1, way[:, None], 1))
            if task.space.box:  # An entry at the edge of the box cannot move out of it.
                slope *= torch.where(slope > 0, x < task.space.box[1], x > task.space.box[0])
            steepness = length(slope, 1 if task.space.norm == "linf" else 2)
            distances.append((-leads.gather(1, way[:, None])[:, 0] / steepness).nan_to_num(torch.inf, torch.inf))
            directions.append(task.space.steepest(slope))
        (distance, nearest), rows = torch.stack(distances).min(dim=0), torch.arange(len(x))
        size = (1 + self.overshoot) * distance.nan_to_num(0, 0, 0).to(x)
        moved = x + per_row(size, x) * torch.stack(directions)[nearest, rows]
        return {"x": task.space.project(moved, state["origin"]), "way": ways[rows, nearest, None]}
