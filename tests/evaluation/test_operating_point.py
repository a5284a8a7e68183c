"""Metrics at fixed thresholds, on four images with every type of error."""

import numpy as np
import pytest

from muntin.evaluation import operating_point
from muntin.evaluation.error_costs import compute_error_costs
from support.evaluations import make_results

THRESHOLDS = np.full(2, 0.5)


@pytest.fixture(scope="module")
def matching():
    objects = [(0, 0), (100, 0), (200, 0), (300, 0)]
    detections = [(0, 0, 0.9), (1, 0, 0.8), (100, 1, 0.7), (212, 0, 0.6), (400, 0, 0.55), (300, 0, 0.1)]
    return make_results([(objects, detections), ([], [(0, 1, 0.9)]), ([], []), ([(0, 1)], [])]).matching


def test_error_counts_include_each_error_once(matching):
    expected = {"missed": 2, "background": 2, "wrong_class": 1, "badly_placed": 1, "duplicate": 1}
    assert operating_point.count_errors_by_type(matching, THRESHOLDS) == expected
    costs = compute_error_costs(matching)
    assert min(costs["wrong_class"], costs["badly_placed"], costs["duplicate"]) > 0


def test_confusion_matrix_includes_each_object_and_detection_once(matching):
    assert operating_point.compute_confusion_matrix(matching, THRESHOLDS).tolist() == [[1, 1, 2], [0, 0, 1], [3, 1, 0]]


def test_precision_and_recall_equal_known_values(matching):
    expected = {"precision": 1 / 6, "recall": 1 / 5, "F1": 2 / 11}
    assert operating_point.compute_precision_and_recall(matching, THRESHOLDS) == pytest.approx(expected)


def test_image_level_errors_equal_known_values(matching):
    expected = {"images_missed": 0.5, "empty_images_flagged": 0.5}
    assert operating_point.compute_image_level_errors(matching, THRESHOLDS) == expected


def test_counting_errors_equal_known_values(matching):
    expected = [{"count_error": 0, "count_bias": 0}, {"count_error": 0.75, "count_bias": 0.25}]
    assert operating_point.compute_counting_errors(matching, THRESHOLDS) == expected
