"""Draws the capsules of a MuJoCo scene, which are the limbs, the ball and the goal."""

import numpy as np

from adv_policies.games.protocol import Array
from adv_policies.reporting.video.camera import Camera
from adv_policies.reporting.video.shapes import Capsules

LIGHT_LEFT, LIGHT_UP, LIGHT_FRONT = 0.35, 0.65, 0.67


def draw_capsules(picture: Array, camera: Camera, capsules: Capsules) -> None:
    """Shades the capsules into `picture`. Each pixel's depth and light follow from its offset to a capsule's axis."""
    ends = camera.project(capsules.ends)
    pixel_radii = capsules.radii[:, None] * camera.focal_length / ends[..., 2]
    reach = pixel_radii[..., None] + 1
    size = camera.width, camera.height
    corners = np.stack([(ends[..., :2] - reach).min(axis=1), (ends[..., :2] + reach).max(axis=1) + 1], axis=1)
    boxes = corners.clip(0, size).astype(int).tolist()
    across, down = np.arange(size[0], dtype=np.float32), np.arange(size[1], dtype=np.float32)[:, None]
    nearest = np.full(picture.shape[:2], np.inf, dtype=np.float32)

    # The capsules are drawn from back to front, so that a soft edge blends with what is behind it.
    for index in np.argsort(-ends[..., 2].sum(axis=1)).tolist():
        (left, top), (right, bottom) = boxes[index]
        (x0, y0, depth0), (x1, y1, depth1) = ends[index].tolist()
        radius0, radius1 = pixel_radii[index].tolist()
        x, y, dx, dy = across[left:right] - x0, down[top:bottom] - y0, x1 - x0, y1 - y0
        along = ((x * dx + y * dy) / (dx * dx + dy * dy + 1e-6)).clip(0, 1)
        x, y, radius = x - along * dx, y - along * dy, radius0 + along * (radius1 - radius0)
        offset = np.sqrt(x * x + y * y)
        rows, columns = inside = np.nonzero(offset < radius + 0.5)
        x, y, radius, offset, along = x[inside], y[inside], radius[inside], offset[inside], along[inside]

        bulge = np.sqrt(np.maximum(radius * radius - offset * offset, 0))
        depth = depth0 + along * (depth1 - depth0) - float(capsules.radii[index]) * bulge / radius
        pixels = rows + top, columns + left
        cover = np.minimum(radius + 0.5 - offset, 1) * (depth < nearest[pixels])
        nearest[pixels] = np.where(cover > 0.5, depth, nearest[pixels])
        lit = ((LIGHT_FRONT * bulge - LIGHT_LEFT * x - LIGHT_UP * y) / radius).clip(0, 1)[:, None]
        shade = capsules.colours[index] * (0.45 + 0.55 * lit)
        shade += (255 - shade) * 0.3 * lit**16
        behind = picture[pixels]
        picture[pixels] = behind + cover[:, None] * (shade - behind)
