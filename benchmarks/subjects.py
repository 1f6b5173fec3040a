"""Models and data for `benchmarks.speed`, made from what comes with the package's own dependencies."""

import string
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import nn

SOUND_RATE = 8000


class Timed:
    """Keeps the seconds that a model's own passes take, which are the floor of an attack on it."""

    seconds = 0.0


class Passes(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.Sequential(*layers).eval()

    def forward(self, x):
        start, own = time.perf_counter(), x.view_as(x)
        outputs = self.layers(own)
        Timed.seconds += time.perf_counter() - start
        if own.requires_grad:
            outputs.register_hook(lambda _: _add(-time.perf_counter()))
            own.register_hook(lambda _: _add(time.perf_counter()))
        return outputs


def _add(seconds):
    Timed.seconds += seconds


class Spectrogram(nn.Module):
    def forward(self, sound):
        spectrum = torch.stft(sound, 256, 80, window=torch.hann_window(256), return_complex=True)
        return (torch.view_as_real(spectrum).square().sum(dim=-1) + 1e-4).log()[:, None]


torch.manual_seed(0)
_blocks = [nn.Conv2d(3, 32, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)]
picture_model = Passes(*_blocks, nn.Flatten(), nn.Linear(64 * 6 * 6, 10))
_blocks = [nn.Conv2d(1, 32, 3, 2), nn.ReLU(), nn.Conv2d(32, 64, 3, 2), nn.Tanh(), nn.AdaptiveAvgPool2d(1)]
sound_model = nn.Sequential(Spectrogram(), *_blocks, nn.Flatten(), nn.Linear(64, 2))
sound_model[-1].bias.data[0] = 9
_WEIGHTS = np.random.default_rng(0).normal(size=(2, 256, 64))


def _timed_mlp(features):
    start = time.perf_counter()
    logits = np.tanh(features() @ _WEIGHTS[0]) @ _WEIGHTS[1, 0]
    _add(time.perf_counter() - start)
    return 1 / (1 + np.exp(-logits / 8))


def table_model(rows):
    return _timed_mlp(lambda: np.pad(rows.to_numpy(dtype=float) / 20 - 0.25, ((0, 0), (0, 256 - rows.shape[1]))))


def text_model(texts):
    return _timed_mlp(lambda: np.array([np.bincount(bytearray(x, "ascii"), minlength=256) for x in texts]) / 9)


def make_pictures(path: Path, count: int) -> Path:
    x = torch.randint(256, (count, 3, 32, 32), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
    with torch.no_grad():
        np.savez(file := path / "pictures.npz", x=x, y=picture_model(x / 255).argmax(dim=1))
    return file


def make_table(path: Path, count: int) -> Path:
    rows = pd.DataFrame(np.random.default_rng(0).integers(10, size=(count, 26)), columns=list(string.ascii_lowercase))
    rows.assign(label=table_model(rows) > 0.5).to_csv(file := path / "table.csv", index=False)
    return file


def make_texts(path: Path, count: int) -> Path:
    texts = ["".join(x) for x in np.random.default_rng(0).choice(list(string.ascii_lowercase), (count, 24))]
    pd.DataFrame({"text": texts, "label": text_model(texts) > 0.5}).to_csv(file := path / "texts.csv", index=False)
    return file


def make_sounds(path: Path, count: int, seconds: float = 2) -> Path:
    import soundfile

    (path / "sounds" / "0").mkdir(parents=True)
    beat = 1.1 + np.sin(np.arange(int(seconds * SOUND_RATE)) / 400)
    for number in range(count):
        noise = np.random.default_rng(number).normal(0, 0.03, len(beat))
        soundfile.write(path / "sounds" / "0" / f"{number}.wav", beat * noise, SOUND_RATE)
    return path / "sounds"
