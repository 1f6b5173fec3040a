"""An example of a `Kind` for binary files, whose edits change a PNG file but not its picture."""

import struct
import zlib
from collections.abc import Iterator, Sequence

from adv_policies.perturb.discrete.kinds import Kind
from adv_policies.runs.errors import UserError

SIGNATURE = b"\x89PNG\r\n\x1a\n"
PADDING = b"paDd"
"""The name of the added chunk. In PNG, the cases of its letters mark it as optional, private and safe to copy."""
REMOVABLE = (b"tEXt", b"zTXt", b"iTXt", b"tIME", PADDING)


class PngChunks(Kind):
    """An edit adds an optional chunk of one repeated byte, or removes a chunk of text."""

    def __init__(self, sizes: Sequence[int] = (64, 512), fillers: bytes = bytes(range(0, 256, 15))) -> None:
        self._paddings = [bytes([filler]) * size for size in sizes for filler in fillers]

    def options(self, value: bytes) -> Sequence[bytes | slice]:
        return [*self._paddings, *(where for name, where in _chunks(value) if name in REMOVABLE)]

    def apply(self, value: bytes, option: bytes | slice) -> bytes:
        if isinstance(option, slice):
            return value[: option.start] + value[option.stop :]
        end, body = next(where.start for name, where in _chunks(value) if name == b"IEND"), PADDING + option
        return value[:end] + struct.pack(">I", len(option)) + body + struct.pack(">I", zlib.crc32(body)) + value[end:]

    def describe(self, value: bytes, option: bytes | slice) -> str:
        if isinstance(option, slice):
            return f"remove a {value[option][4:8].decode()} chunk"
        return f"add {len(option)} bytes of 0x{option[0]:02x}"


def _chunks(file: bytes) -> Iterator[tuple[bytes, slice]]:
    """Yields the name and position of each chunk, which consists of a length, a name, the data and a checksum."""
    start, name = len(SIGNATURE), b""
    while name != b"IEND":
        if not file.startswith(SIGNATURE) or start + 12 > len(file):
            raise UserError("An input is not the bytes of a whole PNG file.")
        length, name = struct.unpack_from(">I4s", file, start)
        yield name, slice(start, start := start + 12 + length)
