"""Whether a classifier of sound can be given another explanation for the same answer, unheard."""

from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from pydantic import Field

from adv_policies.perturb.class_order import class_order
from adv_policies.perturb.classifiers import Outputs
from adv_policies.perturb.grad_cam import GradCam
from adv_policies.runs.class_folders import folder_checksum
from adv_policies.runs.errors import UserError, needing
from adv_policies.runs.folder import claim
from adv_policies.runs.naming import CODE, resolve, weights_checksum
from adv_policies.runs.settings import CommaSeparated, Count, Distance, Numeric, Positive, Seed, checked
from adv_policies.runs.shards import Parts, Shard, idle

with needing("audio", "perturb audio"):
    from adv_policies.perturb.audio.files import balanced
    from adv_policies.perturb.audio.hearing import Ear
    from adv_policies.perturb.audio.inaudible import ShapedAdam, sixteen_bits
    from adv_policies.perturb.audio.samples import Samples, gathered
    from adv_policies.perturb.audio.windows import Listener


@checked
def perturb_audio(
    *,
    model: Any,
    data: Path,
    method: Literal["clip", "whole"] = "clip",
    sample_rate: Annotated[Count, Field(ge=4000, le=96_000)] | None = None,
    seconds: Annotated[Positive, Field(ge=0.1, le=120)] | None = None,
    layer: str | None = None,
    eps: Annotated[Distance, Field(le=1)] = 0.01,
    steps: Count = 100,
    micro_batch: Count = 8,
    halvings: Annotated[int, Field(ge=0, le=20), Numeric] = 3,
    per_class: Count | None = None,
    classes: Annotated[tuple[str | int, ...], CommaSeparated] | None = None,
    outputs: Outputs | None = None,
    shard: Shard | None = None,
    seed: Seed = 0,
    out: Path | None = None,
) -> dict[str, Any]:
    """Move a sound classifier's Grad-CAM map and keep its prediction, with a change that the sound masks.

    Args:
        model: module:attribute. A torch module from (rows, samples) of -1 to 1, which makes its own spectrogram.
        data: A folder of class folders of WAV, FLAC, Ogg, MP3 or AIFF files.
        method: clip takes the first window of each file. whole takes all of it, in windows that overlap by half.
        sample_rate: The model's. By default its sample_rate attribute. Files are brought to it, in one channel.
        seconds: The length of a window. By default the model's seconds attribute, or 4.
        layer: The name of the module that the map is of. By default the end of the last convolution's block, or the
            layer norm before the last attention.
        eps: The most that a sample may change, of -1 to 1.
        steps: The most for each clip, or each stretch of eight windows.
        micro_batch: How many windows the model is given at once.
        halvings: How often that is halved on running out of memory, before the file is skipped.
        per_class: How many files to draw from each class. By default, and at most, as many as the smallest has.
        classes: The labels, in the model's order. By default its own classes attribute, or the folders sorted.
        outputs: logits or probabilities, for a model whose one output is always from 0 to 1.
        shard: i/n. Do only this share of the files, beside other jobs with the same out.
        seed: The same seed gives the same result.
        out: The run's folder. The same command with the same out resumes. By default one under runs/, named
            after the settings.
    """
    classifier, name = resolve("model", model)
    if not isinstance(classifier, torch.nn.Module) or next(classifier.parameters(), None) is None:
        raise UserError(
            f"Grad-CAM looks inside the model, so {name} must be a torch module: an instance, with weights."
        )
    if not (sample_rate := sample_rate or getattr(classifier, "sample_rate", None)):
        raise UserError(f"Give sample_rate: the rate that {name} was trained at.")
    sixteen_bits(eps)
    path, width = data.expanduser(), round((seconds or getattr(classifier, "seconds", 4)) * sample_rate)
    files = balanced(path, per_class, seed)
    cam, count = _looked_into(classifier, width, layer, outputs)
    labels = [Path(file).parts[0] for file in files]
    order = class_order(labels, classes or getattr(classifier, "classes", None), count, are_folders=True)
    settings = {"model": name, "data": str(data), "threat": "explanation", "method": method, "sample_rate": sample_rate}
    settings |= {"seconds": width / sample_rate, "layer": cam.layer, "eps": eps, "steps": steps, "classes": order}
    settings |= {"outputs": cam.outputs, "per_class": len(files) // len(set(labels)), "seed": seed}
    checksums = {"model": CODE + weights_checksum(classifier), "data": folder_checksum(path, files)}

    if outcome := idle(shard, len(files)):
        return outcome
    with claim(out, "perturb audio", settings | {"checksums": checksums}, shared=True) as run:
        listener = Listener(cam, Ear(sample_rate), width, micro_batch)
        samples = Samples(listener, path, run.path, order, method == "whole", eps, ShapedAdam(steps), halvings, seed)
        parts = Parts(run, [f"file {number}" for number in range(1, len(files) + 1)])
        parts.work(shard, files, samples.record)
        return parts.finish(lambda records: gathered(records) | settings)


def _looked_into(model: torch.nn.Module, width: int, layer: str | None, outputs: Outputs | None) -> tuple[GradCam, int]:
    """With its number of classes. It is tried on noise."""
    noise = 0.1 * torch.randn(1, width, generator=torch.Generator().manual_seed(0)).to(next(model.parameters()).device)
    try:
        cam = GradCam.of(model, noise, layer, outputs)
        logits, evidence = cam(noise.requires_grad_())
        (slope,) = torch.autograd.grad(evidence.sum(), noise, allow_unused=True)
    except RuntimeError as error:
        raise UserError(
            f"The model cannot take, or be differentiated twice on, (rows, {width}) samples: {error}"
        ) from error
    if slope is None:
        raise UserError("The model's features have no gradient for its samples. Make its spectrogram with torch.")
    return cam, logits.shape[1]
