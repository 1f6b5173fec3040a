"""A classifier of handwritten digits that trains in seconds, for a first run that needs no files."""

import hashlib
from collections.abc import Iterator

import numpy as np
import torch
from PIL import Image
from torch import nn

from adv_policies.perturb.adapters import Model
from adv_policies.perturb.images.pictures import Pictures
from adv_policies.runs.isolation import isolated

HELD_OUT = 100
QUERIES = 300
EPS = tuple(levels / 255 for levels in (8, 16, 24, 32, 48))


class _Digits(Pictures):
    """The 8 × 8 digits of Alpaydin and Kaynak (1998), which come with scikit-learn."""

    def __init__(self) -> None:
        from sklearn.datasets import load_digits  # The import takes a second, and only this run needs it.

        digits = load_digits()
        self.pixels, self.numbers = (digits.images * 255 / 16).round().astype(np.uint8), digits.target
        self.labels = [str(number) for number in self.numbers[:HELD_OUT]]
        self.names = [f"{label}/{row}" for row, label in enumerate(self.labels)]

    def __iter__(self) -> Iterator[Image.Image]:
        return map(Image.fromarray, self.pixels[:HELD_OUT])

    def checksum(self) -> str:
        return hashlib.sha256(self.pixels).hexdigest()


def demonstration() -> tuple[Model, Pictures]:
    digits = _Digits()
    x, y = torch.from_numpy(digits.pixels)[:, None] / 255, torch.from_numpy(digits.numbers)
    with isolated(0):
        model = nn.Sequential(nn.Conv2d(1, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(16 * 6 * 6, 10))
        optimiser = torch.optim.Adam(model.parameters(), 1e-2)
        for rows in torch.randint(HELD_OUT, len(x), (300, 64)):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()  # type: ignore[no-untyped-call]
            optimiser.step()
    return model, digits
