"""The function behind a command."""

from collections.abc import Callable
from typing import Any

import adv_policies


def function_of(command: str) -> Callable[..., dict[str, Any]]:
    return getattr(adv_policies, command.replace(" ", "_"))  # type: ignore[no-any-return]
