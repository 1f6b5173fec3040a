"""Pairs a model with its images, and yields the images in the shape and class order that the model expects."""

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
from adv_policies.perturb.images.fitting import AdaptedModel, InputSpec, adapt, pixels_of
from adv_policies.perturb.images.pictures import Pictures
from adv_policies.perturb.images.published import TimmModel, synonyms
from adv_policies.perturb.pipelines import ImagePipeline, class_labels
from adv_policies.perturb.problem import Options, Problem
from adv_policies.runs.devices import device_of, seeded
from adv_policies.runs.errors import UserError, unknown

MAX_VALUES_PER_PART, MAX_IMAGES_PER_PART = 2**22, 256


class Part(NamedTuple):
    """A chunk of the data set: the index of its first image, its pixels from 0 to 1, and its class indices."""

    first: int
    x: Tensor
    y: Tensor


@dataclass(frozen=True)
class ImageClassifier:
    adapted: AdaptedModel
    pictures: Pictures
    classes: Sequence[str]
    indices: Mapping[str, int]
    """The class index for each accepted spelling of a class's name."""
    options: Options
    """The options for interpreting the model's outputs. They are fixed once, so that all parts are treated alike."""

    @classmethod
    def of(
        cls,
        model: Model | TimmModel,
        pictures: Pictures,
        spec: InputSpec,
        classes: Sequence[object] | None,
        options: Options,
    ) -> ImageClassifier:
        if isinstance(model, TimmModel):
            ready = AdaptedModel(model.model, device_of(model.model), model.shape, model.crop, len(model.names))
        else:
            with seeded(options["seed"]):
                ready = adapt(model, pictures, spec)
        names = _class_names(model, pictures, classes, max(ready.output_count, 2))
        indices = {_normalised(name): number for number, aliases in enumerate(names) for name in aliases}
        indices |= {aliases[0]: number for number, aliases in enumerate(names)}
        classifier = cls(ready, pictures, [aliases[0] for aliases in names], indices, options)
        for label in dict.fromkeys(pictures.labels):
            classifier.number(label)
        first = classifier.clean_problem(next(classifier.parts()))
        _check_outputs(options.get("outputs"), first.objective.outputs, ready.output_count)
        return replace(classifier, options=options | {"outputs": first.objective.outputs, "random": first.is_random})

    @property
    def model(self) -> Model:
        return self.adapted.model

    @property
    def is_random(self) -> bool:
        return bool(self.options.get("random"))

    @property
    def part_starts(self) -> range:
        """Returns the index of the first image of each part."""
        size = max(min(MAX_VALUES_PER_PART // math.prod(self.adapted.shape), MAX_IMAGES_PER_PART), 1)
        return range(0, len(self.pictures.names), size)

    def number(self, name: str) -> int:
        for spelling in (name, _normalised(name)):
            if spelling in self.indices:
                return self.indices[spelling]
        raise unknown("class", name, self.classes[:1000], "the model's classes" * (len(self.classes) > 20))

    def parts(self) -> Iterator[Part]:
        size, device = self.part_starts.step, self.adapted.device
        every = map(self._pixels, self.pictures, self.pictures.names, strict=False)
        for first in self.part_starts:
            labels = list(map(self.number, self.pictures.labels[first : first + size]))
            x = torch.stack(list(islice(every, size))) / 255
            yield Part(first, x.to(device), torch.tensor(labels, device=device))

    def clean_problem(self, part: Part, target: int | None = None) -> Problem:
        """Returns the evaluation of a clean part. A stochastic model gets another seed here than in the attack."""
        seed = mixed_seed(self.options["seed"], part.first, 2)
        return Problem(self.model, part.x, part.y, math.inf, self.options | Options(target=target, seed=seed))

    def _pixels(self, image: Image.Image, name: str) -> Tensor:
        channels, height, width = self.adapted.shape
        if (pixels := pixels_of(image, channels, self.adapted.crop)).shape != self.adapted.shape:
            found = f"{pixels.shape[2]} × {pixels.shape[1]}"
            raise UserError(f"{name} is {found}, and the first {width} × {height}. Give size to resize them.")
        return pixels


def _class_names(
    model: Model | TimmModel, pictures: Pictures, given: Sequence[object] | None, count: int
) -> Sequence[Sequence[str]]:
    """Returns the names that a label may use for each class. The first name is the one to display."""
    if isinstance(model, TimmModel) and not given:
        return model.names
    if not given and (labels := class_labels(model.model if isinstance(model, ImagePipeline) else model)):
        return synonyms(labels)
    if not given and isinstance(attribute := getattr(model, "classes", None), Collection):
        given = list(map(label_name, attribute))
    return [[name] for name in class_order(pictures.labels, given, count, pictures.is_folder)]


def _check_outputs(stated: Outputs | None, found: Outputs, count: int) -> None:
    if stated and count > 1:
        raise UserError(f"outputs has no effect: it is for a model with one output, and this one has {count}.")
    if stated and stated != found:
        raise UserError(f"outputs cannot be {stated}: the model's output is not always from 0 to 1.")


def _normalised(name: str) -> str:
    return name.lower().replace("_", " ")
