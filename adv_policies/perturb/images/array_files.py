"""Reads labelled images from an .npz file, one at a time and without unpickling anything."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray
from PIL import Image

from adv_policies.perturb.class_order import label_name
from adv_policies.perturb.images.pictures import MAX_PIXELS, Pictures
from adv_policies.runs.errors import UserError
from adv_policies.runs.files import file_checksum

ARRAY_NAMES = ("x", "images"), ("y", "labels")
CHANNEL_COUNTS = 1, 3, 4
MAX_ARRAY_BYTES = 2**32
"""The size limit for labels and for images in Fortran order, which must be read into memory whole."""


class ArrayFile(Pictures):
    def __init__(self, path: Path) -> None:
        self._path = path
        with self._opened() as archive:
            members = {name.removesuffix(".npy").lower(): name for name in archive.namelist()}
            images, labels = (next((members[x] for x in names if x in members), None) for names in ARRAY_NAMES)
            if not (images and labels):
                raise UserError(f"{path} holds {', '.join(members)}. It needs x and y, or images and labels.")
            with archive.open(images) as file:
                shape, _, dtype = _read_header(file)
            self._member, classes = images, _read_array(archive, labels)
        if dtype.kind not in "biuf" or math.prod(shape[1:]) > MAX_PIXELS:
            raise UserError(f"The images in {path} must be numbers, with up to {MAX_PIXELS:,} in each.")
        self.channels_first = self._has_channels_first(shape)
        if classes.size != shape[0] or not classes.size:
            raise UserError(f"{path} has {shape[0]:,} images, and labels of shape {classes.shape}. Each needs one.")
        if classes.dtype.kind == "f" and not np.isfinite(classes).all():
            raise UserError(f"Image {np.isfinite(classes).argmin()} in {path} has no label: it is not a finite number.")
        self.labels = [label_name(label) for label in classes.ravel().tolist()]
        self.names = [f"{label}/{number}" for number, label in enumerate(self.labels)]
        for label in set(self.labels):
            if not label or label.startswith(".") or {"/", "\\", "\0"} & set(label):
                raise UserError(f"The label {label!r} in {path} cannot name a folder.")

    def __iter__(self) -> Iterator[Image.Image]:
        for array in self._arrays():
            white = 1 if array.dtype.kind in "bf" else 65535 if array.dtype.str[1:] == "u2" else 255
            if not 0 <= array.min() <= array.max() <= white:
                raise UserError(
                    f"{self._path} has {array.dtype} values outside 0 to {white}. Save them unnormalised, as uint8 "
                    "from 0 to 255 or as floats from 0 to 1."
                )
            pixels = (array.astype(float) * (255 / white)).round().astype(np.uint8)
            pixels = pixels.transpose(1, 2, 0) if self.channels_first else pixels
            yield Image.fromarray(pixels[:, :, 0] if pixels.shape[2:] == (1,) else pixels)

    def checksum(self) -> str:
        return file_checksum(self._path)

    def _has_channels_first(self, whole: tuple[int, ...]) -> bool:
        shape = whole[1:]
        is_first, is_last = (len(shape) == 3 and shape[axis] in CHANNEL_COUNTS for axis in (0, -1))
        if not all(shape) or not (len(shape) == 2 or is_first or is_last):
            raise UserError(
                f"The images in {self._path} have the shape {whole}, not (n, h, w), (n, h, w, c) or (n, c, h, w)."
            )
        # Where either end could be the channels, a square picture is the likelier one.
        return is_first and (not is_last or shape[0] != shape[1] == shape[2])

    def _arrays(self) -> Iterator[NDArray[Any]]:
        """Yields one image at a time, where `numpy.load` would hold them all in memory."""
        with self._opened() as archive, archive.open(self._member) as file:
            (count, *shape), is_fortran, dtype = _read_header(file)
            if is_fortran:
                yield from _read_array(archive, self._member)
            else:
                for _ in range(count):
                    yield np.frombuffer(file.read(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)

    @contextmanager
    def _opened(self) -> Iterator[zipfile.ZipFile]:
        try:
            with zipfile.ZipFile(self._path) as archive:
                yield archive
        except UserError:
            raise
        except (zipfile.BadZipFile, zlib.error, TokenError, ValueError, EOFError, RuntimeError, OSError) as error:
            raise UserError(f"Cannot read {self._path}, which is cut off, damaged or no .npz file: {error}") from error


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    return (npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0)(file)


def _read_array(archive: zipfile.ZipFile, member: str) -> NDArray[Any]:
    with archive.open(member) as file:
        shape, _, dtype = _read_header(file)
        name = f"{member.removesuffix('.npy')} in {archive.filename}"
        if dtype.hasobject:
            raise UserError(
                f"{name} holds Python objects, which can run code. Save it with .astype(str) or as numbers."
            )
        if math.prod(shape) * dtype.itemsize > MAX_ARRAY_BYTES:
            raise UserError(f"{name} is over 4 GiB, the limit for labels and for images in Fortran order.")
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)
