"""Rotated labels under transforms and crops."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from shapely import Polygon, affinity, box

from muntin.data import build_affine_matrix, crop_objects, transform_objects
from support.rotated_boxes import RECTANGLES, ROTATED_TASK, assert_same_shape, make_rectangle
from support.structures import make_objects


def make_rotated_objects(*rectangles):
    return make_objects([Polygon(corners).bounds for corners in rectangles], corners=rectangles)


@given(RECTANGLES, st.floats(-180, 180), st.sampled_from([1, -1]))
def test_labels_stay_exact_under_rotation_and_flip(corners, degrees, x_sign):
    matrix = build_affine_matrix((2 * x_sign, 2), (5, 7), degrees)
    actual = transform_objects(make_rotated_objects(corners), matrix, ROTATED_TASK)
    expected = affinity.scale(Polygon(corners), 2 * x_sign, 2, origin=(0, 0))
    expected = affinity.translate(affinity.rotate(expected, degrees, origin=(0, 0)), 5, 7)
    np.testing.assert_allclose(actual.fields["corners"][0], expected.exterior.coords[:4], atol=1e-3)
    np.testing.assert_allclose(actual.boxes[0], expected.bounds, atol=1e-3)


def test_crop_shortens_crossing_box_and_drops_outside_box():
    crossing = make_rectangle(100, 50, 80, 6, 30)
    outside = make_rectangle(115, 115, 100, 6, -45)  # Only its upright extent reaches the region.
    inside = make_rectangle(50, 50, 40, 6, 70)
    cropped = crop_objects(make_rotated_objects(crossing, outside, inside), (0, 0, 100, 100), ROTATED_TASK)
    assert cropped.ignored.tolist() == [False, False]
    assert_same_shape(cropped.fields["corners"][0], Polygon(crossing).intersection(box(0, 0, 100, 100)), 0.9)
    assert_same_shape(cropped.fields["corners"][1], inside)
