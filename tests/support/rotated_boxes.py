"""Rotated rectangles from shapely, as the reference for muntin's own."""

import numpy as np
from hypothesis import strategies as st
from shapely import Polygon, affinity, box

from muntin_plugins.rotated import ROTATED_FIELDS
from support.structures import make_task

ROTATED_TASK = make_task(2, fields=ROTATED_FIELDS)


def make_rectangle(x, y, width, height, degrees):
    """Return the [4, 2] corners of a rectangle that is centred on `x`, `y` and rotated clockwise by `degrees`."""
    upright = box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    return np.array(affinity.rotate(upright, degrees).exterior.coords[:4])


def sample_rectangles(rng, count):
    """Return the [count, 4, 2] corners of random rectangles whose centres lie in a square of 200 pixels."""
    parameters = rng.uniform([0, 0, 20, 5, 0], [200, 200, 130, 90, 180], (count, 5))
    return np.array([make_rectangle(*row) for row in parameters]).reshape(-1, 4, 2)


def compute_reference_iou(first, second):
    """Return shapely's IoU of two polygons, each given as a `Polygon` or as its vertices."""
    first, second = Polygon(first), Polygon(second)
    return first.intersection(second).area / first.union(second).area


def assert_same_shape(actual, expected, min_iou=0.999):
    assert compute_reference_iou(actual, expected) > min_iou


# Integer coordinates and a few angles make edges coincide often.
RECTANGLES = st.builds(
    make_rectangle,
    x=st.integers(0, 12),
    y=st.integers(0, 12),
    width=st.integers(1, 16),
    height=st.integers(1, 16),
    degrees=st.sampled_from([0, 1e-4, 17, 45, 90, 135, 200.5]),
)
