from pathlib import Path

import numpy as np
import pytest
import soundfile

from adv_policies import UserError
from adv_policies.perturb.audio import files
from adv_policies.perturb.audio.files import read_sound

RATE, LEVEL = 16_000, 2**-15
TONE = 0.3 * np.sin(2 * np.pi * 440 * np.arange(3 * RATE) / RATE)


def saved(name, samples=TONE, rate=RATE, **how):
    soundfile.write(name, samples, rate, **how)
    return Path(name)


@pytest.mark.parametrize("rate", [16_000, 22_050, 44_100])
@pytest.mark.parametrize("how", [{}, {"bitrate_mode": "CONSTANT", "compression_level": 0.9}])
def test_an_mp3_gives_the_samples_of_one_read(rate, how):
    file = saved("a.mp3", np.tile(TONE, 3), rate, **how)
    whole = soundfile.read(file)[0]
    np.testing.assert_allclose(read_sound(file, rate), whole, atol=LEVEL)
    np.testing.assert_allclose(read_sound(file, rate, 70_000), whole[:70_000], atol=LEVEL)


@pytest.mark.parametrize(
    ("name", "subtype", "error"),
    [("a.wav", x, LEVEL) for x in ("PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")]
    + [(f"a.{x}", None, 2 * LEVEL) for x in ("flac", "aiff", "au", "caf", "w64", "rf64")]
    + [("a.wav", x, 0.01) for x in ("PCM_U8", "ULAW", "ALAW")]
    + [("a.ogg", "VORBIS", 0.05)],
)
def test_each_encoding_gives_the_sound(name, subtype, error):
    file = saved(name, np.stack([1.5 * TONE, 0.5 * TONE], axis=1), subtype=subtype)
    np.testing.assert_allclose(read_sound(file, RATE), TONE, atol=1.5 * error)


def test_the_start_of_a_file_is_resampled_as_the_whole_is():
    whole = read_sound(file := saved("a.wav"), RATE // 2)
    np.testing.assert_allclose(whole[100:-100], TONE[::2][100:-100], atol=2 * LEVEL)
    np.testing.assert_allclose(read_sound(file, RATE // 2, 4000), whole[:4000], atol=LEVEL)


@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3", "ogg", "aiff", "au", "w64", "rf64"])
def test_a_file_that_is_cut_off_is_named(suffix):
    file = saved(f"a.{suffix}", 0.1 * np.random.default_rng(0).normal(size=3 * RATE))
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 2 // 3])
    with pytest.raises(UserError, match=f"a.{suffix} is cut off"):
        read_sound(file, RATE, 100)


def test_a_wav_that_was_written_to_a_pipe_is_whole():
    content, unknown = (file := saved("a.wav")).read_bytes(), b"\xff" * 4
    file.write_bytes(content[:4] + unknown + content[8:40] + unknown + content[44:])
    np.testing.assert_allclose(read_sound(file, RATE), TONE, atol=LEVEL)


@pytest.mark.parametrize("samples", [TONE / LEVEL, np.r_[TONE, np.nan]])
def test_floats_on_another_scale_are_refused(samples):
    with pytest.raises(UserError, match="must run from -1 to 1"):
        read_sound(saved("a.wav", samples, subtype="FLOAT"), RATE)


def test_a_file_that_is_empty_or_too_long_is_named(monkeypatch):
    (empty := Path("empty.wav")).touch()
    with pytest.raises(UserError, match=r"empty\.wav is empty"):
        read_sound(empty, RATE)
    monkeypatch.setattr(files, "LONGEST_SECONDS", 2)
    with pytest.raises(UserError, match="past the limit"):
        read_sound(saved("a.wav"), RATE)
