"""The exceptions for mistakes in the user's input, and functions that raise them with helpful messages."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from traceback import extract_tb


class UserError(ValueError):
    """A mistake that the user can fix. The command prints the message without a traceback and exits with status 2."""


class AnotherRunError(UserError):
    """The folder holds a run with other settings."""


class NotApplicableError(Exception):
    """A part of a report cannot be made for this game or policy. The message is the reason, as a clause."""


@contextmanager
def not_applicable_if_it_fails(reason: str) -> Iterator[None]:
    """Turns any failure of the user's code into `NotApplicableError`, for a use that the code may not support."""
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
    """Turns a failed import of an optional package into a message that names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UserError(f"{job} needs {error.name}: pip install 'adv-policies[{extra}]'") from error


def unknown(kind: str, name: object, choices: Iterable[str], in_short: str = "") -> UserError:
    """Returns the error for a name that is not among `choices`. It suggests the nearest choice, or lists them all."""
    by_lowercase = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(str(name).lower(), by_lowercase, n=1)
    listed = in_short or ", ".join(by_lowercase.values())
    hint = f"Did you mean {by_lowercase[nearest[0]]!r}?" if nearest else f"Choose from {listed}."
    return UserError(f"Unknown {kind} {name!r}. {hint}")
