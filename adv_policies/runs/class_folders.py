"""A folder that has a folder of files for each class."""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path

from adv_policies.runs.errors import UserError
from adv_policies.runs.files import file_checksum
from adv_policies.runs.progress import say

SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}


def class_files(path: Path, suffixes: Collection[str], kind: str, example: str) -> list[Path]:
    """Returns the files in order, relative to `path`. Other files are named, and left out."""
    found, strays = list[Path](), list[Path]()
    for name in sorted(file.relative_to(path) for file in _entries(path)):
        is_wanted = len(name.parts) > 1 and name.suffix.lower() in suffixes and not any(map(_is_hidden, name.parts))
        # A link that leads nowhere is kept, so that reading it names the fault. Reading a pipe would never end.
        is_special = is_wanted and (path / name).exists() and not (path / name).is_file()
        (found if is_wanted and not is_special else strays).append(name)
    if found and all(len(name.parts) > 2 and name.parts[0].lower() in SPLITS for name in found):
        example_split = path / found[0].parts[0]
        raise UserError(
            f"The folders in {path} are splits of the data, not classes. Give one, such as {example_split}."
        )
    if not found:
        raise UserError(f"{path} has no {kind} in class folders, such as {path / example}.")
    if strays:
        more = f" and {len(strays) - 5:,} more" * (len(strays) > 5)
        say(f"Left out, as no {kind} in a class folder: {', '.join(map(str, strays[:5]))}{more}")
    return found


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX"))


def _entries(path: Path) -> Iterator[Path]:
    """Yields all but the folders. A class folder may be a link, and one that cannot be listed is refused."""

    def refuse(error: OSError) -> None:
        if not any(map(_is_hidden, Path(error.filename).relative_to(path).parts)):
            raise UserError(f"Cannot read the folder {error.filename}: {error.strerror}.") from error

    for _, folders, files in islice(path.walk(on_error=refuse, follow_symlinks=True), 1):
        yield from (path / name for name in files)
        for top in folders:
            yield from (folder / name for folder, _, names in (path / top).walk(on_error=refuse) for name in names)


def folder_checksum(path: Path, names: Sequence[str]) -> str:
    whole = hashlib.sha256()
    for name in names:
        whole.update(f"{name!r} {file_checksum(path / name)}".encode())
    return whole.hexdigest()
