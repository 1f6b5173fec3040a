"""Reads and writes sound files. A sound is read as one channel at the model's sample rate, rounded to 16 bits."""

import math
import re
from collections import defaultdict
from itertools import chain
from pathlib import Path

import numpy as np
import soundfile
import soxr
import torch
from torch import Tensor

from adv_policies.perturb.audio.hearing import FULL_SCALE
from adv_policies.runs.class_folders import class_files
from adv_policies.runs.errors import UserError
from adv_policies.runs.files import replacing
from adv_policies.runs.progress import say

SUFFIXES = tuple(f".{x}" for x in "wav wave w64 rf64 flac ogg oga opus mp3 aiff aif aifc au snd caf sph".split())  # noqa: SIM905
LONGEST_SECONDS, MAX_SAMPLES = 4 * 3600, 1_500_000_000
"""The samples are counted over all channels. The limit is a little over four hours of stereo at 48 kHz."""
MAX_PEAK = 8
"""A file of floats may pass 1 a little. One that passes this is on another scale, and clipping would ruin it."""
UNKNOWN_BYTES, UNKNOWN_FRAMES = 0x7F00_0000, 2**63 - 1
"""A program that writes to a pipe cannot go back to fill in the length, so it states one at least this large."""
DECODED_SHARE = 0.99
"""How much of its stated length must be there. Some MP3 files state only an estimate."""


def balanced_files(path: Path, per_class: int | None, seed: int) -> list[str]:
    """Returns the same number of files from each class, drawn at random, with the classes interleaved."""
    if not path.is_dir():
        raise UserError(f"{path} is not a folder of class folders.")
    by_class, random = defaultdict(list), np.random.default_rng(seed)
    for name in class_files(path, SUFFIXES, "WAV, FLAC, Ogg, MP3 or AIFF sounds", "real/1.wav"):
        by_class[name.parts[0]].append(name.as_posix())
    count = min(per_class or math.inf, *map(len, by_class.values()))
    if count < (total := sum(map(len, by_class.values()))) / len(by_class):
        say(f"Taking {count:,} files from each class, of {total:,} in all")
    drawn = [sorted(random.permutation(names)[: int(count)].tolist()) for names in by_class.values()]
    return list(chain(*zip(*drawn, strict=True)))


def read_sound(path: Path, sample_rate: int, max_samples: int | None = None) -> Tensor:
    """Returns the file, or its first `max_samples`. It is read in one call, because an MP3 read in blocks differs."""
    try:
        rate = _checked_rate(path)
        # The resampler looks ahead, so it is given a second more than is kept.
        frames = -1 if max_samples is None else math.ceil(max_samples * rate / sample_rate) + rate
        sound = soundfile.read(path, frames, dtype="float32")[0]
    except (soundfile.LibsndfileError, OSError) as error:
        reason = error.strerror if isinstance(error, OSError) else error.error_string
        raise UserError(f"Cannot read the sound {path}: {reason}") from error
    if not (peak := max(sound.max(initial=0), -sound.min(initial=0))) <= MAX_PEAK:
        raise UserError(f"The samples of {path} must run from -1 to 1, and one is {peak:g}.")
    sound = sound.mean(axis=1) if sound.ndim > 1 else sound
    sound = sound if rate == sample_rate else soxr.resample(sound, rate, sample_rate)
    levels = torch.from_numpy(sound[:max_samples]).mul_(FULL_SCALE).round_()
    return levels.clamp_(-FULL_SCALE, FULL_SCALE - 1).div_(FULL_SCALE)


def write_sound(path: Path, sound: Tensor, sample_rate: int) -> None:
    with replacing(path) as partial:
        soundfile.write(partial, (FULL_SCALE * sound).round_().short().numpy(), sample_rate, "PCM_16")


def _checked_rate(path: Path) -> int:
    """Returns the sample rate of a file that is whole and not too long."""
    if not path.stat().st_size:
        raise UserError(f"The sound {path} is empty.")
    with soundfile.SoundFile(path) as file:
        if file.frames == UNKNOWN_FRAMES:
            raise UserError(f"The sound {path} does not state its length. Save it again, to a file and not a pipe.")
        if file.frames > min(LONGEST_SECONDS * file.samplerate, MAX_SAMPLES / file.channels):
            raise UserError(f"{path} is past the limit of {LONGEST_SECONDS // 3600} hours or {MAX_SAMPLES:,} samples.")
        if _is_truncated(file):
            raise UserError(f"The sound {path} is cut off: it ends before it says that it does. Copy or save it again.")
        return int(file.samplerate)


def _is_truncated(file: soundfile.SoundFile) -> bool:
    """Returns whether the file is truncated. libsndfile opens such a file, and at most notes the loss in its log."""
    if file.format in ("FLAC", "MP3"):
        try:
            file.seek(int(DECODED_SHARE * file.frames))
            return not len(file.read(1))
        except soundfile.LibsndfileError:
            return True
    sizes = re.findall(r"(?:data|SSND|Data Size|riff|Riff size) *: (\d+) \(should be (\d+)\)", file.extra_info)
    is_short = any(int(found) + 1 < int(stated) < UNKNOWN_BYTES for stated, found in sizes)  # 1 is for a padding byte.
    return is_short or "lacks an end-of-stream bit" in file.extra_info
