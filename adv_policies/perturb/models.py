"""Makes a user's model ready to be attacked: in a form that takes tensors, and on the device that was asked for."""

from collections.abc import Callable
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from adv_policies.perturb.adapters import (
    Adapter,
    Converted,
    Estimator,
    Model,
    estimator_of,
    has_gradient,
    is_array,
    scores_in,
)
from adv_policies.perturb.pipelines import ImagePipeline
from adv_policies.runs.devices import AUTO, on_device
from adv_policies.runs.errors import UserError
from adv_policies.runs.isolation import evaluating


class ModelInputError(UserError):
    """The model failed on a batch of this shape."""


def wrapped(model: Any, kind: str = "model") -> Model:
    """Returns an adapter for a scikit-learn classifier or a transformers pipeline, and any other model as it is."""
    model = estimator_of(model)
    if not isinstance(model, type | nn.Module):
        if hasattr(model, "classes_") and hasattr(model, "predict"):
            return Estimator(model)
        if hasattr(model, "image_processor") and hasattr(model, "task"):
            if not type(model).__name__.startswith("ImageClassification") and model.task != "image-classification":
                raise UserError(f"The {kind} is a pipeline for {model.task}, not for image-classification.")
            return ImagePipeline(model.model, model.image_processor)
    if isinstance(model, type) or not callable(model):
        raise UserError(
            f"The {kind} must be a torch module, a function of a batch, a fitted scikit-learn classifier or a "
            f"transformers pipeline, not {'a class' if isinstance(model, type) else f'this {type(model).__name__}'}."
        )
    return model  # type: ignore[no-any-return]


@torch.inference_mode(False)
def prepared(given: Any, x: Tensor, device: str = AUTO, kind: str = "model") -> tuple[Model, Tensor]:
    """Returns the model and `x` on one device, with the model in a form that takes `x`. The originals do not move.

    With auto, that device is the one that has the model's weights, or for a model with none, the one that has `x`.
    """
    model = on_device(wrapped(given, kind), device)
    tensors = chain(model.parameters(), model.buffers()) if isinstance(model, nn.Module) else ()
    weights = next((tensor for tensor in tensors if tensor.is_floating_point()), None)
    x = x.to(device if device != AUTO else x.device if weights is None else weights.device)
    if isinstance(model, ImagePipeline | Converted) or (weights is not None and weights.dtype == x.dtype):
        return model, x
    return _with_input_conversion(model, x[:2], torch.float32 if weights is None else weights.dtype, kind), x


def _with_input_conversion(model: Model, sample: Tensor, dtype: torch.dtype, kind: str) -> Model:
    """Returns the model in a form that accepts `sample`. Input types are tried in turn, differentiable ones first."""
    forms: list[tuple[Callable[[Tensor], Any], bool]] = [(lambda x: x, True)]
    if isinstance(model, Estimator):
        forms = [(lambda x: x, False), (lambda x: x.flatten(1), False)]
    elif not isinstance(model, Adapter):
        forms += [
            (lambda x: x.to(dtype), True),
            (lambda x: x.contiguous().numpy(force=True), False),
            (lambda x: x.contiguous().to(dtype).numpy(force=True), False),
            (lambda x: x.detach(), False),
            (lambda x: x.detach().to(dtype), False),
        ]
    failures = list[Exception]()
    for convert, is_differentiable in forms:
        try:
            with evaluating(model), torch.enable_grad():
                scores = scores_in(model(convert(sample.clone().requires_grad_().clone())))
        except UserError:
            raise
        except Exception as error:
            failures.append(error)
        else:
            is_differentiable &= not is_array(scores)
            is_ready = not failures and is_differentiable == has_gradient(model)
            return model if is_ready else Converted(model, convert, is_differentiable)
    if isinstance(model, Estimator):
        failures = failures[1:]
    message = failure(kind, sample, failures[0])
    if failures[2:] and not isinstance(model, nn.Module) and _reason(failures[2]) != _reason(failures[0]):
        message += f" As a numpy array: {_reason(failures[2])}."
    raise ModelInputError(message) from failures[0]


def failure(kind: str, sample: Tensor, error: Exception) -> str:
    return f"The {kind} cannot take a batch of shape {tuple(sample.shape)} on {sample.device}: {_reason(error)}."


def _reason(error: Exception) -> str:
    return " ".join(str(error).split())[:300].rstrip(".") or repr(error)
