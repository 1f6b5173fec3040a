"""Controls the device on which torch runs a model, its floating-point precision, and the global random seeds."""

# ruff: noqa: NPY002
import pickle
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from itertools import chain
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import AfterValidator, BeforeValidator

from adv_policies.runs.errors import UserError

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


def checked_device(given: object) -> str:
    """Returns the name of a device that was given to a function whose arguments pydantic does not check."""
    try:
        return _available(str(given).lower())
    except ValueError as error:
        raise UserError(f"device cannot be {given!r}. {error}.") from None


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
    with torch.inference_mode(False):  # Weights that are made in that mode cannot take part in a gradient.
        return deepcopy(model).to(wanted)


@contextmanager
def full_precision() -> Iterator[None]:
    """Turns off TF32 and autocast, whose rounding can make an attack seem to succeed where it does not."""
    backends: Any = torch.backends
    with ExitStack() as restore:
        # The public getters hide which settings are inherited, so restoring through them would pin those.
        restore.callback(backends._set_fp32_precision_state, backends._get_fp32_precision_state())
        # Torch has older and newer switches, and a model that reads one fails unless they agree.
        torch.set_float32_matmul_precision("highest")
        backends.cudnn.allow_tf32 = False
        for operation in (backends.cudnn.conv, backends.cudnn.rnn, backends.mkldnn.conv, backends.mkldnn.rnn):
            operation.fp32_precision = "ieee"
        for kind in ("cpu", "cuda"):
            if torch.is_autocast_enabled(kind):
                restore.enter_context(torch.autocast(kind, enabled=False))
        yield


def _torch_generators() -> list[torch.Generator]:
    """Returns torch's global generators. CUDA's are included only if it has started, as starting it takes seconds."""
    is_started = torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
    return [torch.default_generator, *(torch.cuda.default_generators if is_started else ())]


def generator_states() -> bytes:
    """Returns a value that changes whenever anything draws from the global generators of Python, numpy or torch."""
    of_torch = [generator.get_state().numpy().tobytes() for generator in _torch_generators()]
    return pickle.dumps((random.getstate(), np.random.get_state(), of_torch))


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds the global generators of Python, numpy and torch, CUDA's among them, and puts them back afterwards."""
    with ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed)
        for generator in _torch_generators():
            restore.callback(generator.set_state, generator.get_state())
            generator.manual_seed(seed)
        yield
