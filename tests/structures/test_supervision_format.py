"""`Detections` as rectangles, and through supervision's own operations."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import supervision as sv
from shapely import affinity
from shapely.geometry import Polygon, box

from muntin import Detections, InvalidArgumentError, RotatedBox
from muntin_plugins.rotated import ROTATED_FIELDS, build_corners, describe_rectangles

POINTS = np.float32([[[12, 14, 0.9], [25, 18, 0.1]]])
UPRIGHT = Detections(
    np.float32([[10, 10, 30, 20]]),
    np.float32([0.8]),
    np.zeros(1, np.int64),
    ("part",),
    {"landmarks": POINTS, "handle": np.float32([[11, 11, 15, 15]]), "direction": np.float32([[1, 2]])},
    image_size=(50, 50),
    kinds={"landmarks": "points", "handle": "box", "direction": "vector"},
)


def make_rotated_detections(degrees):
    polygon = affinity.rotate(box(10, 20, 40, 30), degrees)
    corners = np.float32([polygon.exterior.coords[:4]])
    return replace(UPRIGHT, boxes=np.float32([polygon.bounds]), fields={"corners": corners}, kinds=ROTATED_FIELDS)


def run_slicer(detections):
    """Return the detections of two 50-pixel slices that lie side by side, from left to right."""
    slicer = sv.InferenceSlicer(lambda _: detections.to_supervision(), slice_wh=50, overlap_wh=0)
    merged = Detections.from_supervision(slicer(np.zeros((50, 100, 3), np.uint8)))
    return merged[merged.boxes[:, 0].argsort()]


@pytest.mark.parametrize("degrees", [-80, -30, 0, 20, 60])
@pytest.mark.parametrize("order", [[0, 1, 2, 3], [1, 2, 3, 0], [3, 2, 1, 0]])
def test_rotated_box_has_centre_size_and_angle(degrees, order):
    detections = make_rotated_detections(degrees)
    corners = detections.fields["corners"] = detections.fields["corners"][:, order]
    actual = np.hstack([detections.centres[0], detections.sizes[0], detections.angles])
    np.testing.assert_allclose(actual, [25, 25, 30, 10, degrees], atol=1e-3)
    centres, sizes, angles = describe_rectangles(corners)
    assert -45 <= angles[0] < 45
    assert Polygon(build_corners(centres, sizes, angles)[0]).symmetric_difference(Polygon(corners[0])).area < 0.01


def test_upright_box_has_zero_angle():
    assert (UPRIGHT.centres.tolist(), UPRIGHT.sizes.tolist(), UPRIGHT.angles.tolist()) == ([[20, 15]], [[20, 10]], [0])
    assert make_rotated_detections(30)[:0].angles.shape == (0,)


def test_merge_accepts_different_image_sizes():
    parts = [UPRIGHT, replace(UPRIGHT, image_size=(80, 60)), UPRIGHT[:0]]
    merged = sv.Detections.merge([part.to_supervision() for part in parts])
    assert Detections.from_supervision(merged).to_json() == UPRIGHT.to_json() * 2
    assert Detections.from_supervision(merged).image_size is None
    assert Detections.from_supervision(merged[1:]).image_size == (80, 60)


def test_slicer_shifts_points_and_boxes():
    merged = run_slicer(UPRIGHT)
    np.testing.assert_allclose(merged.landmarks, np.vstack([POINTS, np.add(POINTS, [50, 0, 0])]))
    assert merged.fields["handle"].tolist() == [[11, 11, 15, 15], [61, 11, 65, 15]]
    assert merged.fields["direction"].tolist() == [[1, 2], [1, 2]]
    assert merged.image_size is None


@pytest.mark.filterwarnings("ignore:InferenceSlicer detected oriented")
def test_slicer_shifts_corners():
    np.testing.assert_allclose(run_slicer(make_rotated_detections(30)).centres, [[25, 25], [75, 25]], atol=1e-3)


def test_resized_boxes_reject_field_that_cannot_follow():
    converted = UPRIGHT.to_supervision()
    converted.xyxy = sv.pad_boxes(converted.xyxy, 3)
    with pytest.raises(InvalidArgumentError, match="`handle`"):
        Detections.from_supervision(converted)


def test_nms_keeps_crossed_boxes():
    merged = sv.Detections.merge([make_rotated_detections(degrees).to_supervision() for degrees in (45, -45, 46)])
    assert len(merged.with_nms(0.5)) == 2


def test_oriented_boxes_of_other_models_become_corners():
    original = make_rotated_detections(30)
    converted = Detections.from_supervision(sv.Detections(original.boxes, data={"xyxyxyxy": original.outlines}))
    assert converted.field_types == {"corners": RotatedBox()}
    np.testing.assert_allclose(converted.angles, [30], atol=1e-3)
    np.testing.assert_allclose(
        converted.translate(5, 7).to_supervision()["xyxyxyxy"], np.add(original.outlines, [5, 7])
    )


def test_repeated_conversion_loads_plugins_once():
    converted = UPRIGHT.to_supervision()
    Detections.from_supervision(converted)
    with patch("muntin.load_field_types") as load_field_types:
        Detections.from_supervision(converted)
    load_field_types.assert_not_called()
