"""Wraps a transformers image classifier and its image processor as one differentiable model of raw pixels."""

import math
from contextlib import suppress
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from adv_policies.perturb.adapters import Adapter, label_names
from adv_policies.runs.errors import UserError
from adv_policies.runs.progress import say

MAX_MISMATCH = 0.2
"""How far the processor's outputs for floats and for 8-bit images may differ, as a share of their deviation."""


def class_labels(model: Any) -> list[str] | None:
    """Returns the names that a transformers model has for its classes, unless they are the library's placeholders."""
    labels = label_names(model) or []
    return labels if len(labels) > 1 and labels[0] != "LABEL_0" else None


def with_image_processor(model: Any) -> Any:
    """Returns a transformers model together with the image processor that was saved beside it, if there is one."""
    if not hasattr(model, "name_or_path") or getattr(model, "main_input_name", None) != "pixel_values":
        return model
    from transformers import AutoImageProcessor  # The model is from this library, so it is installed.

    with suppress(OSError, ValueError):
        if model.name_or_path:
            processor = AutoImageProcessor.from_pretrained(model.name_or_path, trust_remote_code=False)
            say(f"Pictures go through the image processor of {model.name_or_path}.")
            return ImagePipeline(model, processor)
    say("The model has no image processor, so it is given pixels from 0 to 1. If it needs one, give a pipeline.")
    return model


class ImagePipeline(Adapter):
    """Takes pixels from 0 to 1, and answers exactly as the pipeline does for the 8-bit pictures that they make.

    Rounding has no gradient, so the gradient is that of the same processor run on floats (Athalye et al., 2018).
    """

    def __init__(self, model: Any, processor: Any) -> None:
        super().__init__()
        self.model, self.processor = model, processor
        ramp = torch.linspace(0, 1, 3 * 32 * 32).reshape(1, 3, 32, 32)
        processed = self._processed_pictures(ramp)
        self.size: tuple[int, int] = processed.shape[-2], processed.shape[-1]
        """The height and width that reach the model."""
        self._white = self._white_in_floats(ramp, processed)
        self.has_gradient = self._white is not None

    @property
    def keeps_aspect(self) -> bool:
        """Returns whether the processor crops an image that is not square, rather than stretching it."""
        return not dict(getattr(self.processor, "size", None) or {}).get("height")

    def forward(self, pixels: Tensor) -> Tensor:
        if pixels.ndim != 4 or pixels.shape[1] not in (1, 3) or not 0 <= pixels.min() <= pixels.max() <= 1:
            raise UserError(
                f"An image pipeline takes (rows, 1 or 3 channels, height, width) pixels from 0 to 1, and x has the "
                f"shape {tuple(pixels.shape[1:])} in each row, from {pixels.min():.3g} to {pixels.max():.3g}."
            )
        pixels = pixels.expand(-1, 3, -1, -1)
        values = self._processed_pictures(pixels).to(pixels.device)
        if pixels.requires_grad and self._white is not None:
            smooth = self._processed(self._white * pixels.float()).to(pixels.device)
            values = values + (smooth - smooth.detach())
        logits: Tensor = self.model(pixel_values=values.to(self.model.dtype), return_dict=True).logits.float()
        return torch.cat([torch.zeros_like(logits), logits], dim=1) if logits.shape[1] == 1 else logits

    def _processed(self, images: Any) -> Tensor:
        return self.processor(images=images, return_tensors="pt")["pixel_values"]  # type: ignore[no-any-return]

    def _processed_pictures(self, pixels: Tensor) -> Tensor:
        levels = (255 * pixels.detach()).round().byte().permute(0, 2, 3, 1).numpy(force=True)
        return self._processed([Image.fromarray(picture) for picture in levels])

    @torch.inference_mode(False)
    @torch.enable_grad()
    def _white_in_floats(self, pixels: Tensor, expected: Tensor) -> int | None:
        """Returns the processor's float value for white (255, or 1 for timm), or `None` if it has no gradient."""
        for white in (255, 1):
            with suppress(RuntimeError, TypeError, ValueError):
                found = self._processed(white * pixels.clone().requires_grad_())
                mismatch = (found - expected).abs().mean() if found.requires_grad else math.inf
                if mismatch < MAX_MISMATCH * expected.std():
                    return white
        return None
