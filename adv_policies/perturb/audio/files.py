"""Sound files, as a model hears them: one channel at its own rate, on the 16-bit grid."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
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

SUFFIXES = (".wav", ".flac", ".ogg", ".opus", ".mp3", ".aiff", ".aif")
LONGEST_SECONDS, BLOCK = 4 * 3600, 2**16


def balanced(path: Path, per_class: int | None, seed: int) -> list[str]:
    """As many files of each class, drawn at random, with the classes in turn. All are known to open."""
    if not path.is_dir():
        raise UserError(f"{path} is not a folder of class folders.")
    by_class, random = defaultdict(list), np.random.default_rng(seed)
    for name in class_files(path, SUFFIXES, "sounds", "real/1.wav"):
        by_class[name.parts[0]].append(name.as_posix())
    count = min(per_class or math.inf, *map(len, by_class.values()))
    if count < (total := sum(map(len, by_class.values()))) / len(by_class):
        say(f"Taking {count:,} files from each class, of {total:,} in all")
    drawn = [sorted(random.permutation(names)[: int(count)].tolist()) for names in by_class.values()]
    for name in chain(*drawn):
        with _opened(path / name) as file:
            if file.frames > LONGEST_SECONDS * file.samplerate:
                raise UserError(f"{path / name} is longer than {LONGEST_SECONDS // 3600} hours, which is the limit.")
    return list(chain(*zip(*drawn, strict=True)))


def read_sound(path: Path, sample_rate: int, most_samples: int | None = None) -> Tensor:
    with _opened(path) as file:
        stream, blocks = soxr.ResampleStream(file.samplerate, sample_rate, 1), [np.zeros(0, np.int16)]
        count, is_last = 0, False
        while not is_last and count < (most_samples or math.inf):
            block = file.read(BLOCK, dtype="float32", always_2d=True).mean(axis=1)
            is_last = len(block) < BLOCK
            block = block if file.samplerate == sample_rate else stream.resample_chunk(block, is_last)
            blocks.append(np.nan_to_num(FULL_SCALE * block).round().clip(-FULL_SCALE, FULL_SCALE - 1).astype(np.int16))
            count += len(block)
    return torch.from_numpy(np.concatenate(blocks)[:most_samples]).float().div_(FULL_SCALE)


def write_sound(path: Path, sound: Tensor, sample_rate: int) -> None:
    with replacing(path) as partial, soundfile.SoundFile(partial, "w", sample_rate, 1, "PCM_16") as file:
        for block in sound.split(BLOCK):  # type: ignore[no-untyped-call]
            file.write((FULL_SCALE * block).round().short().numpy())


@contextmanager
def _opened(path: Path) -> Iterator[soundfile.SoundFile]:
    try:
        with soundfile.SoundFile(path) as file:
            yield file
    except soundfile.SoundFileError as error:
        raise UserError(f"Cannot read the sound {path}: {error}") from error
