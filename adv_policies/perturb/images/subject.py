"""A model with its pictures, in the form and the class order that it takes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor, nn

from adv_policies.perturb.classifiers import Classification, Model, Outputs, class_count
from adv_policies.perturb.images.reading import Pictures, as_shown
from adv_policies.runs.errors import UserError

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
    resizes: bool
    classes: Sequence[str]
    outputs: Outputs | None
    """Once known for the whole data, so that no part of it is read otherwise."""

    @classmethod
    def of(
        cls,
        model: Model,
        pictures: Pictures,
        size: Sequence[int] | None,
        channels: int | None,
        classes: Sequence[object] | None,
        outputs: Outputs | None,
    ) -> "Subject":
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
        order = _class_order(pictures, classes or getattr(model, "classes", None), count)
        subject = cls(model, pictures, shape, bool(size), order, outputs)
        _, x, y = next(subject.parts())
        return replace(subject, outputs=Classification.of(model, x, y, outputs=outputs).outputs)

    def parts(self) -> Iterator[Part]:
        size = max(min(ENTRIES_IN_A_PART // math.prod(self.shape), LARGEST_PART), 1)
        numbers = {name: number for number, name in enumerate(self.classes)}
        every, device = map(self._pixels, self.pictures, self.pictures.names), _device(self.model)
        for first in range(0, len(self.pictures.names), size):
            labels = [numbers[label] for label in self.pictures.labels[first : first + size]]
            x = torch.stack(list(islice(every, size))) / 255
            yield Part(first, x.to(device), torch.tensor(labels, device=device))

    def _pixels(self, image: Image.Image, name: str) -> Tensor:
        channels, height, width = self.shape
        shown = as_shown(image, channels)
        if shown.size != (width, height):
            if not self.resizes:
                raise UserError(
                    f"{name} is {shown.width} × {shown.height}, and the first {width} × {height}. Give size."
                )
            shown = ImageOps.fit(shown, (width, height), Image.Resampling.BILINEAR)
        return torch.from_numpy(np.array(shown)).reshape(height, width, channels).permute(2, 0, 1)


def _device(model: Model) -> torch.device:
    weights = model.parameters() if isinstance(model, nn.Module) else ()
    return next((x.device for x in weights), torch.device("cpu"))


def _class_order(pictures: Pictures, given: Sequence[object] | None, count: int) -> list[str]:
    labels, numbers = sorted(set(pictures.labels)), [str(number) for number in range(count)]
    if given is not None:
        if len(set(names := [str(name) for name in given])) != count or len(names) != count:
            raise UserError(f"The model has {count} classes, and classes has {len(set(names))} different names.")
        if strangers := sorted(set(labels) - set(names)):
            raise UserError(f"The label {strangers[0]!r} is not among the model's classes.")
        return names
    if set(labels) <= set(numbers):
        # torchvision's ImageFolder sorts folders as text, which puts 10 before 2.
        if pictures.is_folder and count > 10:
            raise UserError("The folders may be the model's classes by number, or sorted as text. Give classes.")
        return numbers
    if len(labels) != count:
        raise UserError(f"The model has {count} classes, and the data {len(labels)}. Give classes, in its order.")
    return labels
