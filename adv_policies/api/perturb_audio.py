"""The `perturb audio` command, which tests whether an inaudible change can alter a classifier's explanation."""

from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from pydantic import Field

from adv_policies.perturb.class_order import class_order
from adv_policies.perturb.classifiers import Outputs
from adv_policies.perturb.grad_cam import GradCam, nearly_equal
from adv_policies.runs.class_folders import folder_checksum
from adv_policies.runs.devices import Device, device_of, full_precision, on_device
from adv_policies.runs.errors import UserError, needing
from adv_policies.runs.files import check_writable
from adv_policies.runs.folder import claim
from adv_policies.runs.naming import CODE, resolve, weights_checksum
from adv_policies.runs.settings import CommaSeparated, Count, Distance, Numeric, Positive, Seed, checked
from adv_policies.runs.shards import Shard, ShardedWork, idle

with needing("audio", "perturb audio"):
    from adv_policies.perturb.audio.files import balanced_files, read_sound
    from adv_policies.perturb.audio.hearing import Ear
    from adv_policies.perturb.audio.inaudible import pcm16_ball
    from adv_policies.perturb.audio.samples import FileAttack, summarise
    from adv_policies.perturb.audio.windows import Listener

MICRO_BATCH, HALVINGS = 8, 3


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
    micro_batch: Count | None = None,
    halvings: Annotated[int, Field(ge=0, le=20), Numeric] | None = None,
    per_class: Count | None = None,
    classes: Annotated[tuple[str | int, ...], CommaSeparated] | None = None,
    outputs: Outputs | None = None,
    device: Device = "auto",
    shard: Shard | None = None,
    seed: Seed = 0,
    out: Path | None = None,
) -> dict[str, Any]:
    """Move a sound classifier's Grad-CAM map and keep its prediction, with a change that the sound masks.

    Args:
        model: module:attribute. A torch module from (rows, samples) of -1 to 1, which makes its own spectrogram.
        data: A folder of class folders of WAV, FLAC, Ogg, MP3 or AIFF files.
        method: clip takes the first window of each file. whole takes all of it, in windows that overlap by half.
        sample_rate: The model's sample rate, by default its sample_rate attribute. Files are resampled to it, in mono.
        seconds: The length of a window. By default the model's seconds attribute, or 4.
        layer: The name of the module that Grad-CAM explains. By default the end of the last convolution's block, or the
            layer norm before the last attention.
        eps: The most that a sample may change, of -1 to 1.
        steps: The most steps in one search of a clip, or of eight windows. A search that fails is restarted.
        micro_batch: With method=whole, how many windows the model is given at once. By default 8.
        halvings: How often micro_batch is halved when memory runs out, before the file is skipped. By default 3.
        per_class: How many files to draw from each class. By default, and at most, as many as the smallest has.
        classes: The labels, in the model's order. By default its own classes attribute, or the folders sorted.
        outputs: logits or probabilities, for a model whose one output is always from 0 to 1.
        device: Where to run the model, such as cpu or cuda. With auto it runs where its weights are.
        shard: i/n. Do only this share of the files, beside other jobs with the same out.
        seed: The same seed gives the same result.
        out: The run's folder. The same command with the same out resumes. By default one under runs/, named
            after the settings.
    """
    micro_batch, halvings = _batching(method, micro_batch, halvings)
    classifier, name = resolve("model", model)
    if not isinstance(classifier, torch.nn.Module) or next(classifier.parameters(), None) is None:
        raise UserError(
            f"Grad-CAM looks inside the model, so {name} must be a torch module: an instance, with weights."
        )
    if not (sample_rate := sample_rate or int(getattr(classifier, "sample_rate", None) or 0)):
        raise UserError(f"Give sample_rate: the rate that {name} was trained at.")
    pcm16_ball(eps)  # This refuses an eps below one 16-bit level.
    check_writable(out)
    path, width = data.expanduser(), round((seconds or getattr(classifier, "seconds", 4)) * sample_rate)
    files = balanced_files(path, per_class, seed)
    for file in files:  # A bad file should stop the run now, and not hours into it.
        read_sound(path / file, sample_rate, None if method == "whole" else width)
    cam, count = _checked_cam(on_device(classifier, device), width, layer, outputs)
    labels = [Path(file).parts[0] for file in files]
    order = class_order(labels, classes or getattr(classifier, "classes", None), count, are_folders=True)
    settings = {"model": name, "data": str(data), "threat": "explanation", "method": method, "sample_rate": sample_rate}
    settings |= {"seconds": width / sample_rate, "layer": cam.layer, "eps": eps, "steps": steps, "classes": order}
    settings |= {"outputs": cam.outputs, "per_class": len(files) // len(set(labels)), "seed": seed}
    checksums = {"model": CODE + weights_checksum(classifier), "data": folder_checksum(path, files)}

    if outcome := idle(shard, len(files)):
        return outcome
    with claim(out, "perturb audio", settings | {"checksums": checksums}, shared=True) as run, full_precision():
        listener = Listener(cam, Ear(sample_rate), width, micro_batch)
        samples = FileAttack(listener, path, run.path, order, method == "whole", eps, steps, halvings, seed)
        parts = ShardedWork(run, [f"file {number}" for number in range(1, len(files) + 1)])
        for part, file in zip(parts.names, files, strict=True):
            if samples.forget_if_stale(file):
                run.part_file(part).unlink(missing_ok=True)
        parts.work(shard, files, samples.record)
        return parts.finish(lambda records: summarise(records) | settings)


def _batching(method: str, micro_batch: int | None, halvings: int | None) -> tuple[int, int]:
    """Returns the micro-batch and how often it may be halved. A key that could have no effect is refused."""
    if method == "clip" and (micro_batch, halvings) != (None, None):
        key = "micro_batch" if micro_batch else "halvings"
        raise UserError(f"{key} has no effect with method=clip, which takes one window of each file.")
    if micro_batch == 1 and halvings:
        raise UserError("halvings has no effect with micro_batch=1, which cannot be halved.")
    return micro_batch or (1 if method == "clip" else MICRO_BATCH), HALVINGS if halvings is None else halvings


@full_precision()
def _checked_cam(model: torch.nn.Module, width: int, layer: str | None, outputs: Outputs | None) -> tuple[GradCam, int]:
    """Returns the model's Grad-CAM and number of classes, after checking on noise that the map can be attacked."""
    noise = 0.1 * torch.randn(1, width, generator=torch.Generator().manual_seed(0)).to(device_of(model))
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
    if not nearly_equal(evidence, cam(noise).evidence):
        raise UserError("The model is random, so its map moves by itself. Turn its noise or dropout off.")
    return cam, logits.shape[1]
