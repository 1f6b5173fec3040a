"""Opens labelled pictures, from a folder of class folders or an array file."""

from collections.abc import Iterator
from pathlib import Path

from PIL import Image, ImageOps, UnidentifiedImageError

from adv_policies.perturb.images.array_files import ArrayFile
from adv_policies.perturb.images.pictures import MAX_PIXELS, Pictures
from adv_policies.runs.class_folders import class_files, folder_checksum
from adv_policies.runs.errors import UserError

FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "JPEG2000", "PPM")
"""The formats that may be read. Some of Pillow's other formats start an external program."""
MAX_NAME_BYTES = 240
"""The limit on a file name, in bytes. File systems allow 255, and a result's temporary name is a little longer."""


def open_pictures(path: Path) -> Pictures:
    if not path.exists():
        raise UserError(f"There is no {path}.")
    if not path.is_dir() and (path.suffix.lower() != ".npz" or not path.is_file()):
        raise UserError(f"{path} is neither a folder of class folders nor an .npz file. Use numpy.savez(x=…, y=…).")
    pictures = _Folder(path) if path.is_dir() else ArrayFile(path)
    for name in pictures.names:
        if any(len(part.encode(errors="replace")) > MAX_NAME_BYTES for part in name.split("/")):
            raise UserError(f"The name {name} in {path} is too long to save a result under. The limit is 240 bytes.")
    return pictures


class _Folder(Pictures):
    is_folder = True

    def __init__(self, path: Path) -> None:
        suffixes = {suffix for suffix, kind in Image.registered_extensions().items() if kind in FORMATS}
        self._path, found = path, class_files(path, suffixes, "pictures", "cat/1.png")
        self.names, self.labels = [name.as_posix() for name in found], [name.parts[0] for name in found]

    def __iter__(self) -> Iterator[Image.Image]:
        return (_read_upright(self._path / name) for name in self.names)

    def checksum(self) -> str:
        return folder_checksum(self._path, self.names)


def _read_upright(file: Path) -> Image.Image:
    try:
        with Image.open(file, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"it has more than {MAX_PIXELS:,} pixels")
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
