"""Keeps passwords and tokens, which a user's game may take as arguments, out of every file."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

HIDDEN = "<hidden>"
SHORTEST_IN_TEXT = 4
"""Replacing a shorter secret wherever it occurs in a message would garble the message."""

_SECRET_NAME = re.compile(
    r"(token|secrets?|pass(word|wd|phrase)|credentials?|authorization|cookie"
    r"|(api|access|secret|private|auth|session|licen[cs]e|signing|encryption|ssh)[_-]?key"
    r"|(^|[_.-])(auth|pwd|pass|bearer)|[_-]api[_-]?keys)([_-]?(id|\d+))?$",
    re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"(?<=://)[^/\s@]+(?=@)")


def is_secret_name(name: object) -> bool:
    return bool(_SECRET_NAME.search(str(name)))


def without_secrets(value: Any, is_argument: bool = False) -> Any:
    """Returns a copy of some settings in which each secret among a game's arguments is replaced by `HIDDEN`."""
    if isinstance(value, Mapping):
        return {
            key: HIDDEN if _is_secret(key, inner, is_argument) else without_secrets(inner, is_argument or _is_args(key))
            for key, inner in value.items()
        }
    if is_argument and isinstance(value, list | tuple):
        return [without_secrets(inner, True) for inner in value]
    return _URL_PASSWORD.sub(HIDDEN, value) if is_argument and isinstance(value, str) else value


def scrubbed(text: str, settings: Mapping[str, Any]) -> str:
    """Returns a message or a traceback without the secrets in `settings`, which the user's code may have quoted."""
    for secret in sorted(_secrets(settings, without_secrets(settings)), key=len, reverse=True):
        text = text.replace(secret, HIDDEN) if len(secret) >= SHORTEST_IN_TEXT else text
    return text


def _is_args(key: object) -> bool:
    return str(key).endswith("_args") or "_args." in str(key)


def _is_secret(key: object, value: object, is_argument: bool) -> bool:
    return (is_argument or _is_args(key)) and is_secret_name(key) and value is not None and not isinstance(value, bool)


def _secrets(value: Any, shown: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _secrets(inner, shown[key] if isinstance(shown, Mapping) else shown)
    elif isinstance(value, list | tuple):
        for index, inner in enumerate(value):
            yield from _secrets(inner, shown if isinstance(shown, str) else shown[index])
    elif isinstance(shown, str) and HIDDEN in shown:
        yield from [str(value)] if shown == HIDDEN else _URL_PASSWORD.findall(value)
