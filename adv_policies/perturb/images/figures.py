"""Saves adversarial images, and plots accuracy against the perturbation size and a few example attacks."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from adv_policies.runs.files import replacing


class Example(NamedTuple):
    original: Tensor
    adversarial: Path
    label: str
    prediction: str


def save_picture(path: Path, picture: Tensor) -> None:
    """Saves an image as an 8-bit PNG or as an exact .npy array, according to the suffix of `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial:
        if path.suffix == ".npy":
            np.save(partial, picture.numpy(force=True))
        else:
            Image.fromarray((255 * _channels_last(picture.numpy(force=True))).round().astype(np.uint8)).save(partial)


def plot_accuracy(path: Path, clean_accuracy: float, sweep: Sequence[Mapping[str, Any]], norm: str) -> None:
    figure = Figure(figsize=(6, 3.8), layout="constrained")
    axes = figure.subplots()
    eps, accuracy = [0, *(x["eps"] for x in sweep)], [clean_accuracy, *(x["accuracy"] for x in sweep)]
    axes.plot(eps, accuracy, "o-", color="tab:red", clip_on=False)
    axes.set(xlabel=f"ε in {'L∞' if norm == 'linf' else 'L2'}, of pixels from 0 to 1", ylabel="Accuracy", ylim=(0, 1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.25)
    with replacing(path) as partial:
        figure.savefig(partial, dpi=130)


def plot_examples(path: Path, examples: Sequence[Example]) -> None:
    figure = Figure(figsize=(2 * len(examples), 6.4), layout="constrained")
    columns = figure.subplots(3, len(examples), squeeze=False).T
    for column, (tensor, file, label, prediction) in zip(columns, examples, strict=True):
        original = _channels_last(tensor.numpy(force=True))
        adversarial = _channels_last(np.load(file)) if file.suffix == ".npy" else np.array(Image.open(file)) / 255
        largest = np.abs(noise := adversarial - original).max()
        panels = (
            (original, f"original: {label}"),
            (0.5 + noise / largest / 2, f"noise × {0.5 / largest:.3g}"),
            (adversarial, f"taken for: {prediction}"),
        )
        for axes, (picture, title) in zip(column, panels, strict=True):
            axes.imshow(picture.clip(0, 1), cmap="gray", vmin=0, vmax=1)
            axes.set_title(title[:24], fontsize=10, parse_math=False)
            axes.set_axis_off()
    with replacing(path) as partial:
        figure.savefig(partial, dpi=110)


def _channels_last(picture: NDArray[Any]) -> NDArray[Any]:
    return picture[0] if len(picture) == 1 else picture.transpose(1, 2, 0)
