"""Rotated boxes as detections, for the tests of tracking and smoothing."""

import numpy as np

from muntin import Detections
from muntin_plugins.rotated import CORNERS, ROTATED_FIELDS


def make_corners(x, degrees, width=50, height=16):
    """Return the [4, 2] corners of a rectangle that is centred at (`x`, 100) and rotated by `degrees`."""
    signs = np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j])
    offsets = (signs.real * width + 1j * signs.imag * height) / 2
    points = x + 100j + offsets * np.exp(1j * np.radians(degrees))
    return np.column_stack([points.real, points.imag])


def make_rotated_detections(*corner_arrays, scores=0.9):
    """Return a detection for each of the [4, 2] `corner_arrays`, with track ids from 0."""
    corners = np.float32(corner_arrays).reshape(-1, 4, 2)
    count = len(corners)
    return Detections(
        boxes=np.hstack([corners.min(1), corners.max(1)]),
        scores=np.full(count, scores, np.float32),
        labels=np.zeros(count, int),
        classes=("bar",),
        fields={CORNERS: corners},
        kinds=ROTATED_FIELDS,
        track_ids=np.arange(count),
    )
