"""Draws the spectrograms and Grad-CAM maps of an attacked sound, and logs them with the audio to TensorBoard."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from adv_policies.perturb.audio.hearing import FULL_SCALE_DB, Ear
from adv_policies.runs.files import replacing


def show(
    picture: Path, board: Path, name: str, title: str, ear: Ear, sounds: dict[str, Tensor], maps: dict[str, Tensor]
) -> None:
    """Saves a figure of one window of each sound and its maps to `picture`, and logs both under `board`."""
    levels = {
        key: 20 * ear.spectrum(x[None])[0].abs().clamp(min=1e-9).log10() + FULL_SCALE_DB for key, x in sounds.items()
    }
    seconds, figure = len(sounds["original"]) / ear.sample_rate, Figure(figsize=(11, 5.2))
    figure.subplots_adjust(0.07, 0.09, 0.93, 0.87, 0.3, 0.55)  # A layout engine would double the time.
    upper, lower = figure.subplots(2, 3)
    for axes, (key, level) in zip(upper, levels.items(), strict=True):
        extent = 0, seconds, 0, ear.sample_rate / 2000
        drawn = axes.imshow(level.numpy(), "magma", origin="lower", aspect="auto", extent=extent, vmin=0, vmax=80)
        axes.set(title=key.capitalize(), xlabel="Seconds", ylabel="kHz" if axes is upper[0] else None)
    figure.colorbar(drawn, upper[-1].inset_axes((1.03, 0, 0.04, 1)), label="dB")
    for axes, (key, grid) in zip(lower, maps.items(), strict=False):
        if grid.ndim == 1:
            axes.stairs(grid.numpy() / max(float(grid.max()), 1e-30), fill=True)
        else:
            axes.imshow(grid.flatten(end_dim=-2).numpy(), origin="lower", aspect="auto", vmin=0)
            axes.set(xticks=[], yticks=[])
        axes.set(title=f"Grad-CAM, {key}", xlabel="Place in the layer")
    lower[-1].plot(np.linspace(0, seconds, len(sounds["difference"])), sounds["difference"].numpy(), linewidth=0.3)
    lower[-1].set(title="Difference", xlabel="Seconds")
    figure.suptitle(title, parse_math=False)
    with replacing(picture) as partial:
        figure.savefig(partial, dpi=90, pil_kwargs={"compress_level": 1})

    with SummaryWriter(board) as writer:
        writer.add_image(f"{name}/figure", np.asarray(Image.open(picture).convert("RGB")), dataformats="HWC")
        for key, sound in sounds.items():
            writer.add_audio(f"{name}/{key}", sound, sample_rate=ear.sample_rate)
            writer.add_image(f"{name}/{key} spectrogram", (levels[key] / 80).clamp(0, 1).flip(0), dataformats="HW")
