"""Encodes frames as an MP4 or GIF file with ffmpeg."""

import subprocess
from collections.abc import Iterable
from pathlib import Path

from imageio_ffmpeg import get_ffmpeg_exe

from adv_policies.games.protocol import Array
from adv_policies.runs.files import replacing

CODECS = {
    ".mp4": "-c:v libx264 -preset veryfast -crf 23 -pix_fmt yuv420p -movflags +faststart",
    # Each frame has its own palette, because one palette for the whole film would hold every frame in memory.
    ".gif": "-vf fps=50/3,split[a][b];[a]palettegen=96:stats_mode=single[p];[b][p]paletteuse=new=1:dither=none",
}


def write_video(path: Path, frames: Iterable[Array], width: int, height: int, fps: float, max_bitrate: int = 0) -> None:
    source = f"-y -loglevel error -f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {fps:.4f} -i -"
    limit = f"-maxrate {max_bitrate} -bufsize {max_bitrate}" if max_bitrate else ""
    with replacing(path) as partial:
        command = [get_ffmpeg_exe(), *f"{source} {CODECS[path.suffix]} {limit}".split(), f"file:{partial}"]
        # imageio_ffmpeg.write_frames ignores the exit status, so a full disk would pass for a finished film.
        with subprocess.Popen(command, stdin=subprocess.PIPE) as encoder:
            assert encoder.stdin is not None
            encoder.stdin.writelines(frame.data for frame in frames)
        if encoder.returncode:
            raise subprocess.CalledProcessError(encoder.returncode, "ffmpeg")
