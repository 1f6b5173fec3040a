"""Speeds up the input gradient of a greyscale model's first convolution on a CPU.

Torch's kernel vectorises over the input channels, so with one channel it takes half of a small model's whole pass.
The equivalent depthwise convolution vectorises over the output channels.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, given: Tensor, output: Tensor, layer: nn.Conv2d) -> Tensor:
        context.layer = layer
        context.mark_dirty(output)  # The output is returned uncopied, and a ReLU may then change it in place.
        return output

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        layer = context.layer
        padding = [size - 1 - pad for size, pad in zip(layer.kernel_size, layer.padding, strict=True)]
        spread = nn.functional.conv2d(gradient, layer.weight.flip(2, 3), padding=padding, groups=layer.out_channels)
        return spread.sum(dim=1, keepdim=True), None, None


@contextmanager
def fast_single_channel_gradient(model: object, inputs: Tensor) -> Iterator[None]:
    """Uses the faster backward pass within the block. The affected layers' weights receive no gradient."""
    with ExitStack() as hooks:
        if isinstance(model, nn.Module) and inputs.requires_grad and inputs.is_cpu:
            for layer in filter(_is_plain_and_grey, model.modules()):
                hooks.enter_context(layer.register_forward_hook(_depthwise_hook, prepend=True))
        yield


def _is_plain_and_grey(layer: nn.Module) -> bool:
    if type(layer) is not nn.Conv2d or layer.in_channels != 1 or isinstance(layer.padding, str):
        return False
    fits = all(int(pad) < size for pad, size in zip(layer.padding, layer.kernel_size, strict=True))
    return fits and layer.stride == layer.dilation == (1, 1) and layer.padding_mode == "zeros"


def _depthwise_hook(layer: nn.Module, given: tuple[Tensor, ...], output: Tensor) -> Tensor:
    if not given or output.ndim != 4 or output.dtype != given[0].dtype:
        return output
    return _Depthwise.apply(given[0], output.detach(), layer)  # type: ignore[no-any-return]
