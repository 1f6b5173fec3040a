"""A model with its pictures, in the form and the class order that it takes."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor

from adv_policies.perturb.adapters import Model
from adv_policies.perturb.class_order import class_order, label_name
from adv_policies.perturb.classifiers import Outputs
from adv_policies.perturb.driver import mixed_seed
from adv_policies.perturb.images.fitting import Fitted, Wishes, fitted, pixels_of
from adv_policies.perturb.images.pictures import Pictures
from adv_policies.perturb.images.published import Published, synonyms
from adv_policies.perturb.pipelines import ImagePipeline, class_labels
from adv_policies.perturb.problem import Options, Problem
from adv_policies.runs.devices import device_of, seeded
from adv_policies.runs.errors import UserError, unknown

ENTRIES_IN_A_PART, LARGEST_PART = 2**22, 256


class Part(NamedTuple):
    first: int
    x: Tensor
    y: Tensor


@dataclass(frozen=True)
class ImageClassifier:
    fitted: Fitted
    pictures: Pictures
    classes: Sequence[str]
    numbers: Mapping[str, int]
    """The number of the class that each name stands for."""
    options: Options
    """How to read the model. It is settled once, so that no part of the data is read otherwise."""

    @classmethod
    def of(
        cls,
        model: Model | Published,
        pictures: Pictures,
        wishes: Wishes,
        classes: Sequence[object] | None,
        options: Options,
    ) -> ImageClassifier:
        if isinstance(model, Published):
            ready = Fitted(model.model, device_of(model.model), model.shape, model.crop, len(model.names))
        else:
            with seeded(options["seed"]):
                ready = fitted(model, pictures, wishes)
        names = _class_names(model, pictures, classes, max(ready.output_count, 2))
        numbers = {_spelling(name): number for number, own in enumerate(names) for name in own}
        numbers |= {own[0]: number for number, own in enumerate(names)}
        subject = cls(ready, pictures, [own[0] for own in names], numbers, options)
        for label in dict.fromkeys(pictures.labels):
            subject.number(label)
        first = subject.unattacked(next(subject.parts()))
        _check_outputs(options.get("outputs"), first.objective.outputs, ready.output_count)
        return replace(subject, options=options | {"outputs": first.objective.outputs, "random": first.is_random})

    @property
    def model(self) -> Model:
        return self.fitted.model

    @property
    def is_random(self) -> bool:
        return bool(self.options.get("random"))

    @property
    def firsts(self) -> range:
        """Where each part starts."""
        size = max(min(ENTRIES_IN_A_PART // math.prod(self.fitted.shape), LARGEST_PART), 1)
        return range(0, len(self.pictures.names), size)

    def number(self, name: str) -> int:
        for spelling in (name, _spelling(name)):
            if spelling in self.numbers:
                return self.numbers[spelling]
        raise unknown("class", name, self.classes[:1000], "the model's classes" * (len(self.classes) > 20))

    def parts(self) -> Iterator[Part]:
        size, device = self.firsts.step, self.fitted.device
        every = map(self._pixels, self.pictures, self.pictures.names, strict=False)
        for first in self.firsts:
            labels = list(map(self.number, self.pictures.labels[first : first + size]))
            x = torch.stack(list(islice(every, size))) / 255
            yield Part(first, x.to(device), torch.tensor(labels, device=device))

    def unattacked(self, part: Part, target: int | None = None) -> Problem:
        """Returns what the model makes of a part as it is. A random model's noise is not that which an attack sees."""
        own = Options(target=target, seed=mixed_seed(self.options["seed"], part.first, 2))
        return Problem(self.model, part.x, part.y, math.inf, self.options | own)

    def _pixels(self, image: Image.Image, name: str) -> Tensor:
        channels, height, width = self.fitted.shape
        if (pixels := pixels_of(image, channels, self.fitted.crop)).shape != self.fitted.shape:
            raise UserError(
                f"{name} is {pixels.shape[2]} × {pixels.shape[1]}, and the first {width} × {height}. Give size."
            )
        return pixels


def _class_names(
    model: Model | Published, pictures: Pictures, given: Sequence[object] | None, count: int
) -> Sequence[Sequence[str]]:
    """Returns, for each class, all that a label may call it. The first name is the one to show."""
    if isinstance(model, Published) and not given:
        return model.names
    if not given and (labels := class_labels(model.model if isinstance(model, ImagePipeline) else model)):
        return synonyms(labels)
    if not given and isinstance(own := getattr(model, "classes", None), Collection):
        given = list(map(label_name, own))
    return [[name] for name in class_order(pictures.labels, given, count, pictures.is_folder)]


def _check_outputs(stated: Outputs | None, found: Outputs, count: int) -> None:
    if stated and count > 1:
        raise UserError(f"outputs has no effect: it is for a model with one output, and this one has {count}.")
    if stated and stated != found:
        raise UserError(f"outputs cannot be {stated}: the model's output is not always from 0 to 1.")


def _spelling(name: str) -> str:
    return name.lower().replace("_", " ")
