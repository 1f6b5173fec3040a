"""Labelled pictures from a folder or an array file, one at a time, as a viewer shows them."""

import math
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray
from PIL import Image, ImageOps

from adv_policies.runs.class_folders import class_files, folder_checksum
from adv_policies.runs.errors import UserError
from adv_policies.runs.files import file_checksum

FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
"""Not all of Pillow's: some start another program."""
MOST_PIXELS = 2**26
ARRAY_NAMES = {"images": ("x", "images"), "labels": ("y", "labels")}


class Pictures(ABC):
    names: Sequence[str]
    labels: Sequence[str]
    """A folder's name, or a number."""
    is_folder = False

    @abstractmethod
    def __iter__(self) -> Iterator[Image.Image]: ...

    @abstractmethod
    def checksum(self) -> str: ...


def open_pictures(path: Path) -> Pictures:
    if not path.exists():
        raise UserError(f"There is no {path}.")
    if path.is_dir():
        return _Folder(path)
    if path.suffix.lower() != ".npz":
        raise UserError(f"{path} is neither a folder of class folders nor an .npz file. Use numpy.savez(x=…, y=…).")
    try:
        return _ArrayFile(path)
    except UserError:
        raise
    except (zipfile.BadZipFile, ValueError, EOFError, OSError) as error:
        raise UserError(f"Cannot read {path}: {error}") from error


def as_shown(image: Image.Image, channels: int) -> Image.Image:
    """Upright, in 8 bits, and on white where it is transparent."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # Pillow's own conversion clips 16 bits at 255.
        image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("L" if channels == 1 else "RGB")


class _Folder(Pictures):
    is_folder = True

    def __init__(self, path: Path) -> None:
        suffixes = {suffix for suffix, kind in Image.registered_extensions().items() if kind in FORMATS}
        self._path, found = path, class_files(path, suffixes, "pictures", "cat/1.png")
        self.names, self.labels = [name.as_posix() for name in found], [name.parts[0] for name in found]

    def __iter__(self) -> Iterator[Image.Image]:
        for file in (self._path / name for name in self.names):
            try:
                with Image.open(file, formats=FORMATS) as image:
                    if image.width * image.height > MOST_PIXELS or image.mode == "F":
                        raise ValueError(f"it holds floats, or more than {MOST_PIXELS:,} pixels")
                    image.load()
            except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
                raise UserError(f"Cannot read the picture {file}: {error}") from error
            yield image

    def checksum(self) -> str:
        return folder_checksum(self._path, self.names)


class _ArrayFile(Pictures):
    def __init__(self, path: Path) -> None:
        with np.load(path, allow_pickle=False) as arrays:
            keys = {key.lower(): key for key in arrays.files}
            images, labels = (next((keys[x] for x in names if x in keys), None) for names in ARRAY_NAMES.values())
            if not (images and labels):
                raise UserError(f"{path} holds {', '.join(arrays.files)}. It needs x and y, or images and labels.")
            classes = arrays[labels]
        self._path, self._member = path, f"{images}.npy"
        if classes.size != (count := next(self._read())[0]) or not count:
            raise UserError(f"{path} has {count:,} images, and labels of shape {classes.shape}. Each needs one.")
        self.labels = [f"{x:.15g}" if classes.dtype.kind in "biuf" else str(x) for x in classes.ravel().tolist()]
        self.names = [f"{label}/{number}" for number, label in enumerate(self.labels)]
        if odd := next((x for x in self.labels if not x or x.startswith(".") or {"/", "\\"} & set(x)), None):
            raise UserError(f"The label {odd!r} in {path} cannot name a folder.")

    def __iter__(self) -> Iterator[Image.Image]:
        for _, array in self._read():
            if array.ndim == 3 and array.shape[2] not in (1, 3, 4):
                array = array.transpose(1, 2, 0)
            if array.ndim != 2 and (array.ndim != 3 or array.shape[2] not in (1, 3, 4)):
                raise UserError(
                    f"An image in {self._path} has shape {array.shape}, not (h, w), (h, w, c) or (c, h, w)."
                )
            top = 1 if array.dtype.kind in "bf" else 65535 if array.dtype == np.uint16 else 255
            if not 0 <= array.min() <= array.max() <= top:
                raise UserError(f"{self._path} has {array.dtype} values outside 0 to {top}. Save them unnormalised.")
            pixels = (array * (255 / top)).round().astype(np.uint8)
            yield Image.fromarray(pixels[:, :, 0] if pixels.shape[2:] == (1,) else pixels)

    def checksum(self) -> str:
        return file_checksum(self._path)

    def _read(self) -> Iterator[tuple[int, NDArray[Any]]]:
        """Each image, with how many there are. `numpy.load` would hold them all in memory."""
        with zipfile.ZipFile(self._path) as archive, archive.open(self._member) as file:
            read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
            (count, *shape), is_fortran, dtype = read_header(file)
            if is_fortran or dtype.kind not in "biuf" or math.prod(shape) > MOST_PIXELS or not count:
                raise ValueError(f"its images must be numbers in C order, with up to {MOST_PIXELS:,} in each")
            for _ in range(count):
                yield count, np.frombuffer(file.read(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)
