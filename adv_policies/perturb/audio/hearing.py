"""Computes the psychoacoustic masking threshold: how loud a perturbation can be at each time and frequency, unheard.

The model is Johnston's (1988), above Terhardt's (1979) threshold in quiet. As in Qin et al. (2019), it bounds each bin
of a short-time spectrum by itself, so a change that filled them all could still be heard.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

FULL_SCALE_DB = 96
"""The sound pressure level that a full-scale sine is taken to be played at."""
FULL_SCALE, ROUNDING_PEAK = 2**15, 4
FRAME_SECONDS = 0.032
NOISE_OFFSET_DB, TONE_OFFSET_DB, PURE_TONE_FLATNESS_DB = 5.5, 14.5, -60


@dataclass(frozen=True)
class Ear:
    """The masking model for one sample rate, with the short-time Fourier transform (STFT) that it works in."""

    sample_rate: int

    @property
    def frame(self) -> int:
        return int(2 ** round(math.log2(FRAME_SECONDS * self.sample_rate)))

    @property
    def hop(self) -> int:
        return self.frame // 2

    @property
    def quantisation_noise(self) -> float:
        """Returns the peak of 16-bit quantisation noise in any bin. No threshold can be lower."""
        return ROUNDING_PEAK * math.sqrt(6 / self.frame / 12) / FULL_SCALE

    def spectrum(self, sound: Tensor) -> Tensor:
        """Returns the STFT, of shape (rows, bins, frames), scaled so that a sine's peak equals its amplitude."""
        window = torch.hann_window(self.frame, device=sound.device)
        padded = torch.nn.functional.pad(sound, (0, -sound.shape[1] % self.hop))
        stft = torch.stft(padded, self.frame, self.hop, window=window, pad_mode="constant", return_complex=True)
        return stft * (4 / self.frame)

    def sound(self, spectrum: Tensor, length: int) -> Tensor:
        window = torch.hann_window(self.frame, device=spectrum.device)
        return torch.istft(spectrum * (self.frame / 4), self.frame, self.hop, window=window, length=length)

    def threshold(self, sound: Tensor) -> Tensor:
        """Returns the largest amplitude that `sound` masks in each bin of its spectrum."""
        power = self.spectrum(sound).abs().square() + 1e-20
        flatness_db = 10 * (power.log10().mean(dim=1, keepdim=True) - power.mean(dim=1, keepdim=True).log10())
        tonality, barks = (flatness_db / PURE_TONE_FLATNESS_DB).clamp(0, 1), self._barks.to(power)[:, None]
        offset_db = tonality * (TONE_OFFSET_DB + barks) + (1 - tonality) * NOISE_OFFSET_DB
        masked = self._spreading.to(power) @ power * 10 ** (-offset_db / 10)
        return masked.maximum(self._in_quiet.to(power)[:, None]).sqrt().clamp(min=1.5 * self.quantisation_noise)

    @cached_property
    def _kilohertz(self) -> Tensor:
        return torch.fft.rfftfreq(self.frame, 1000 / self.sample_rate)  # type: ignore[no-any-return]

    @cached_property
    def _barks(self) -> Tensor:
        return 13 * (0.76 * self._kilohertz).atan() + 3.5 * (self._kilohertz / 7.5).square().atan()

    @cached_property
    def _spreading(self) -> Tensor:
        """Returns Schroeder's spreading function as a matrix, from each masking bin (a column) to each masked bin."""
        above = self._barks[:, None] - self._barks + 0.474
        return 10 ** ((15.81 + 7.5 * above - 17.5 * (1 + above.square()).sqrt()) / 10)

    @cached_property
    def _in_quiet(self) -> Tensor:
        """Returns the threshold in quiet as a power. It is flat above 12 kHz, where the formula overstates it."""
        f = self._kilohertz.clamp(0.05, 12)
        level_db = 3.64 * f**-0.8 - 6.5 * (-0.6 * (f - 3.3).square()).exp() + 1e-3 * f**4
        return 10 ** ((level_db - FULL_SCALE_DB) / 10)
