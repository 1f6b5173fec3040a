"""Stores arrays and a JSON header in one safetensors file, with a format name and version and no runnable code."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from adv_policies.runs.errors import UserError
from adv_policies.runs.files import replacing

Arrays = dict[str, NDArray[Any]]
LARGEST_BYTES = 2**30


@dataclass(frozen=True)
class Format:
    name: str
    version: int

    def write(self, path: Path, header: Mapping[str, Any], arrays: Arrays) -> None:
        # One metadata entry, because safetensors orders several at random and equal runs should give equal files.
        metadata = {"adv-policies": json.dumps({"format": self.name, "version": self.version, **header})}
        with replacing(path) as partial:
            partial.write_bytes(save({name: np.array(array, order="C") for name, array in arrays.items()}, metadata))

    def read(self, path: Path) -> tuple[dict[str, Any], Arrays]:
        if path.stat().st_size > LARGEST_BYTES:
            raise UserError(f"{path} is larger than 1 GiB, the limit for a {self.name} file.")
        try:
            with safe_open(path, framework="numpy") as file:
                if (found := (header := _header(file)).get("format")) != self.name:
                    what = f"holds an adv-policies {found}" if found else "is a safetensors file"
                    raise UserError(f"{path} {what}, but not an adv-policies {self.name}.")
                self.check_version(path, header.get("version"))
                return header, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except (SafetensorError, OSError, json.JSONDecodeError) as error:
            raise UserError(f"{path} is truncated, damaged or not an adv-policies {self.name} ({error}).") from error

    def is_of(self, path: Path) -> bool:
        with suppress(SafetensorError, OSError, json.JSONDecodeError), safe_open(path, framework="numpy") as file:
            return _header(file).get("format") == self.name
        return False

    def check_version(self, path: Path, version: object) -> None:
        if version not in range(1, self.version + 1):
            raise UserError(
                f"{path} has version {version} of the {self.name} format, and this release reads up to version "
                f"{self.version}. Upgrade adv-policies."
            )


def _header(file: Any) -> dict[str, Any]:
    header = json.loads((file.metadata() or {}).get("adv-policies", "{}"))
    return header if isinstance(header, dict) else {}


def under(prefix: str, arrays: Mapping[str, Any]) -> Arrays:
    """Returns arrays or tensors as numpy arrays, each named `prefix/name`."""
    return {f"{prefix}/{name}": np.asarray(array) for name, array in arrays.items()}


def from_under(prefix: str, arrays: Arrays) -> Arrays:
    return {name.removeprefix(f"{prefix}/"): array for name, array in arrays.items() if name.startswith(f"{prefix}/")}


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
