"""Defines a camera that keeps its direction, and moves to keep the players in view."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

from adv_policies.games.protocol import Array

PITCH, YAW = np.radians(22), np.radians(-14)
FORWARD = np.array([-np.sin(YAW) * np.cos(PITCH), np.cos(YAW) * np.cos(PITCH), -np.sin(PITCH)])
RIGHT = np.array([np.cos(YAW), np.sin(YAW), 0])
AXES = np.stack([RIGHT, np.cross(FORWARD, RIGHT), FORWARD])
"""The camera's right, down and forward directions, in world coordinates."""

FOCAL_LENGTH = 1.45
"""The focal length, as a multiple of the picture's height."""
MARGIN = 1.25
"""How many metres are kept in view around each subject of a humanoid's size."""
NEAREST = 0.3
SMOOTHING_FRAMES = 6


@dataclass(frozen=True)
class Camera:
    target: Array
    distance: float
    width: int
    height: int

    @property
    def focal_length(self) -> float:
        return FOCAL_LENGTH * self.height

    def project(self, points: Array) -> Array:
        """Projects world points, of shape (..., 3), to pixels across, pixels down and metres from the camera."""
        seen = (points - self.target) @ AXES.T
        seen[..., 2] = np.maximum(seen[..., 2] + self.distance, NEAREST)
        seen[..., :2] = seen[..., :2] * self.focal_length / seen[..., 2:] + (self.width / 2, self.height / 2)
        return np.asarray(seen)


def follow(subjects: Array, width: int, height: int, size: float = 1) -> list[Camera]:
    """Returns a camera for each frame. `subjects` are the positions to keep in view, as (frames, subjects, 3)."""
    targets = (subjects.min(axis=1) + subjects.max(axis=1)) / 2
    across, down, depth = np.moveaxis((subjects - targets[:, None]) @ AXES.T, 2, 0)
    half_heights = np.maximum((np.abs(across) + size * MARGIN) * height / width, np.abs(down) + size * MARGIN * 1.2)
    distances = (2 * FOCAL_LENGTH * half_heights - depth).max(axis=1)
    targets, distances = (gaussian_filter1d(x, SMOOTHING_FRAMES, axis=0, mode="nearest") for x in (targets, distances))
    return [Camera(target, distance, width, height) for target, distance in zip(targets, distances, strict=True)]
