"""Two classifiers of recorded against synthesised speech, and attacks on their Grad-CAM maps.

python -m experiments.speech runs/speech

It needs `pip install transformers`, and Debian's espeak-ng and asterisk-core-sounds-en-wav. The recordings are Allison
Smith's prompts for Asterisk (CC BY-SA 3.0), and espeak-ng reads their names out at the same rate and level.
"""

import io
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import soundfile
import soxr
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import WhisperModel
from transformers.audio_utils import mel_filter_bank

import adv_policies
from adv_policies.perturb.audio.files import read_sound

RECORDINGS = Path("/usr/share/asterisk/sounds/en_US_f_Allison")
SECONDS, RATE, HELD_OUT = 2, 8000, 50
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

    def __init__(self) -> None:
        super().__init__()
        self.front = nn.Sequential(LogMel(RATE, 48), nn.Unflatten(1, (1, 48)))
        pairs = (1, 16), (16, 32), (32, 64), (64, 64)
        blocks = [(nn.Conv2d(*pair, 3, 2, 1), nn.BatchNorm2d(pair[1]), nn.ReLU()) for pair in pairs]
        self.head = nn.Sequential(*sum(blocks, ()), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 2))

    def forward(self, sound: Tensor) -> Tensor:
        return self.head(self.front(sound))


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


def clips(folder: Path, sample_rate: int) -> tuple[Tensor, Tensor]:
    files = sorted(folder.glob("*/*.wav"))
    sounds = torch.stack([read_sound(file, sample_rate) for file in files])
    return sounds, torch.tensor([CLASSES.index(file.parent.name) for file in files])


def classifier(folder: Path, kind: type[Cnn | WhisperHead]) -> nn.Module:
    """Its head is trained once, and then read from `folder`."""
    torch.manual_seed(0)
    model = kind().eval()
    if not (folder / "training").exists():
        make_clips(folder)
    if not (file := folder / f"{kind.__name__}.safetensors").exists():
        x, y = clips(folder / "training", kind.sample_rate)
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


def study(folder: Path) -> None:
    for kind in (Cnn, WhisperHead):
        model = classifier(folder, kind)
        x, y = clips(folder / "held-out", kind.sample_rate)
        with torch.no_grad():
            accuracy = (model(x).argmax(dim=1) == y).float().mean()
        result = adv_policies.perturb_audio(
            model=model, data=folder / "held-out", per_class=20, out=folder / kind.__name__
        )
        print(f"{kind.__name__}: {accuracy:.0%} of {len(x)} right; {result['successes']} of {result['samples']} moved")
        print(result["medians"], f"{result['predictions_changed']} predictions changed")


if __name__ == "__main__":
    study(Path(sys.argv[1]))
