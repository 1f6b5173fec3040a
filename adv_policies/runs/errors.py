"""Mistakes in what the user gave."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from traceback import extract_tb


class UserError(ValueError):
    """The user can fix this, and the message says how. The command prints it alone and exits with status 2."""


class AnotherRunError(UserError):
    """The folder holds a run with other settings."""


class NotApplicableError(Exception):
    """A part of a report cannot be made for this game or policy. The message is the reason, as a clause."""


@contextmanager
def not_applicable_if_it_fails(reason: str) -> Iterator[None]:
    """Around a use of the user's code that it may never have been meant for, where it can fail in any way."""
    try:
        yield
    except NotApplicableError:
        raise
    except Exception as error:
        raised_in = Path(extract_tb(error.__traceback__)[-1].filename)
        if raised_in.is_relative_to(Path(__file__).parents[1]) and not isinstance(error, UserError):
            raise  # It is a bug of ours, which must not be hidden.
        last_line = str(error).strip().rpartition("\n")[2].rstrip(".")
        raise NotApplicableError(f"{reason} ({last_line or repr(error)})") from error


@contextmanager
def needing(extra: str, job: str) -> Iterator[None]:
    """Around the import of a package that comes with an extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UserError(f"{job} needs {error.name}: pip install 'adv-policies[{extra}]'") from error


def unknown(kind: str, name: object, choices: Iterable[str], in_short: str = "") -> UserError:
    """The error for a name that is not among `choices`, with the nearest one or else all of them."""
    by_lowercase = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(str(name).lower(), by_lowercase, n=1)
    listed = in_short or ", ".join(by_lowercase.values())
    hint = f"Did you mean {by_lowercase[nearest[0]]!r}?" if nearest else f"Choose from {listed}."
    return UserError(f"Unknown {kind} {name!r}. {hint}")
