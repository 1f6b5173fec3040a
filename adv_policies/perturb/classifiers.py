"""The misclassification objective, targeted or untargeted, with the cross-entropy, margin and DLR losses."""

import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from adv_policies.perturb.adapters import CLEAR_LEAD, Model, scores_in
from adv_policies.perturb.arrays import Array, as_tensor
from adv_policies.perturb.driver import Objective, Reading, batch_size_for
from adv_policies.perturb.single_channel_conv import fast_single_channel_gradient
from adv_policies.runs.devices import full_precision
from adv_policies.runs.errors import UserError
from adv_policies.runs.isolation import evaluating

Outputs = Literal["logits", "probabilities"]
Loss = Literal["cross_entropy", "margin", "dlr"]


@dataclass(frozen=True)
class Classification(Objective):
    """Succeeds where the predicted class differs from `labels` or, if there are `targets`, where it equals them."""

    model: Model
    outputs: Outputs
    labels: Tensor
    targets: Tensor | None
    clean: Tensor
    """The logits of the originals."""
    loss: Loss = "cross_entropy"
    aims: Tensor | None = None
    """The classes that the DLR loss pushes towards in an untargeted attack. Any wrong class still succeeds."""
    finishes: bool = True
    channels_last: bool = False
    clear_lead: float = CLEAR_LEAD
    """The margin that a success needs. With 0, a tie goes to the first class, as in the model's own prediction."""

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
        parts, channels_last = torch.split(x, batch_size or batch_size_for(x)), x.ndim == 4
        try:  # Convolutions and pooling are up to three times as fast in the channels-last layout.
            raw = torch.cat([_forward(model, part, channels_last) for part in parts])
        except RuntimeError:  # The model takes a `view` that needs the contiguous layout.
            raw, channels_last = torch.cat([_forward(model, part) for part in parts]), False
        if raw.isnan().any():
            raise UserError("The model returns NaN for some of x.")
        clean = _logits(raw, outputs := _output_kind(raw, outputs))
        targets = None if target is None else _checked_classes("target", target, clean)
        return cls(model, outputs, _checked_classes("y", y, clean), targets, clean, channels_last=channels_last)

    @property
    def predictions(self) -> Tensor:
        """Returns the predicted class of each original."""
        return self.clean.argmax(dim=1)

    @property
    def correct(self) -> Tensor:
        return self.predictions == self.labels

    @property
    def clean_accuracy(self) -> Tensor:
        """Returns, for each original, how often the model is right: 0 or 1 unless the model is random."""
        return self.correct.float()

    @property
    def margins(self) -> Tensor:
        """Returns, for each original, the label's logit minus the highest other logit. The result is always finite."""
        others = self.clean.scatter(1, self.labels[:, None], -math.inf).amax(dim=1)
        return (self.clean.gather(1, self.labels[:, None])[:, 0] - others).nan_to_num(0, 0, 0)

    @property
    def correct_count(self) -> float:
        return total_of(self.clean_accuracy)

    @property
    def worth_attacking(self) -> Tensor:
        """Returns a mask of the rows that can count as a success, which excludes those already misclassified."""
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
        """Returns this objective with the DLR loss aimed at each row's wrong class of this `rank` (0 is likeliest)."""
        wrong = self.clean.scatter(1, self.labels[:, None], -math.inf)
        return replace(self, loss="dlr", aims=wrong.topk(rank + 1).indices[:, rank])

    def read(self, inputs: Tensor, rows: Tensor) -> Reading:
        with fast_single_channel_gradient(self.model, inputs):
            logits = self.logits(inputs)
        label = (self.labels if self.targets is None else self.targets)[rows, None]
        logit, others = logits.gather(1, label), logits.scatter(1, label, -math.inf)
        leads = (others - logit if self.targets is None else logit - others.amax(dim=1, keepdim=True)) - self.clear_lead
        lead = leads.amax(dim=1)
        if self.loss == "cross_entropy":
            # This gradient has the direction of cross-entropy's, and does not vanish when the model is confident.
            gain = (others.logsumexp(dim=1) - logit[:, 0]) * (1 if self.targets is None else -1)
        elif self.loss == "dlr":
            aimed = lead if self.aims is None else (logits.gather(1, self.aims[rows, None]) - logit)[:, 0]
            gain = aimed / _dlr_scale(logits)
        else:
            gain = lead
        success = lead > 0 if self.clear_lead else (logits.argmax(dim=1) == label[:, 0]) == (self.targets is not None)
        return Reading(inputs, gain, success & ~lead.isnan(), leads)


def total_of(accuracies: Tensor) -> float:
    """Returns the expected number of correct rows. Accuracies are whole percentages, so rounding makes it exact."""
    return round(float(accuracies.cpu().double().sum()), 2)


@torch.no_grad()
def output_count(model: Model, inputs: Tensor) -> int:
    return _forward(model, inputs).shape[1]


def logits_of(model: Model, inputs: Tensor, outputs: Outputs, channels_last: bool = False) -> Tensor:
    return _logits(_forward(model, inputs, channels_last), outputs)


def _forward(model: Model, inputs: Tensor, channels_last: bool = False) -> Tensor:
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
    """Disables cuDNN for a recurrent model, because cuDNN gives such layers no gradient in evaluation mode."""
    layers = model.modules() if isinstance(model, nn.Module) and inputs.is_cuda and inputs.requires_grad else ()
    is_recurrent = any(isinstance(layer, nn.RNNBase) for layer in layers)
    return torch.backends.cudnn.flags(enabled=False, allow_tf32=False) if is_recurrent else nullcontext()


def _output_kind(raw: Tensor, stated: Outputs | None) -> Outputs:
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


def _checked_classes(name: str, given: Array, logits: Tensor) -> Tensor:
    classes, (rows, count) = as_tensor(name, given).to(logits.device), logits.shape
    if classes.shape not in ((), (rows,), (rows, 1)):
        raise UserError(f"{name} must have one class for each of {rows} rows, not the shape {tuple(classes.shape)}.")
    if ((classes != classes.long()) | (classes < 0) | (classes >= count)).any():
        raise UserError(f"{name} must be whole numbers from 0 to {count - 1}: the model has {count} classes.")
    return classes.long().reshape(-1).expand(rows)


def _dlr_scale(logits: Tensor) -> Tensor | float:
    """Returns the denominator of Croce and Hein's (2020) difference of logits ratio, which needs four classes."""
    if logits.shape[1] < 4:
        return 1
    top = logits.topk(4).values
    return top[:, 0] - top[:, 2:].mean(dim=1) + 1e-12
