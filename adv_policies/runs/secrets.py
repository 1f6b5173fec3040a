"""Keeps passwords and tokens, which a user's game may take as arguments, out of every file."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

HIDDEN = "<hidden>"
SHORTEST_IN_TEXT = 4
"""Replacing a shorter secret wherever it occurs in a message would garble the message."""
LONG_KEY = 16
"""Under a name such as `wandb_key`, a shorter value is more likely the key of a dictionary."""

_ALWAYS = r"secret|pass(word|wd|phrase)|credential|authorization|cookie"
_ALWAYS += r"|(api|access|private|auth|session|licen[cs]e|signing|encryption|ssh)[_-]?key"
_IF_TEXT = r"(token|(^|[_.-])(auth|pwd|pass|bearer))s?([_-]?(id|value|\d+))?$"
"""A number under such a name, as in `start_token=3` or `n_pass=2`, is an ordinary setting."""
_IN_TEXT = re.compile(
    rf"(?:(?<=://)|(?:{_ALWAYS}|token|pwd|sig)=)(?P<secret>(?<=://)[^/\s@]+(?=@)|(?<==)[^&;\s]+)", re.IGNORECASE
)


def is_secret(name: object, value: object) -> bool:
    """Returns whether an argument's name marks its value as a secret."""
    if value is None or isinstance(value, bool):
        return False
    patterns = [_ALWAYS] if re.fullmatch(r"-?\d{1,6}", str(value)) else [_ALWAYS, _IF_TEXT]
    patterns += [r"(^|[_.-])key$"] if isinstance(value, str) and len(value) >= LONG_KEY else []
    return bool(re.search("|".join(patterns), str(name), re.IGNORECASE))


def without_secrets(value: Any, is_argument: bool = False) -> Any:
    """Returns a copy of some settings in which each secret among a game's arguments is replaced by `HIDDEN`."""
    if isinstance(value, Mapping):
        return {
            key: HIDDEN if _is_secret(key, inner, is_argument) else without_secrets(inner, is_argument or _is_args(key))
            for key, inner in value.items()
        }
    if is_argument and isinstance(value, list | tuple):
        return [without_secrets(inner, True) for inner in value]
    if is_argument and isinstance(value, str):
        return _IN_TEXT.sub(lambda found: found[0].removesuffix(found["secret"]) + HIDDEN, value)
    return value


def scrubbed(text: str, settings: Mapping[str, Any]) -> str:
    """Returns a message or a traceback without the secrets in `settings`, which the user's code may have quoted."""
    for secret in sorted(_secrets(settings, without_secrets(settings)), key=len, reverse=True):
        text = text.replace(secret, HIDDEN) if len(secret) >= SHORTEST_IN_TEXT else text
    return text


def _is_args(key: object) -> bool:
    return str(key).endswith("_args") or "_args." in str(key)


def _is_secret(key: object, value: object, is_argument: bool) -> bool:
    return (is_argument or _is_args(key)) and is_secret(key, value)


def _secrets(value: Any, shown: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _secrets(inner, shown[key] if isinstance(shown, Mapping) else shown)
    elif isinstance(value, list | tuple):
        for index, inner in enumerate(value):
            yield from _secrets(inner, shown if isinstance(shown, str) else shown[index])
    elif isinstance(shown, str) and HIDDEN in shown:
        yield from [str(value)] if shown == HIDDEN else [found["secret"] for found in _IN_TEXT.finditer(value)]
