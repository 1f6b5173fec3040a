"""The gradient attacks PGD and Auto-PGD, which search an L∞ or L2 ball around each input."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from adv_policies.perturb.driver import Reading, Search, State, Task
from adv_policies.perturb.spaces import Ball, per_row


@dataclass(frozen=True)
class PGD(Search[Ball]):
    """Projected gradient descent (Madry et al., 2018). One whole step from the original is FGSM."""

    steps: int
    step_size: float
    random_start: bool = True

    def start(self, origins: Tensor, rows: Tensor, task: Task[Ball]) -> State:
        return {"x": task.space.random(origins, task.generators(rows)) if self.random_start else origins}

    def step(self, number: int, state: State, reading: Reading, task: Task[Ball]) -> State:
        moved = state["x"] + self.step_size * task.space.steepest(reading.gradient(reading.gain))
        return {"x": task.space.project(moved, state["origin"])}


@dataclass(frozen=True)
class APGD(Search[Ball]):
    """Auto-PGD (Croce and Hein, 2020), which adds momentum. A stalled row halves its step and returns to its best."""

    steps: int = 100

    MOMENTUM = 0.25
    ENOUGH_RISES = 0.75

    def start(self, origins: Tensor, rows: Tensor, task: Task[Ball]) -> State:
        x, zeros = task.space.random(origins, task.generators(rows)), origins.new_zeros(len(origins))
        gains = dict.fromkeys(("gain", "best gain", "best gain at the last review"), zeros - math.inf)
        points = dict.fromkeys(("x", "x before", "best x", "best direction"), x)
        return gains | points | {"size": zeros + 2 * task.space.eps, "rises": zeros, "was halved": zeros > 0}

    def step(self, number: int, state: State, reading: Reading, task: Task[Ball]) -> State:
        x, gain, direction = state["x"], reading.gain, task.space.steepest(reading.gradient(reading.gain))
        is_best = per_row(gain > state["best gain"], x)
        new = {
            "gain": gain,
            "rises": state["rises"] + (gain > state["gain"]),
            "best gain": gain.fmax(state["best gain"]),
            "best x": x.where(is_best, state["best x"]),
            "best direction": direction.where(is_best, state["best direction"]),
            "size": state["size"],
        }
        if period := self._reviews.get(number):
            is_stuck = ~state["was halved"] & (new["best gain"] <= state["best gain at the last review"])
            halve = is_stuck | (new["rises"] <= self.ENOUGH_RISES * period)
            x = new["best x"].where(per_row(halve, x), x)
            direction = new["best direction"].where(per_row(halve, x), direction)
            new |= {"size": state["size"] / (1 + halve), "was halved": halve, "rises": torch.zeros_like(gain)}
            new["best gain at the last review"] = new["best gain"]
        ahead = task.space.project(x + per_row(new["size"], x) * direction, state["origin"])
        ahead = ahead.lerp(2 * x - state["x before"], self.MOMENTUM if number else 0)
        return new | {"x": task.space.project(ahead, state["origin"]), "x before": x}

    @cached_property
    def _reviews(self) -> dict[int, int]:
        """Maps each step at which progress is reviewed to the number of steps since the previous review."""
        reviews, at, share = {}, 0, 0.22
        while at < self.steps:
            at += (period := max(round(share * self.steps), 1))
            reviews[at], share = period, max(share - 0.03, 0.06)
        return reviews
