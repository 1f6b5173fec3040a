"""Grad-CAM (Selvaraju et al., 2017), in a form that can itself be differentiated."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from adv_policies.perturb.arrays import Array, as_tensor
from adv_policies.perturb.classifiers import Classification, Outputs, logits_of
from adv_policies.runs.errors import UserError, unknown

MIN_POSITIONS, ATTENTION = 4, "an attention starts"
REPEAT_TOLERANCE = 1e-3
"""How far two maps of one input may differ, as a share of the peak. On a GPU, sums are taken in no fixed order."""


class Explained(NamedTuple):
    logits: Tensor
    evidence: Tensor
    """The weighted sum of the activations at each position in the layer. The Grad-CAM map is its positive part."""

    @classmethod
    def joined(cls, parts: Iterable[Explained], rows: int) -> Explained:
        """Concatenates the parts as they arrive. Keeping small tensors among large ones would fragment memory."""
        whole, start = None, 0
        for part in parts:
            whole = whole or cls(*(x.new_empty(rows, *x.shape[1:]) for x in part))
            whole.logits[start : (stop := start + len(part.logits))], whole.evidence[start:stop] = part
            start = stop
        assert whole is not None
        return whole


@dataclass(frozen=True)
class GradCam:
    model: nn.Module
    layer: str
    outputs: Outputs

    @classmethod
    def of(cls, model: Any, x: Array, layer: str | None = None, outputs: Outputs | None = None) -> GradCam:
        """Explains `layer`: by default the end of the last convolution's block, or the last norm before attention."""
        if not isinstance(model, nn.Module):
            raise UserError("Grad-CAM looks inside the model, so it must be a torch module.")
        x = _as_input(model, x)
        modules, ran = dict(model.named_modules()), list[tuple[str, Any]]()
        if layer is not None and layer not in modules:
            raise unknown("layer", layer, modules, "the model's named_modules()")
        with ExitStack() as hooks:
            for name, module in modules.items():
                if layer is None and "Attention" in type(module).__name__:
                    hooks.enter_context(module.register_forward_pre_hook(lambda *_: ran.append((ATTENTION, None))))
                elif name == layer or (layer is None and not any(module.children())):
                    hooks.enter_context(module.register_forward_hook(_recording_hook(ran, name)))
            kind = Classification.of(model, x, torch.zeros(len(x)), outputs=outputs, batch_size=len(x)).outputs
        runs = Counter(name for name, _ in ran)
        single_runs = [(name, shape) for name, shape in ran if runs[name] == 1 or name == ATTENTION]
        names = [layer] if layer else _ends_of_blocks(single_runs, modules)
        for cam in (cls(model, name, kind) for name in reversed(names) if runs[name] == 1):
            _, activations, gradients = cam._run(x, None, False)
            if activations.ndim > 2 and (gradients != 0).any(dim=1).flatten(1).sum(dim=1).max() >= MIN_POSITIONS:
                return cam
        raise UserError(
            f"{f'The layer {layer} does not' if layer else 'No convolution or attention was found to'} run once and "
            "give channels at several places that reach the output. Give another layer."
        )

    def __call__(self, inputs: Array, classes: Array | None = None) -> Explained:
        """Explains `classes`, or the predicted classes. The result is differentiable if `inputs` require a gradient."""
        inputs = _as_input(self.model, inputs)
        classes = None if classes is None else as_tensor("classes", classes).to(inputs.device, torch.long)
        logits, activations, gradients = self._run(inputs, classes, differentiate := inputs.requires_grad)
        with torch.set_grad_enabled(differentiate):
            weights = gradients.mean(dim=tuple(range(2, gradients.ndim)), keepdim=True)
            return Explained(logits if differentiate else logits.detach(), (weights * activations).sum(dim=1))

    def _run(self, inputs: Tensor, classes: Tensor | None, differentiate: bool) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the logits, and the layer's activations and their gradients with the channels on the second axis."""
        layer, kept = self.model.get_submodule(self.layer), list[Tensor]()
        with ExitStack() as stack:

            def keep(module: nn.Module, given: Any, output: Any) -> Any:
                first, *rest = output if isinstance(output, tuple) else [output]
                # Only what follows the layer is differentiated twice, which fused attention does not support.
                stack.enter_context(sdpa_kernel(SDPBackend.MATH))
                stack.enter_context(torch.enable_grad())
                kept.append(first if first.requires_grad else first.detach().requires_grad_())
                copy = kept[0].clone()  # The next layer may be a ReLU that works in place.
                return (copy, *rest) if isinstance(output, tuple) else copy

            if any(isinstance(module, nn.RNNBase) for module in self.model.modules()):
                # cuDNN's recurrent layers have no gradient in evaluation mode, and never a second one.
                stack.callback(setattr, torch.backends.cudnn, "enabled", torch.backends.cudnn.enabled)
                torch.backends.cudnn.enabled = False
            stack.enter_context(layer.register_forward_hook(keep))
            stack.enter_context(torch.set_grad_enabled(differentiate))
            logits = logits_of(self.model, inputs, self.outputs)
            chosen = logits.gather(1, (logits.argmax(dim=1) if classes is None else classes)[:, None]).sum()
            if not chosen.requires_grad:
                return logits, kept[0], torch.zeros_like(kept[0])
            (gradients,) = torch.autograd.grad(chosen, kept, create_graph=differentiate, materialize_grads=True)
        is_tokens = kept[0].ndim == 3 and any(isinstance(x, nn.LayerNorm | nn.Linear) for x in layer.modules())
        axis = -1 if is_tokens or type(layer) is nn.LayerNorm else 1
        return logits, kept[0].movedim(axis, 1), gradients.movedim(axis, 1)


def _as_input(model: nn.Module, x: Array) -> Tensor:
    """Returns a tensor as it is, and an array with the type and device of the model's weights."""
    return x if isinstance(x, Tensor) else as_tensor("x", x).to(next(model.parameters(), torch.empty(0)))


def nearly_equal(first: Tensor, second: Tensor) -> bool:
    """Returns whether two outputs differ by no more than rounding explains."""
    return first.shape == second.shape and bool((first - second).abs().max() <= REPEAT_TOLERANCE * first.abs().max())


def _recording_hook(ran: list[tuple[str, Any]], name: str) -> Callable[..., None]:
    return lambda module, given, output: ran.append((name, getattr(output, "shape", None)))


def _ends_of_blocks(ran: Sequence[tuple[str, Any]], modules: Mapping[str, nn.Module]) -> list[str]:
    """Returns the layers to try. Grad-CAM needs rectified features, so a block includes layers that keep its shape."""
    ends, block_shape = list[str](), None
    for (name, shape), (following, _) in pairwise([*ran, ("", None)]):
        module = modules.get(name)
        if isinstance(module, nn.Conv1d | nn.Conv2d) or (isinstance(module, nn.LayerNorm) and following == ATTENTION):
            ends.append(name)
            block_shape = shape
        elif shape is not None and shape == block_shape and not isinstance(module, nn.Linear):
            ends[-1] = name
        else:
            block_shape = None
    return ends
