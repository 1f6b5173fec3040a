"""Finds the size, channels and layout in which a user's model takes pictures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor, nn

from adv_policies.perturb.adapters import Converted, Estimator, Model, has_gradient
from adv_policies.perturb.classifiers import output_count
from adv_policies.perturb.images.pictures import Pictures, as_shown, is_grey
from adv_policies.perturb.models import ModelInputError, failure, prepared
from adv_policies.perturb.pipelines import ImagePipeline
from adv_policies.runs.errors import UserError

Crop = Callable[[Image.Image], Image.Image]


class AdaptedModel(NamedTuple):
    model: Model
    """The model, which takes (rows, channels, height, width) pixels from 0 to 1 on `device`."""
    device: torch.device
    shape: tuple[int, int, int]
    """The channels, height and width of each image."""
    crop: Crop | None
    output_count: int


@dataclass(frozen=True)
class InputSpec:
    """The user's settings for the model's input. `None` means that the value is detected or has its default."""

    size: Sequence[int] | None
    channels: int | None
    pixel_max: float | None
    device: str


def adapt(model: Model, pictures: Pictures, spec: InputSpec) -> AdaptedModel:
    """Returns the model adapted to these images. It tries the likelier number of channels first, and then the other."""
    first, failures = next(iter(pictures)), []
    crop = _crop(model, pictures, first, spec.size)
    for channels in [spec.channels] if spec.channels else _channel_counts(model, pictures):
        sample = pixels_of(first, channels, crop).expand(2, -1, -1, -1).contiguous() / 255
        try:
            return adapt_to(model, sample, pictures, spec)._replace(crop=crop)
        except ModelInputError as error:
            failures.append(error)
    raise failures[0]


def adapt_to(model: Model, sample: Tensor, pictures: Pictures, spec: InputSpec, kind: str = "model") -> AdaptedModel:
    is_estimator = isinstance(model, Estimator)

    def arranged(x: Tensor) -> Tensor:
        if is_estimator:  # An estimator was most likely fitted on pictures as numpy gives them.
            x = x[:, 0] if x.shape[1] == 1 else x if pictures.channels_first else x.movedim(1, -1)
        return x * (spec.pixel_max or 1)

    advice = " If it takes other pictures, give size or channels." * (kind == "model")
    try:
        ready, x = prepared(model, arranged(sample), spec.device, kind)
        if is_estimator or spec.pixel_max:
            ready = Converted(ready, arranged, has_gradient(ready))
        count = output_count(ready, sample.to(x.device))
    except ModelInputError as error:
        raise ModelInputError(f"{error}{advice}") from error
    except UserError:
        raise
    except Exception as error:  # The user's model can fail in any way on a shape that it does not take.
        raise ModelInputError(f"{failure(kind, sample, error)}{advice}") from error
    _, channels, height, width = sample.shape
    return AdaptedModel(ready, x.device, (channels, height, width), None, count)


def pixels_of(image: Image.Image, channels: int, crop: Crop | None) -> Tensor:
    """Returns the cropped image as a uint8 tensor of shape (channels, height, width)."""
    shown = as_shown(image, channels)
    shown = crop(shown) if crop else shown
    return torch.from_numpy(np.array(shown)).reshape(shown.height, shown.width, channels).permute(2, 0, 1)


def _channel_counts(model: Model, pictures: Pictures) -> tuple[int, ...]:
    if isinstance(model, ImagePipeline):
        return (3,)
    layers = model.modules() if isinstance(model, nn.Module) else ()
    likelier = next((layer.in_channels for layer in layers if isinstance(layer, nn.Conv2d)), None)
    if likelier not in (1, 3):
        likelier = 1 if all(map(is_grey, pictures)) else 3
    return (1, 3) if likelier == 1 else (3, 1)


def _crop(model: Model, pictures: Pictures, first: Image.Image, size: Sequence[int] | None) -> Crop | None:
    if not size and isinstance(model, ImagePipeline) and any(image.size != first.size for image in pictures):
        size = model.size
        if not model.keeps_aspect:
            return partial(Image.Image.resize, size=model.size[::-1], resample=Image.Resampling.BILINEAR)
    return partial(ImageOps.fit, size=(size[-1], size[0]), method=Image.Resampling.BILINEAR) if size else None
