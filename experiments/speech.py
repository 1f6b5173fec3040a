"""Seven classifiers of recorded against synthesised speech, and attacks on their Grad-CAM maps.

python -m experiments.speech runs/speech [DESIGN ...]

It needs `pip install transformers`, and Debian's espeak-ng and asterisk-core-sounds-en-wav. The recordings are Allison
Smith's prompts for Asterisk (CC BY-SA 3.0), and espeak-ng reads their names out at the same rate and level.
"""

import io
import re
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import WhisperModel
from transformers.audio_utils import mel_filter_bank

import adv_policies
from adv_policies.evaluation.statistics import wilson
from adv_policies.perturb.audio.files import read_sound
from adv_policies.perturb.audio.samples import EMPTY_MAP
from adv_policies.runs.folder import finished_run, read_json

RECORDINGS = Path("/usr/share/asterisk/sounds/en_US_f_Allison")
SECONDS, RATE, BANDS, HELD_OUT = 2, 8000, 48, 50
VOICES = ("en-us+f2", "en-us+f3", "en-us+f4", "en-gb+f5", "en-us")
CLASSES = ("recorded", "synthesised")


def make_clips(folder: Path) -> None:
    """A folder of class folders for training, and one of other prompts that is held out."""
    random = np.random.default_rng(0)
    files = [file for file in sorted(RECORDINGS.glob("*.wav")) if soundfile.info(file).duration >= SECONDS]
    for number, file in enumerate(random.permutation(np.array(files))):
        recorded = soundfile.read(file, SECONDS * RATE)[0]
        words = ", ".join([re.sub(r"[-_]", " ", file.stem)] * 4)
        speech = subprocess.run(
            ["espeak-ng", "-v", random.choice(VOICES), "--stdout", words], capture_output=True, check=True
        )
        synthesised = soxr.resample(*soundfile.read(io.BytesIO(speech.stdout)), RATE)[: len(recorded)]
        # With the same level and some hiss in both, neither loudness nor digital silence gives it away.
        for label, sound in zip(CLASSES, (recorded, synthesised), strict=True):
            (own := folder / ("held-out" if number < HELD_OUT else "training") / label).mkdir(
                parents=True, exist_ok=True
            )
            soundfile.write(own / file.name, 0.08 * sound / sound.std() + random.normal(0, 3e-4, len(sound)), RATE)


class LogMel(nn.Module):
    """Whisper's features, at any rate."""

    def __init__(self, sample_rate: int, bands: int) -> None:
        super().__init__()
        self.frame, self.hop = sample_rate // 40, sample_rate // 100
        bank = mel_filter_bank(self.frame // 2 + 1, bands, 0, sample_rate / 2, sample_rate, "slaney", "slaney")
        self.bank, self.window = (
            nn.Buffer(torch.tensor(bank.T).float().contiguous()),
            nn.Buffer(torch.hann_window(self.frame)),
        )

    def forward(self, sound: Tensor) -> Tensor:
        spectrum = torch.stft(sound, self.frame, self.hop, window=self.window, return_complex=True)[..., :-1]
        level = (self.bank @ torch.view_as_real(spectrum).square().sum(dim=-1)).clamp(min=1e-10).log10()
        return level.maximum(level.amax(dim=(1, 2), keepdim=True) - 8) / 4 + 1


class Cnn(nn.Module):
    sample_rate, seconds, classes = RATE, SECONDS, CLASSES

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.front = nn.Sequential(LogMel(RATE, BANDS), nn.Unflatten(1, (1, BANDS)))
        self.head = nn.Sequential(*layers)

    def forward(self, sound: Tensor) -> Tensor:
        return self.head(self.front(sound))


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(*block(channels, channels, 1, nn.SiLU), *block(channels, channels, 1, nn.Identity))
        self.activation = nn.SiLU()

    def forward(self, features: Tensor) -> Tensor:
        return self.activation(features + self.branch(features))


def block(given: int, made: int, stride: int, activation: type[nn.Module] = nn.ReLU) -> list[nn.Module]:
    return [nn.Conv2d(given, made, 3, stride, 1), nn.BatchNorm2d(made), activation()]


def pooled(pool: nn.Module, channels: int) -> list[nn.Module]:
    return [pool, nn.Flatten(), nn.Linear(channels, len(CLASSES))]


def strided() -> Cnn:
    blocks = *block(1, 16, 2), *block(16, 32, 2), *block(32, 64, 2), *block(64, 64, 2)
    return Cnn(*blocks, *pooled(nn.AdaptiveAvgPool2d(1), 64))


def shallow() -> Cnn:
    layers = nn.Conv2d(1, 16, 5, 2, 2), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 32, 3, 1, 1), nn.ReLU()
    return Cnn(*layers, *pooled(nn.AdaptiveAvgPool2d(1), 32))


def vgg() -> Cnn:
    blocks = [x for pair in ((1, 8), (8, 16), (16, 32)) for x in (*block(*pair, 1), nn.MaxPool2d(2))]
    return Cnn(*blocks, nn.Flatten(), nn.Linear(32 * 6 * 25, 32), nn.ReLU(), nn.Linear(32, len(CLASSES)))


def residual() -> Cnn:
    blocks = *block(1, 16, 2, nn.SiLU), *block(16, 24, 2, nn.SiLU), Residual(24), *block(24, 32, 2, nn.SiLU)
    return Cnn(*blocks, Residual(32), *pooled(nn.AdaptiveAvgPool2d(1), 32))


def max_pooled() -> Cnn:
    pairs = (1, 16), (16, 32), (32, 32)
    blocks = [x for pair in pairs for x in (nn.Conv2d(*pair, 3, 2, 1), nn.LeakyReLU(0.1))]
    return Cnn(*blocks, *pooled(nn.AdaptiveMaxPool2d(1), 32))


def temporal() -> Cnn:
    shapes = (BANDS, 64, 5, 1), (64, 64, 3, 2), (64, 64, 3, 2)
    blocks = [x for shape in shapes for x in (nn.Conv1d(*shape), nn.BatchNorm1d(64), nn.GELU())]
    return Cnn(nn.Flatten(1, 2), *blocks, *pooled(nn.AdaptiveAvgPool1d(1), 64))


class Encoder(nn.Module):
    """whisper-tiny's, on as many frames as it is given, where its own `forward` insists on 30 seconds."""

    def __init__(self) -> None:
        super().__init__()
        self.features, self.whisper = LogMel(16_000, 80), WhisperModel.from_pretrained("openai/whisper-tiny").encoder

    def forward(self, sound: Tensor) -> Tensor:
        whisper, gelu = self.whisper, nn.functional.gelu
        tokens = gelu(whisper.conv2(gelu(whisper.conv1(self.features(sound))))).transpose(1, 2)
        tokens = tokens + whisper.embed_positions.weight[: tokens.shape[1]]
        for layer in whisper.layers:
            tokens = layer(tokens, None)
        return whisper.layer_norm(tokens).transpose(1, 2)


class WhisperHead(nn.Module):
    sample_rate, seconds, classes = 16_000, SECONDS, CLASSES

    def __init__(self) -> None:
        super().__init__()
        self.front, self.head = Encoder(), nn.Sequential(nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(384, 2))

    def forward(self, sound: Tensor) -> Tensor:
        return self.head(self.front(sound))


DESIGNS: dict[str, Callable[[], Cnn | WhisperHead]] = {
    design.__name__: design for design in (strided, shallow, vgg, residual, max_pooled, temporal)
} | {"whisper": WhisperHead}


def clips(folder: Path, sample_rate: int) -> tuple[Tensor, Tensor]:
    files = sorted(folder.glob("*/*.wav"))
    sounds = torch.stack([read_sound(file, sample_rate) for file in files])
    return sounds, torch.tensor([CLASSES.index(file.parent.name) for file in files])


def classifier(folder: Path, design: str) -> Cnn | WhisperHead:
    """Its head is trained once, and then read from `folder`."""
    torch.manual_seed(0)
    model = DESIGNS[design]().eval()
    if not (folder / "training").exists():
        make_clips(folder)
    if not (file := folder / f"{design}.safetensors").exists():
        x, y = clips(folder / "training", model.sample_rate)
        with torch.no_grad():
            features = torch.cat([model.front(batch) for batch in x.split(16)])
        optimiser = torch.optim.AdamW(model.head.train().parameters(), 1e-3)
        for rows in torch.randint(len(x), (300, 32)):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model.head(features[rows]), y[rows]).backward()
            optimiser.step()
        save_file(model.head.state_dict(), file)
    model.head.load_state_dict(load_file(file))
    return model.eval()


def row(out: Path, result: dict[str, Any]) -> list[str]:
    """Returns the figures of a finished run. A clip whose map is empty counts as a failure."""
    records = [read_json(out / name) for name in result["records"]]
    won, (low, high) = [x for x in records if x["success"]], wilson(result["successes"], result["samples"])
    return [
        f"{len(won)} of {result['samples']}",
        f"{len(won) / result['samples']:.0%} ({low:.0%} to {high:.0%})",
        str(sum(x["steps"] <= result["steps"] for x in won)),
        str(list(result["skipped"].values()).count(EMPTY_MAP)),
        *(f"{result['medians'][name]:.2f}" for name in ("cosine", "pesq", "stoi", "visqol")),
        f"{min(x['pesq'] for x in records if x.get('pesq')):.2f}",
    ]


def study(folder: Path, designs: Iterable[str]) -> None:
    """Prints a row for each design. It resumes, so delete a design's folder to attack it again."""
    print("| Design | Right | Successes | Rate | Quietly | Empty | Cosine | PESQ | STOI | ViSQOL | Lowest PESQ |")
    print("|" + "---|" * 11)
    for design in designs:
        model, out = classifier(folder, design), folder / design
        x, y = clips(folder / "held-out", model.sample_rate)
        with torch.no_grad():
            accuracy = (model(x).argmax(dim=1) == y).float().mean()
        result = finished_run(out, "perturb audio") or adv_policies.perturb_audio(
            model=model, data=folder / "held-out", per_class=20, out=out
        )
        print(f"| {design} | {accuracy:.0%} | {' | '.join(row(out, result))} |", flush=True)


if __name__ == "__main__":
    study(Path(sys.argv[1]), sys.argv[2:] or DESIGNS)
