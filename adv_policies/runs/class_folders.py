"""A folder that has a folder of files for each class."""

import hashlib
from collections.abc import Collection, Sequence
from pathlib import Path

from adv_policies.runs.errors import UserError
from adv_policies.runs.files import file_checksum
from adv_policies.runs.progress import say


def class_files(path: Path, suffixes: Collection[str], kind: str, example: str) -> list[Path]:
    """Relative to `path`, in order. Other files are named, and left out."""
    found, strays = list[Path](), list[Path]()
    # A glob would not enter a class folder that is a link.
    files = (file for top in path.iterdir() for file in (top.rglob("*") if top.is_dir() else [top]))
    for name in sorted(file.relative_to(path) for file in files if not file.is_dir()):
        is_hidden = any(part.startswith((".", "__MACOSX")) for part in name.parts)
        (found if len(name.parts) > 1 and name.suffix.lower() in suffixes and not is_hidden else strays).append(name)
    if not found:
        raise UserError(f"{path} has no {kind} in class folders, such as {path / example}.")
    if strays:
        more = f" and {len(strays) - 5:,} more" * (len(strays) > 5)
        say(f"Left out, as no {kind} in a class folder: {', '.join(map(str, strays[:5]))}{more}")
    return found


def folder_checksum(path: Path, names: Sequence[str]) -> str:
    whole = hashlib.sha256()
    for name in names:
        whole.update(f"{name!r} {file_checksum(path / name)}".encode())
    return whole.hexdigest()
