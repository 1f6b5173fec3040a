"""Measures the perceptual quality of a perturbed sound against its original, with PESQ, STOI and ViSQOL."""

import warnings
from functools import cache
from typing import Any

import numpy as np
import pesq
import pystoi
import soxr
from numpy.typing import NDArray
from visqol import VisqolApi

Waveform = NDArray[np.float32]

EXCERPT_SECONDS, MAX_EXCERPTS = 10, 3
"""The measures are made for single utterances, and PESQ overruns its buffers on long files."""
WIDE_BAND, NARROW_BAND = 16_000, 8_000


def quality(original: Waveform, adversarial: Waveform, sample_rate: int) -> dict[str, Any]:
    """Returns each measure's score. A measure that does not apply is `None`, with the reason under `not_measured`."""
    length = EXCERPT_SECONDS * sample_rate
    starts = np.linspace(0, max(len(original) - length, 0), min(len(original) // length + 1, MAX_EXCERPTS), dtype=int)
    excerpts = [(original[start : start + length], adversarial[start : start + length]) for start in starts]
    found: dict[str, Any] = {}
    reasons: dict[str, str] = {}
    for name, measure in {"pesq": _pesq, "stoi": pystoi.stoi, "visqol": _visqol}.items():
        scores, reason = [], "the sound is silent"
        for pair in filter(lambda pair: pair[0].any(), excerpts):
            try:
                with warnings.catch_warnings(action="error", category=RuntimeWarning):  # STOI warns, and returns 0.
                    scores.append(float(measure(*pair, sample_rate)))
            except (pesq.PesqError, ValueError, RuntimeWarning, IndexError) as error:
                reason = (x.decode() if isinstance(x := error.args[0], bytes) else str(x)).split(". ")[0]
        found[name] = float(np.mean(scores)) if scores else None
        reasons |= {} if scores else {name: reason}
    return found | {"not_measured": reasons}


def _pesq(original: Waveform, adversarial: Waveform, sample_rate: int) -> float:
    rate, mode = (NARROW_BAND, "nb") if sample_rate <= NARROW_BAND else (WIDE_BAND, "wb")
    return float(pesq.pesq(rate, *(soxr.resample(x, sample_rate, rate) for x in (original, adversarial)), mode))


def _visqol(original: Waveform, adversarial: Waveform, sample_rate: int) -> float:
    first, second = (soxr.resample(x, sample_rate, WIDE_BAND).astype(float) for x in (original, adversarial))
    return float(_speech_visqol().measure_from_arrays(first, second, WIDE_BAND).moslqo)


@cache
def _speech_visqol() -> VisqolApi:
    api = VisqolApi()
    api.create(mode="speech", use_lattice_model=False)  # The lattice would need TensorFlow Lite.
    return api
