"""File checksums, and atomic writes, which leave either the old file or the whole new file if the process dies."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from adv_policies.runs.errors import UserError

PARTIAL = ".partial-"


def file_checksum(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def check_writable(out: Path | None) -> None:
    """Refuses an `out` that cannot be written, and creates nothing. Call it before any slow preparation."""
    path = out.expanduser() if out else Path("runs")
    nearest = next(folder for folder in (path, *path.parents) if folder.exists(follow_symlinks=False))
    try:
        tempfile.TemporaryFile(dir=nearest, prefix=PARTIAL).close()
    except OSError as error:
        raise UserError(f"Cannot use {path} as out: {error.strerror}.") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to, with the same suffix, which then takes the place of `path`."""
    partial = path.with_name(PARTIAL + path.name)
    try:
        yield partial
        with partial.open("r+b") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def copy_file(source: Path, path: Path) -> None:
    with replacing(path) as partial:
        shutil.copyfile(source, partial)


def write_json(path: Path, content: object, indent: int | None = 2) -> None:
    """Writes a JSON file atomically. With `indent=None` this is several times as fast."""
    with replacing(path) as partial:
        partial.write_text(json.dumps(content, indent=indent, allow_nan=False) + "\n", encoding="utf-8")
