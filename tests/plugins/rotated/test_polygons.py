"""Overlaps and enclosing rectangles, against shapely's."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from shapely import MultiPoint

from muntin_plugins.rotated.polygons import compute_rotated_iou
from muntin_plugins.rotated.rectangles import compute_min_area_rectangle
from support.rotated_boxes import RECTANGLES, compute_reference_iou


@given(RECTANGLES, RECTANGLES, st.booleans())
def test_iou_equals_shapely_for_arrays_and_float32_tensors(first, second, is_reversed):
    expected = compute_reference_iou(first, second)
    if is_reversed:
        second = second[::-1].copy()
    assert compute_rotated_iou(first, second) == pytest.approx(expected, abs=1e-5)
    distant_tensors = torch.tensor(np.array([first, second]) + 500).float()
    assert compute_rotated_iou(*distant_tensors) == pytest.approx(expected, abs=1e-3)
    assert compute_rotated_iou(first, first) == pytest.approx(1, abs=1e-5)


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 50)), min_size=1, max_size=30))
def test_min_area_rectangle_equals_shapely(points):
    actual = MultiPoint(compute_min_area_rectangle(points)).convex_hull
    assert actual.area == pytest.approx(MultiPoint(points).oriented_envelope.area, abs=1e-6)
    assert actual.buffer(1e-6).contains(MultiPoint(points))
