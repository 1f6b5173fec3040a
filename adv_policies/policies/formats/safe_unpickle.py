"""Reads a pickle without calling or importing anything that it names."""

import io
import pickle
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np


class UnsafePickleError(ValueError):
    """The pickle holds something that only its own code could rebuild."""


class Stub(dict[Any, Any]):
    """A harmless placeholder for an object of the class, or a call of the function, that `path` names."""

    path: ClassVar[str]
    arguments: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *arguments: Any) -> Stub:
        made = super().__new__(cls)
        made.arguments = arguments
        return made

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    def extend(self, items: Any) -> None:
        pass


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[Stub]:
        return type(name, (Stub,), {"path": f"{module}.{name}"})


def read_stubs(content: bytes) -> Any:
    """Unpickles `content`, with a `Stub` in place of every object that would need code to build."""
    try:
        return _Unpickler(io.BytesIO(content)).load()
    except (pickle.UnpicklingError, EOFError, AttributeError, TypeError, LookupError, MemoryError) as error:
        raise UnsafePickleError(f"a damaged pickle ({error})") from error


def rebuild(value: Any, builders: Mapping[str, Callable[[Any], Any]], classes: Callable[[str], type]) -> Any:
    """Rebuilds containers and arrays. `builders` rebuild other objects from their state, by the name of their class."""

    recurse = partial(rebuild, builders=builders, classes=classes)
    if isinstance(value, type) and issubclass(value, Stub):
        return classes(value.path)
    if isinstance(value, Stub):
        name = type(value).__name__
        if value.path.startswith("numpy."):
            return _numpy_value(value)
        if name in builders:
            return builders[name](value.state)
        if name != "OrderedDict":
            raise UnsafePickleError("code of its own" if value.path.startswith("cloudpickle.") else value.path)
    if isinstance(value, dict):
        return {key: recurse(part) for key, part in value.items()}
    return type(value)(map(recurse, value)) if isinstance(value, list | tuple) else value


def _numpy_value(value: Stub) -> Any:
    match type(value).__name__, value.arguments, value.state:
        case "dtype", (str(code), *_), (_, "<" | ">" | "|" | "=" as byte_order, *_) if np.dtype(code).kind in "biuf":
            return np.dtype(code).newbyteorder(byte_order)
        case "scalar", (Stub() as dtype, bytes(content)), _:
            return np.frombuffer(content, _numpy_value(dtype))[0]
        case "_frombuffer", (content, Stub() as dtype, shape, "K", axes), _:
            return np.frombuffer(content, _numpy_value(dtype)).reshape(shape).transpose(axes).copy()
        case "_frombuffer", (content, Stub() as dtype, shape, order, *_), _:
            return np.frombuffer(content, _numpy_value(dtype)).reshape(shape, order=order).copy()
        case "_reconstruct", _, (_, shape, Stub() as dtype, by_column, content):
            return np.frombuffer(content, _numpy_value(dtype)).reshape(shape, order="F" if by_column else "C").copy()
    raise UnsafePickleError(value.path)
