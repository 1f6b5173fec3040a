"""Opens a text file, which may be compressed, and finds its encoding and checksum."""

import codecs
import hashlib
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import charset_normalizer
from pandas.io.common import get_handle, infer_compression

from adv_policies.runs.errors import UserError
from adv_policies.runs.progress import say

LARGEST_BYTES, BLOCK_BYTES = 2**31, 2**20
UTF_8 = "utf-8-sig"
"""This codec reads UTF-8 with or without a byte-order mark."""
OTHER_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "cp1251", "cp932", "gb18030", "cp949"]
"""One code page for each script. Given several, charset_normalizer often takes Western text for Central European."""
DAMAGE = OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError

Opener = Callable[[], AbstractContextManager[IO[bytes]]]


@dataclass(frozen=True)
class Source:
    """Text that can be read several times, so that a large file is never held in memory beside its table."""

    path: Path
    open: Opener
    encoding: str
    checksum: str
    has_quotes: bool
    is_plain: bool
    """Whether `path` holds the text as it is, uncompressed."""

    @classmethod
    def of(cls, path: Path, encoding: str | None, opener: Opener | None = None) -> Source:
        is_plain, opener = not (opener or infer_compression(path, "infer")), opener or _unchanging(path)
        checksum, size, has_quotes, undecoded = hashlib.sha256(), 0, False, b""
        with opener() as file:
            while block := file.read(BLOCK_BYTES) + file.readline(BLOCK_BYTES * 16):
                checksum.update(block if size else block.removeprefix(codecs.BOM_UTF8))
                check_size(path, size := size + len(block))
                has_quotes = has_quotes or b'"' in block
                undecoded = undecoded or (b"" if encoding or _is_utf_8(block) else block)
        encoding = _known(encoding) if encoding else _guessed(path, undecoded) if undecoded else UTF_8
        return cls(path, opener, encoding, checksum.hexdigest(), has_quotes, is_plain)

    @contextmanager
    def text(self, newline: str | None = "") -> Iterator[IO[str]]:
        with self.open() as file, self.decoding():
            yield io.TextIOWrapper(file, self.encoding, newline=newline)

    @contextmanager
    def decoding(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError as error:
            raise UserError(f"{self.path} is not text in {self.encoding} ({error}). Give its encoding.") from None


def check_size(path: Path, size: int) -> None:
    if size > LARGEST_BYTES:
        raise UserError(f"{path} holds more than 2 GiB, which is the limit for data.")


@contextmanager
def read_errors_reported(path: Path, *errors: type[Exception]) -> Iterator[None]:
    """Turns the errors of a missing or damaged file, and any other `errors`, into a message."""
    expected: tuple[type[Exception], ...] = (*DAMAGE, *errors)
    try:
        yield
    except UserError:
        raise
    except expected as error:
        cause = getattr(error, "strerror", None)
        cause = cause or f"It is cut off, damaged or not what its name says ({str(error).strip().rstrip('.')})"
        raise UserError(f"Cannot read {path}: {cause}.") from error


def _unchanging(path: Path) -> Opener:
    def stamp() -> tuple[int, int]:
        return (found := path.stat()).st_size, found.st_mtime_ns

    with read_errors_reported(path):
        check_size(path, (first := stamp())[0])

    @contextmanager
    def opener() -> Iterator[IO[bytes]]:
        with ExitStack() as stack:
            # These are for an archive with a password, one with several files, and a format that needs a library.
            with read_errors_reported(path, RuntimeError, ValueError, ImportError):
                if stamp() != first:
                    raise UserError(f"{path} has changed since the run began. Run the command again.")
                file = stack.enter_context(get_handle(path, "rb", compression="infer", is_text=False)).handle
            with read_errors_reported(path):
                yield file

    return opener


def _is_utf_8(block: bytes) -> bool:
    """Returns whether the bytes are valid UTF-8, which charset_normalizer can get wrong if there are many symbols."""
    try:
        return block.isascii() or bool(block.decode())
    except UnicodeDecodeError:
        return False


def _known(encoding: str) -> str:
    try:
        "".encode(encoding)
        return UTF_8 if codecs.lookup(encoding).name == "utf-8" else encoding
    except LookupError, UnicodeError:
        raise UserError(f"Unknown encoding {encoding!r}. Give a name that Python knows, such as cp1250.") from None


def _guessed(path: Path, block: bytes) -> str:
    # charset_normalizer samples a few places, which could all be ASCII. UTF-16 cannot be split into lines as bytes.
    sample = block[:BLOCK_BYTES] if b"\0" in block else b"\n".join(x for x in block.splitlines() if not x.isascii())
    found = charset_normalizer.from_bytes(sample, cp_isolation=OTHER_ENCODINGS, preemptive_behaviour=False).best()
    if found is None:
        raise UserError(f"{path} is not text, or its encoding cannot be guessed. Give encoding, such as cp1250.")
    if not found.bom:
        example = next((word for word in re.split(r"[\s,;|]", str(found)) if not word.isascii()), "")
        say(f"{path} is read as {found.encoding}, with words such as {example[:40]!r}. If wrong, give encoding.")
    return found.encoding
