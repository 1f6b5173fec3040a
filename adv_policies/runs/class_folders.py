"""Lists the files of a data set that has one folder for each class, such as spam/1.txt and ham/2.txt."""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path

from adv_policies.runs.archive import sha256
from adv_policies.runs.errors import UserError
from adv_policies.runs.files import file_checksum
from adv_policies.runs.progress import say

SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}


def class_files(path: Path, suffixes: Collection[str], kind: str, example: str) -> list[Path]:
    """Returns the sorted paths of the data files, relative to `path`, and tells the user which files are left out."""
    found, skipped = list[Path](), list[Path]()
    for name in sorted(file.relative_to(path) for file in _entries(path)):
        is_wanted = len(name.parts) > 1 and name.suffix.lower() in suffixes and not any(map(_is_hidden, name.parts))
        # A broken link is kept, so that reading it reports the fault. A pipe is left out, as reading it never ends.
        is_special = is_wanted and (path / name).exists() and not (path / name).is_file()
        (found if is_wanted and not is_special else skipped).append(name)
    if found and all(len(name.parts) > 2 and name.parts[0].lower() in SPLITS for name in found):
        split = path / found[0].parts[0]
        raise UserError(f"The folders in {path} are splits of the data, not classes. Give one, such as {split}.")
    if not found:
        raise UserError(f"{path} has no {kind} in class folders, such as {path / example}.")
    if skipped:
        more = f" and {len(skipped) - 5:,} more" * (len(skipped) > 5)
        say(f"Left out, as no {kind} in a class folder: {', '.join(map(str, skipped[:5]))}{more}")
    return found


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX"))


def _entries(path: Path) -> Iterator[Path]:
    """Yields every file below `path`. A class folder may be a link, and a folder that cannot be listed is refused."""

    def refuse(error: OSError) -> None:
        if not any(map(_is_hidden, Path(error.filename).relative_to(path).parts)):
            raise UserError(f"Cannot read the folder {error.filename}: {error.strerror}.") from error

    for _, folders, files in islice(path.walk(on_error=refuse, follow_symlinks=True), 1):
        yield from (path / name for name in files)
        for top in folders:
            yield from (folder / name for folder, _, names in (path / top).walk(on_error=refuse) for name in names)


def folder_checksum(path: Path, names: Sequence[str]) -> str:
    return sha256("".join(f"{name!r} {file_checksum(path / name)}" for name in names).encode())
