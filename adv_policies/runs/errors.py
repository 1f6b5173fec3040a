"""Mistakes in what the user gave."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """The user can fix this, and the message says how. The command prints it alone and exits with status 2."""


def unknown(kind: str, name: object, choices: Iterable[str]) -> UserError:
    """The error for a name that is not among `choices`, with the nearest one or else all of them."""
    by_lowercase = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(str(name).lower(), by_lowercase, n=1)
    hint = (
        f"Did you mean {by_lowercase[nearest[0]]!r}?" if nearest else f"Choose from {', '.join(by_lowercase.values())}."
    )
    return UserError(f"Unknown {kind} {name!r}. {hint}")
