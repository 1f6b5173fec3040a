"""Opens labelled pictures, from a folder of class folders or an array file."""

from collections.abc import Iterator
from pathlib import Path

from PIL import Image, ImageOps, UnidentifiedImageError

from adv_policies.perturb.images.array_files import ArrayFile
from adv_policies.perturb.images.pictures import MOST_PIXELS, Pictures
from adv_policies.runs.class_folders import class_files, folder_checksum
from adv_policies.runs.errors import UserError

FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "JPEG2000", "PPM")
"""Not all of Pillow's: some start another program."""
LONGEST_NAME = 240
"""In bytes. A file system allows 255, and the name of a picture's result is longer while it is being written."""


def open_pictures(path: Path) -> Pictures:
    if not path.exists():
        raise UserError(f"There is no {path}.")
    if not path.is_dir() and (path.suffix.lower() != ".npz" or not path.is_file()):
        raise UserError(f"{path} is neither a folder of class folders nor an .npz file. Use numpy.savez(x=…, y=…).")
    pictures = _Folder(path) if path.is_dir() else ArrayFile(path)
    for name in pictures.names:
        if any(len(part.encode(errors="replace")) > LONGEST_NAME for part in name.split("/")):
            raise UserError(f"The name {name} in {path} is too long to save a result under. The limit is 240 bytes.")
    return pictures


class _Folder(Pictures):
    is_folder = True

    def __init__(self, path: Path) -> None:
        suffixes = {suffix for suffix, kind in Image.registered_extensions().items() if kind in FORMATS}
        self._path, found = path, class_files(path, suffixes, "pictures", "cat/1.png")
        self.names, self.labels = [name.as_posix() for name in found], [name.parts[0] for name in found]

    def __iter__(self) -> Iterator[Image.Image]:
        return (_upright(self._path / name) for name in self.names)

    def checksum(self) -> str:
        return folder_checksum(self._path, self.names)


def _upright(file: Path) -> Image.Image:
    try:
        with Image.open(file, formats=FORMATS) as image:
            if image.width * image.height > MOST_PIXELS:
                raise ValueError(f"it has more than {MOST_PIXELS:,} pixels")
            # Pillow also uses mode I for a 16-bit PGM, which it scales to 65,535.
            if image.mode == "F" or (image.mode == "I" and image.format != "PPM"):
                raise ValueError(
                    "its floats, signed or 32-bit numbers do not say what is white. Save it in 8 or 16 bits"
                )
            return ImageOps.exif_transpose(image)
    except UnidentifiedImageError as error:
        raise UserError(f"Cannot read the picture {file}: it is damaged, or not {', '.join(FORMATS)}.") from error
    except Exception as error:  # Each of Pillow's decoders fails in its own way.
        raise UserError(f"Cannot read the picture {file}: {str(error).rstrip('.')}.") from error
