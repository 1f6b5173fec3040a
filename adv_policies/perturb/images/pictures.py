"""The interface of a labelled image data set, and the conversion of any image to 8-bit grey or RGB."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image, ImageOps

MAX_PIXELS = 2**26


class Pictures(ABC):
    names: Sequence[str]
    labels: Sequence[str]
    """The label of each image, which is its folder's name or a value from an array."""
    is_folder = False
    channels_first = False
    """Whether the source holds each picture as (channels, height, width)."""

    @abstractmethod
    def __iter__(self) -> Iterator[Image.Image]:
        """Yields each picture upright, one at a time."""

    @abstractmethod
    def checksum(self) -> str: ...


def as_shown(image: Image.Image, channels: int) -> Image.Image:
    """Returns the picture in 8 bits, and on white where it is transparent."""
    if image.mode.startswith("I"):  # Pillow's own conversion clips 16 bits at 255.
        levels = np.asarray(image)
        levels = np.where(levels == image.info.get("transparency"), 65535, levels)
        image = Image.fromarray((levels / 257).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    shown = image.convert("RGB")
    return ImageOps.grayscale(shown) if channels == 1 else shown


def is_grey(image: Image.Image) -> bool:
    """Returns whether the picture is stored without colour."""
    if image.mode in ("P", "PA"):
        return not np.ptp(np.reshape(image.getpalette() or [], (-1, 3)), axis=1).any()
    return Image.getmodebase(image.mode) == "L"
