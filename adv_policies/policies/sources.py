"""Lets a file name another policy, and loads that policy again only if it is unchanged and safe to load.

A file must never run code that the user did not choose. It may therefore name the user's code only if this process has
been given that code, or if the file was written on this machine, as with Jupyter's trusted notebooks.
"""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import pooch

from adv_policies.runs.archive import sha256
from adv_policies.runs.files import file_checksum
from adv_policies.runs.naming import weights_checksum

_given: WeakValueDictionary[tuple[str, int], Any] = WeakValueDictionary()
"""The objects that this process was given as policies, by name. The package does not keep them alive."""
_given_names: set[str] = set()
_named_by_files: dict[int, Any] = {}
"""Objects that a saved file names. They are kept alive, because an object such as a lambda cannot be imported."""


def note_given(name: str, given: Any) -> None:
    if isinstance(given, str):
        _given_names.add(name)
    else:
        with suppress(TypeError):  # Some objects cannot be referred to weakly.
            _given[name, id(given)] = given


def trust(file: Path, name: str, given: Any) -> None:
    """Records that `file`, which names the user's code, was written here."""
    if not isinstance(given, str):
        _named_by_files[id(given)] = name, given
        return
    with suppress(OSError):  # With no cache to write in, the user has to give the code again.
        (mark := _mark(file)).parent.mkdir(parents=True, exist_ok=True)
        mark.touch()


def trusted(file: Path, name: str) -> Iterator[Any]:
    """Yields each piece of code that `file` may mean by this name, with the latest objects first."""
    objects = [*_named_by_files.values(), *((known, given) for (known, _), given in _given.items())]
    yield from (given for known, given in reversed(objects) if known == name)
    if name in _given_names or _mark(file).exists():
        yield name


def code_checksum(code: Any) -> str:
    """Returns a checksum of the text of a function or of an object's class, and of any weights."""
    text = ""
    with suppress(OSError, TypeError):  # Code that was typed at a prompt, or compiled, has no text.
        text = inspect.getsource(code if inspect.isroutine(code) else type(code))
    is_the_users = not getattr(code, "__module__", "").startswith(
        ("adv_policies.", "stable_baselines3.", "sb3_contrib.", "torch.")
    )
    return sha256((text * is_the_users + weights_checksum(code)).encode())


def _mark(file: Path) -> Path:
    return Path(pooch.os_cache("adv-policies"), "trusted", file_checksum(file))
