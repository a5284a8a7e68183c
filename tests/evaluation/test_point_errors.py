"""Point errors against known values, and keypoint AP against pycocotools."""

import numpy as np
import pytest

from muntin.evaluation.keypoint_ap import compute_keypoint_ap
from muntin.evaluation.point_errors import compute_point_metrics
from support.coco_reference import make_random_results, run_pycocotools
from support.evaluations import build_results, make_detections
from support.structures import make_objects, make_task


def make_shifted_point_results(shift):
    """Return one exact box with two labelled points, the first predicted `shift` pixels off, and an unlabelled one."""
    task = make_task(1, 3)
    boxes = [[0, 0, 100, 60]]
    labelled = np.float32([[[10, 10, 1], [50, 50, 1], [0, 0, 0]]])
    predicted = labelled + np.float32([[shift, 0, 0], [0, 0, 0], [99, 0, 0]])
    objects = make_objects(boxes, landmarks=labelled)
    return build_results(task, [objects], [make_detections(task, boxes, landmarks=predicted)])


@pytest.mark.parametrize(("shift", "expected_error", "expected_pck"), [(0, 0, 1), (4, 2, 1), (6, 3, 0.5)])
def test_point_metrics_equal_known_values(shift, expected_error, expected_pck):
    metrics = compute_point_metrics(make_shifted_point_results(shift))
    assert metrics["points"] == {"p0": shift, "p1": 0, "p2": None}
    assert (metrics["point_error_px"], metrics["PCK"]) == (expected_error, expected_pck)
    assert metrics["normalised_point_error"] == pytest.approx(expected_error / 100)


def test_exact_prediction_has_box_and_keypoint_ap_of_one():
    results = make_shifted_point_results(0)
    assert compute_keypoint_ap(results) == pytest.approx(1)
    assert results.average_precision.compute_metrics()["AP"] == 1


@pytest.mark.parametrize("seed", range(5))
def test_keypoint_ap_equals_pycocotools(seed):
    results = make_random_results(seed, point_count=6)
    expected = run_pycocotools(results, "keypoints", kpt_oks_sigmas=np.full(6, 0.05)).stats[0]
    assert compute_keypoint_ap(results) == pytest.approx(expected, abs=1e-4)
