"""The `adv-policies` command. It imports nothing heavy until it has work to do, so that help is instant."""

import _thread
import gc
import signal
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from threading import Timer

from adv_policies.commands.help import COMMANDS, command_help, overview
from adv_policies.runs.errors import UserError, unknown
from adv_policies.runs.processes import supervised

DONE, FAILED, MISTAKE, CRASH, INTERRUPTED = 0, 1, 2, 3, 130
HELP_WORDS = {"-h", "--help", "help"}


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status. With no `arguments`, it runs `sys.argv` in a supervised process."""
    if arguments is None:
        return supervised(lambda: main(sys.argv[1:]), CRASH)
    try:
        return _dispatch(list(arguments))
    except UserError as error:
        print(f"adv-policies: {error}", file=sys.stderr)
        return MISTAKE
    except KeyboardInterrupt:
        print("adv-policies: Interrupted. The same command resumes the run.", file=sys.stderr)
        return INTERRUPTED
    except BaseException:  # A SystemExit too, which would otherwise choose the status.
        traceback.print_exc()
        return CRASH


def _interrupt_again(error: sys.UnraisableHookArgs) -> None:
    """Raises Ctrl-C again if Python dropped it, as Python does during a finaliser such as an environment's."""
    if error.exc_type is KeyboardInterrupt:
        Timer(0.05, _thread.interrupt_main, [signal.SIGTERM]).start()  # A background job ignores SIGINT.
    else:
        sys.__unraisablehook__(error)


@contextmanager
def _loading() -> Iterator[None]:
    """Pauses garbage collection during imports and freezes what they create, which would be slow to scan."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _dispatch(arguments: list[str]) -> int:
    words = [word for word in arguments if word not in HELP_WORDS]
    wants_help = words != arguments
    if " ".join(words[:2]) in COMMANDS:
        words[:2] = [" ".join(words[:2])]
    if not words:
        print(overview())
    elif words == ["--version"]:
        print(version("adv-policies"))
    elif words[0] not in COMMANDS:
        raise unknown("command", words[0], COMMANDS)
    elif wants_help:
        print(command_help(words[0]))
    else:
        with _loading():
            from adv_policies.commands.experiment import run_command
            from adv_policies.runs.naming import function_of

            function_of(words[0])
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        sys.unraisablehook = _interrupt_again
        sys.path.append("")  # For module:attribute. Last, so that no file here stands in for a library.
        if run_command(words[0], words[1:]).get("passed") is False:
            return FAILED
    return DONE
