"""Where torch runs a model, and how exactly."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from itertools import chain
from typing import Annotated, Any

import torch
from pydantic import AfterValidator, BeforeValidator

AUTO = "auto"
CPU = torch.device("cpu")


def _available(name: str) -> str:
    try:
        if name != AUTO:
            torch.zeros(1, device=name).tolist()
    except (RuntimeError, AssertionError, ImportError) as error:  # A build without CUDA fails an assertion.
        reason = str(error).splitlines()[0].partition(". ")[0].rstrip(".")
        raise ValueError(f"Give auto, cpu, or a GPU that this machine has, such as cuda:0 ({reason})") from None
    return name


Device = Annotated[str, BeforeValidator(lambda given: str(given).lower()), AfterValidator(_available)]
"""The `device` key: auto, or a name that torch knows and that works on this machine."""


def device_of(model: object) -> torch.device:
    """Returns the device of a torch module's weights, and the CPU for anything else."""
    tensors = chain(model.parameters(), model.buffers()) if isinstance(model, torch.nn.Module) else ()
    return next((tensor.device for tensor in tensors), CPU)


def fastest_device(wanted: str = AUTO) -> torch.device:
    """Returns where to put a large model that we load ourselves: with auto, on a GPU if there is one."""
    return torch.device(wanted if wanted != AUTO else "cuda" if torch.cuda.is_available() else "cpu")


def on_device[Model](model: Model, wanted: str) -> Model:
    """Returns the user's model, or a copy of it if they want it run elsewhere. With auto, it runs where it is."""
    if wanted == AUTO or not isinstance(model, torch.nn.Module):
        return model
    if device_of(model) == torch.empty(0, device=wanted).device:
        return model
    return deepcopy(model).to(wanted)


@contextmanager
def full_precision() -> Iterator[None]:
    """Turns off TF32 and autocast, whose rounding can make an attack seem to succeed where it does not."""
    backends: tuple[Any, ...] = torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.cudnn.rnn
    with ExitStack() as restore:
        for backend in backends:
            restore.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
            backend.fp32_precision = "ieee"
        for kind in ("cpu", "cuda"):
            if torch.is_autocast_enabled(kind):
                restore.enter_context(torch.autocast(kind, enabled=False))
        yield
