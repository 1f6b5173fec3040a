"""The objective of making a classifier wrong."""

import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from adv_policies.perturb.adapters import CLEAR_LEAD as CLEAR_LEAD
from adv_policies.perturb.adapters import Model as Model
from adv_policies.perturb.adapters import scores_in
from adv_policies.perturb.arrays import Array, as_tensor
from adv_policies.perturb.driver import Objective, Reading, batches
from adv_policies.perturb.single_channel_conv import quick_grey_gradient
from adv_policies.runs.devices import full_precision
from adv_policies.runs.errors import UserError
from adv_policies.runs.isolation import evaluating

Outputs = Literal["logits", "probabilities"]
Loss = Literal["cross_entropy", "margin", "dlr"]


@dataclass(frozen=True)
class Classification(Objective):
    """Succeeds where the model's class is not `labels`, or if there are `targets`, where it is those."""

    model: Model
    outputs: Outputs
    labels: Tensor
    targets: Tensor | None
    clean: Tensor
    """The logits of the originals."""
    loss: Loss = "cross_entropy"
    aims: Tensor | None = None
    """Classes to push towards, when any wrong one is a success."""
    finishes: bool = True
    channels_last: bool = False
    clear_lead: float = CLEAR_LEAD
    """With 0, a tie goes to the first class, as it does in the model's own prediction."""

    @classmethod
    @torch.no_grad()
    @full_precision()
    def of(
        cls,
        model: Model,
        x: Array,
        y: Array,
        target: Array | None = None,
        outputs: Outputs | None = None,
        batch_size: int | None = None,
    ) -> Classification:
        if not len(x := as_tensor("x", x)):
            raise UserError("x has no rows.")
        every = torch.ones(len(x), dtype=torch.bool, device=x.device)
        parts, channels_last = batches(x, every, batch_size), x.ndim == 4
        try:  # Convolutions and pooling are up to three times as quick in that layout.
            raw = torch.cat([_called(model, x[rows], channels_last) for rows in parts])
        except RuntimeError:  # The model takes a `view` that needs the usual one.
            raw, channels_last = torch.cat([_called(model, x[rows]) for rows in parts]), False
        if raw.isnan().any():
            raise UserError("The model returns NaN for some of x.")
        clean = _logits(raw, outputs := _kind_of(raw, outputs))
        targets = None if target is None else _classes("target", target, clean)
        return cls(model, outputs, _classes("y", y, clean), targets, clean, channels_last=channels_last)

    @property
    def predictions(self) -> Tensor:
        """The model's class for each original."""
        return self.clean.argmax(dim=1)

    @property
    def correct(self) -> Tensor:
        return self.predictions == self.labels

    @property
    def clean_accuracy(self) -> Tensor:
        """For each original, how often the model is right."""
        return self.correct.float()

    @property
    def margins(self) -> Tensor:
        """For each original, how far the logit of its label is above the best of the others. It is always finite."""
        others = self.clean.scatter(1, self.labels[:, None], -math.inf).amax(dim=1)
        return (self.clean.gather(1, self.labels[:, None])[:, 0] - others).nan_to_num(0, 0, 0)

    @property
    def correct_count(self) -> float:
        return total_of(self.clean_accuracy)

    @property
    def worth_attacking(self) -> Tensor:
        """A row that is wrong already is no success."""
        return self.correct if self.targets is None else self.correct & (self.targets != self.labels)

    @property
    def worth_searching(self) -> Tensor:
        return self.worth_attacking

    def logits(self, inputs: Tensor) -> Tensor:
        return logits_of(self.model, inputs, self.outputs, self.channels_last)

    def only(self, rows: NDArray[np.intp]) -> Classification:
        targets = None if self.targets is None else self.targets[rows]
        return replace(self, labels=self.labels[rows], targets=targets, clean=self.clean[rows])

    def wrong_classes(self, inputs: Tensor, rows: Tensor) -> Tensor:
        """Returns the class that the model gives each of these inputs, if it is fooled."""
        return self.logits(inputs).argmax(dim=1)

    def aimed(self, rank: int) -> Classification:
        """At each row's likeliest wrong class, or with a higher `rank` a less likely one."""
        wrong = self.clean.scatter(1, self.labels[:, None], -math.inf)
        return replace(self, loss="dlr", aims=wrong.topk(rank + 1).indices[:, rank])

    def read(self, inputs: Tensor, rows: Tensor) -> Reading:
        with quick_grey_gradient(self.model, inputs):
            logits = self.logits(inputs)
        pivot = (self.labels if self.targets is None else self.targets)[rows, None]
        own, others = logits.gather(1, pivot), logits.scatter(1, pivot, -math.inf)
        leads = (others - own if self.targets is None else own - others.amax(dim=1, keepdim=True)) - self.clear_lead
        lead = leads.amax(dim=1)
        if self.loss == "cross_entropy":
            # Its gradient points as that of cross-entropy does, and does not vanish when the model is sure.
            gain = (others.logsumexp(dim=1) - own[:, 0]) * (1 if self.targets is None else -1)
        elif self.loss == "dlr":
            aimed = lead if self.aims is None else (logits.gather(1, self.aims[rows, None]) - own)[:, 0]
            gain = aimed / _spread(logits)
        else:
            gain = lead
        success = lead > 0 if self.clear_lead else (logits.argmax(dim=1) == pivot[:, 0]) == (self.targets is not None)
        return Reading(inputs, gain, success & ~lead.isnan(), leads)


def total_of(accuracies: Tensor) -> float:
    """Returns how many rows are right on average. Each is a whole percentage, so rounding makes the sum exact."""
    return round(float(accuracies.cpu().double().sum()), 2)


@torch.no_grad()
def output_count(model: Model, inputs: Tensor) -> int:
    return _called(model, inputs).shape[1]


def logits_of(model: Model, inputs: Tensor, outputs: Outputs, channels_last: bool = False) -> Tensor:
    return _logits(_called(model, inputs, channels_last), outputs)


def _called(model: Model, inputs: Tensor, channels_last: bool = False) -> Tensor:
    # The model may work in place. Unlike `contiguous`, a copy also marks a single channel as the last.
    inputs = inputs.clone(memory_format=torch.channels_last if channels_last else torch.contiguous_format)
    with evaluating(model), _recurrent_gradient(model, inputs):
        found = scores_in(model(inputs))
    if not isinstance(found, Tensor) or found.ndim not in (1, 2) or len(found) != len(inputs):
        shown = tuple(found.shape) if isinstance(found, Tensor) else type(found).__name__
        raise UserError(f"For {len(inputs)} inputs the model returned {shown}, not a tensor of (rows, classes).")
    if found.numel() == len(inputs) and not found.is_floating_point() and (found > 1).any():
        raise UserError("The model returned a class for each input. It must return a score for each class.")
    return found.reshape(len(inputs), -1).to(torch.promote_types(found.dtype, torch.float32))


def _recurrent_gradient(model: Model, inputs: Tensor) -> AbstractContextManager[object]:
    """cuDNN has no gradient for a recurrent layer in evaluation mode, and torch's own kernels do."""
    layers = model.modules() if isinstance(model, nn.Module) and inputs.is_cuda and inputs.requires_grad else ()
    is_recurrent = any(isinstance(layer, nn.RNNBase) for layer in layers)
    return torch.backends.cudnn.flags(enabled=False, allow_tf32=False) if is_recurrent else nullcontext()


def _kind_of(raw: Tensor, stated: Outputs | None) -> Outputs:
    if not ((raw >= 0) & (raw <= 1)).all():
        return "logits"
    if raw.shape[1] > 1:
        return "probabilities" if ((raw.sum(dim=1) - 1).abs() < 1e-2).all() else "logits"
    if stated not in ("logits", "probabilities"):
        raise UserError("The model's one output is always from 0 to 1. Give outputs='probabilities' or 'logits'.")
    return stated


def _logits(raw: Tensor, outputs: Outputs) -> Tensor:
    if outputs == "probabilities":
        every = torch.cat([1 - raw, raw], dim=1) if raw.shape[1] == 1 else raw
        return every.clamp(min=torch.finfo(raw.dtype).tiny).log()
    return torch.cat([torch.zeros_like(raw), raw], dim=1) if raw.shape[1] == 1 else raw


def _classes(name: str, given: Array, logits: Tensor) -> Tensor:
    classes, (rows, count) = as_tensor(name, given).to(logits.device), logits.shape
    if classes.shape not in ((), (rows,), (rows, 1)):
        raise UserError(f"{name} must have one class for each of {rows} rows, not the shape {tuple(classes.shape)}.")
    if ((classes != classes.long()) | (classes < 0) | (classes >= count)).any():
        raise UserError(f"{name} must be whole numbers from 0 to {count - 1}: the model has {count} classes.")
    return classes.long().reshape(-1).expand(rows)


def _spread(logits: Tensor) -> Tensor | float:
    """The scale of Croce and Hein's (2020) difference of logits ratio, which needs four classes."""
    if logits.shape[1] < 4:
        return 1
    top = logits.topk(4).values
    return top[:, 0] - top[:, 2:].mean(dim=1) + 1e-12
