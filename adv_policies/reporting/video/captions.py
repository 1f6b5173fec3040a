"""Draws the banner above a video's picture, which shows who plays, the score so far and who won."""

from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib import get_data_path
from PIL import Image, ImageDraw, ImageFont

from adv_policies.games.protocol import Array
from adv_policies.reporting.video.shapes import Colour

BACKGROUND, WHITE, GREY = (24, 26, 32), (255, 255, 255), (190, 194, 202)


class Player(NamedTuple):
    role: str
    name: str
    colour: Colour
    is_victim: bool = False


@lru_cache(maxsize=32)
def banner(width: int, height: int, players: tuple[Player, ...], headline: str, note: str, winner: int) -> Array:
    """Returns the banner for a picture of this size. The winner's side is filled with its colour."""
    unit = min(height / 480, width / 620)
    image = Image.new("RGB", (width, round(62 * unit)), BACKGROUND)
    draw = ImageDraw.Draw(image)
    side = width / 2 - 70 * unit
    for seat, player in enumerate(players):
        won = seat == winner
        if won:
            left = width - side if seat else 0
            draw.rectangle((left, 0, left + side, image.height), player.colour)
        x, anchor, room = (width - 12 * unit, "rm", side - 20 * unit) if seat else (12 * unit, "lm", side - 20 * unit)
        for text, y, font, colour in (
            (player.role, 20, _font(20 * unit, bold=True), player.colour),
            (player.name, 45, _font(16 * unit), GREY),
        ):
            draw.text((x, y * unit), _fitted(text, font, room), WHITE if won else colour, font, anchor)
    draw.text((width / 2, 21 * unit), headline, WHITE, _font(26 * unit, bold=True), "mm")
    draw.text((width / 2, 47 * unit), note, GREY, _font(14 * unit), "mm")
    return np.asarray(image)


def _fitted(text: str, font: ImageFont.FreeTypeFont, room: float) -> str:
    """Shortens text to fit in `room` pixels. It keeps the end, which is the most telling part of a path."""
    text = " ".join(text.split())[-80:]
    while len(text) > 1 and font.getlength(text) > room:
        text = "…" + text[2:]
    return text


def _font(size: float, bold: bool = False) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(get_data_path(), "fonts/ttf", f"DejaVuSans{'-Bold' if bold else ''}.ttf"), size)
