"""Frames to a file."""

import subprocess
from collections.abc import Iterable
from pathlib import Path

from imageio_ffmpeg import get_ffmpeg_exe

from adv_policies.games.protocol import Array
from adv_policies.runs.files import replacing

CODECS = {
    ".mp4": "-c:v libx264 -preset veryfast -crf 23 -pix_fmt yuv420p -movflags +faststart",
    # A palette for each frame: one for the whole film would hold every frame in memory until the last.
    ".gif": "-vf fps=50/3,split[a][b];[a]palettegen=96:stats_mode=single[p];[b][p]paletteuse=new=1:dither=none",
}


def write_video(
    path: Path,
    frames: Iterable[Array],
    width: int,
    height: int,
    frames_per_second: float,
    most_bits_per_second: int | None = None,
) -> None:
    source = f"-y -loglevel error -f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {frames_per_second:.4f} -i -"
    limit = f"-maxrate {most_bits_per_second} -bufsize {most_bits_per_second}" if most_bits_per_second else ""
    with replacing(path) as partial:
        command = [get_ffmpeg_exe(), *f"{source} {CODECS[path.suffix]} {limit}".split(), f"file:{partial}"]
        # Not imageio_ffmpeg.write_frames, which ignores the exit status: a full disk would pass for a finished film.
        with subprocess.Popen(command, stdin=subprocess.PIPE) as encoder:
            assert encoder.stdin is not None
            encoder.stdin.writelines(frame.data for frame in frames)
        if encoder.returncode:
            raise subprocess.CalledProcessError(encoder.returncode, "ffmpeg")
