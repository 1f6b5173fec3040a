"""A model with its pictures, in the form and the class order that it takes."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor, nn

from adv_policies.perturb.class_order import class_order
from adv_policies.perturb.classifiers import Classification, Model, Outputs, class_count
from adv_policies.perturb.images.published import Published
from adv_policies.perturb.images.reading import Pictures, as_shown
from adv_policies.runs.errors import UserError, unknown

ENTRIES_IN_A_PART, LARGEST_PART = 2**22, 256


class Part(NamedTuple):
    first: int
    x: Tensor
    y: Tensor


@dataclass(frozen=True)
class Subject:
    model: Model
    pictures: Pictures
    shape: tuple[int, int, int]
    """Channels, height and width."""
    crop: Callable[[Image.Image], Image.Image] | None
    classes: Sequence[str]
    numbers: Mapping[str, int]
    """Of the class that each name stands for."""
    outputs: Outputs | None
    """Once known for the whole data, so that no part of it is read otherwise."""

    @classmethod
    def of(
        cls,
        model: Model | Published,
        pictures: Pictures,
        size: Sequence[int] | None,
        channels: int | None,
        classes: Sequence[object] | None,
        outputs: Outputs | None,
    ) -> Subject:
        if isinstance(model, Published):
            if size or channels:
                raise UserError("A timm model has its own size and channels. Leave them out.")
            names = (
                [[x] for x in class_order(pictures.labels, classes, len(model.names), False)]
                if classes
                else model.names
            )
            numbers = {_spelling(name): number for number, own in enumerate(names) for name in own}
            return cls(model.model, pictures, model.shape, model.crop, [own[0] for own in names], numbers, "logits")
        layers = model.modules() if isinstance(model, nn.Module) else ()
        first = next(iter(pictures))
        shown = 1 if Image.getmodebase(first.mode) == "L" and first.mode != "P" else 3
        channels = channels or next((x.in_channels for x in layers if isinstance(x, nn.Conv2d)), shown)
        if channels not in (1, 3):
            raise UserError(f"The model seems to take {channels} channels. Pictures have 1 or 3: give channels.")
        shape = channels, *((size[0], size[-1]) if size else as_shown(first, channels).size[::-1])
        try:
            count = class_count(model, torch.zeros(2, *shape, device=_device(model)))
        except RuntimeError as error:
            raise UserError(
                f"The model cannot take pictures of shape {shape}: give size or channels. {error}"
            ) from error
        order = class_order(pictures.labels, classes or getattr(model, "classes", None), count, pictures.is_folder)
        crop = partial(ImageOps.fit, size=(shape[2], shape[1]), method=Image.Resampling.BILINEAR) if size else None
        subject = cls(model, pictures, shape, crop, order, {name: n for n, name in enumerate(order)}, outputs)
        _, x, y = next(subject.parts())
        return replace(subject, outputs=Classification.of(model, x, y, outputs=outputs).outputs)

    @property
    def firsts(self) -> range:
        """Where each part starts."""
        return range(0, len(self.pictures.names), max(min(ENTRIES_IN_A_PART // math.prod(self.shape), LARGEST_PART), 1))

    def number(self, name: str) -> int:
        for spelling in (name, _spelling(name)):
            if spelling in self.numbers:
                return self.numbers[spelling]
        raise unknown("class", name, self.classes[:1000], "the model's classes" * (len(self.classes) > 20))

    def parts(self) -> Iterator[Part]:
        size = self.firsts.step
        every, device = map(self._pixels, self.pictures, self.pictures.names, strict=False), _device(self.model)
        for first in self.firsts:
            labels = list(map(self.number, self.pictures.labels[first : first + size]))
            x = torch.stack(list(islice(every, size))) / 255
            yield Part(first, x.to(device), torch.tensor(labels, device=device))

    def _pixels(self, image: Image.Image, name: str) -> Tensor:
        channels, height, width = self.shape
        shown = as_shown(image, channels)
        shown = self.crop(shown) if self.crop else shown
        if shown.size != (width, height):
            raise UserError(f"{name} is {shown.width} × {shown.height}, and the first {width} × {height}. Give size.")
        return torch.from_numpy(np.array(shown)).reshape(height, width, channels).permute(2, 0, 1)


def _spelling(name: str) -> str:
    return name.lower().replace("_", " ")


def _device(model: Model) -> torch.device:
    weights = model.parameters() if isinstance(model, nn.Module) else ()
    return next((x.device for x in weights), torch.device("cpu"))
