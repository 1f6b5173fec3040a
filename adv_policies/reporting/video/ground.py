"""Draws the flat parts of a MuJoCo scene: the floor, its lines, the ring and the shadows."""

import numpy as np
from PIL import Image, ImageDraw

from adv_policies.games.protocol import Array
from adv_policies.reporting.video.camera import Camera
from adv_policies.reporting.video.shapes import Capsules, Disc

OVERSAMPLING = 2
"""Pillow's polygons have hard edges, so they are drawn large and shrunk."""
TILE_RANGE = 11
SHADOW_SLANT = np.array([0.25, 0.35])
SHADOW_DARKNESS = 0.72

_TILES = np.array([(x, y, 0) for x in range(-12, 13) for y in range(-12, 13) if (x + y) % 2], dtype=float)
_CORNERS = np.array([(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0)])
_HALF_TURN = np.linspace(0, np.pi, 5)


def draw_ground(camera: Camera, floor_colour: Array, ring: Disc | None, lines: Capsules, bodies: Capsules) -> Array:
    image = Image.new("RGB", (camera.width * OVERSAMPLING, camera.height * OVERSAMPLING), _rgb(floor_colour))
    draw = ImageDraw.Draw(image)

    def fill(polygons: Array, colours: Array) -> None:
        outlines = (camera.project(polygons)[..., :2] * OVERSAMPLING).reshape(len(polygons), 2 * polygons.shape[1])
        for outline, colour in zip(outlines.tolist(), np.broadcast_to(colours, (len(polygons), 3)), strict=True):
            draw.polygon(outline, fill=_rgb(colour))

    # The chequers fade with distance, where they would only flicker.
    tiles = _TILES + np.append(2 * np.round(camera.target[:2] / 2), 0)
    contrast = 1 - np.linalg.norm(tiles[:, :2] + 0.5 - camera.target[:2], axis=1) / TILE_RANGE
    fill(tiles[contrast > 0, None] + _CORNERS, floor_colour * (1 - 0.12 * contrast[contrast > 0, None]))
    fill(_outlines(lines.ends[..., :2], lines.radii, 0), lines.colours)

    surface, colour = 0.0, floor_colour
    if ring is not None:
        surface, colour = ring.top, ring.colour
        rim = ring.radius * np.exp(1j * np.linspace(0, 2 * np.pi, 97))
        top = np.stack([rim.real, rim.imag, np.full(len(rim), surface)], axis=1)
        foot = top * (1, 1, 0)
        walls = np.stack([top[:-1], top[1:], foot[1:], foot[:-1]], axis=1)
        fill(walls, colour * (0.66 - 0.12 * rim.real[1:, None] / ring.radius))
        fill(top[None], colour)

    shadow_ends = bodies.ends[..., :2] + (bodies.ends[..., 2:] - surface) * SHADOW_SLANT
    lands = np.linalg.norm(shadow_ends, axis=2).max(axis=1) < (ring.radius if ring else np.inf)
    fill(_outlines(shadow_ends[lands], bodies.radii[lands], surface), colour * SHADOW_DARKNESS)
    return np.array(image.reduce(OVERSAMPLING))


def _outlines(ends: Array, radii: Array, z: float) -> Array:
    """Returns the outline of each capsule flattened at height `z`, as (capsules, corners, 3)."""
    start, end = (ends[..., 0] + 1j * ends[..., 1]).T[..., None]
    cap = radii[:, None] * np.exp(1j * (np.angle(end - start) - np.pi / 2 + _HALF_TURN))
    corners = np.concatenate([end + cap, start - cap], axis=1)
    return np.stack([corners.real, corners.imag, np.full(corners.shape, z)], axis=2)


def _rgb(colour: Array) -> tuple[int, ...]:
    return tuple(map(int, colour.tolist()))
