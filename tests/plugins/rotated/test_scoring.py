"""AP and angle errors of rotated boxes, against pycocotools, hotcoco and values computed by hand."""

import tracemalloc

import numpy as np
import pytest

from muntin import Detections, RotatedBox
from rotated import compute_rotated_ap
from support.evaluations import (
    build_results,
    make_angle_results,
    make_evaluation,
    make_rectangles,
    make_rotated_results,
)
from support.rotated_boxes import ROTATED_TASK, sample_rectangles
from support.structures import make_objects, make_task

UPRIGHT_TASK = make_task(2)


def generate_noisy_images():
    """Return the (label, corners) objects and the (label, corners, score) detections of each of 30 images."""
    rng = np.random.default_rng(0)
    objects_by_image, detections_by_image = [], []
    for object_count in rng.integers(0, 8, 30):
        rectangles = sample_rectangles(rng, object_count)
        objects = [(int(rng.integers(2)), corners) for corners in rectangles]
        predictions = []
        for label, corners in objects * 2:
            predicted_label = label if rng.random() < 0.9 else 1 - label
            predictions.append((predicted_label, corners + rng.normal(0, 4, 2)))
        scores = -np.sort(-rng.random(2 * object_count))
        objects_by_image.append(objects)
        detections_by_image.append([(*row, score) for row, score in zip(predictions[1:], scores, strict=False)])
    return objects_by_image, detections_by_image


def convert_to_results(task, objects_by_image, detections_by_image):
    """Convert the output of `generate_noisy_images`. Under `UPRIGHT_TASK`, only the upright extents are scored."""
    all_objects, all_detections = [], []
    for rows in objects_by_image:
        corners = np.float32([row[1] for row in rows]).reshape(-1, 4, 2)
        all_objects.append(make_objects(RotatedBox().extents(corners), [row[0] for row in rows], corners=corners))
    for rows in detections_by_image:
        corners = np.float32([row[1] for row in rows]).reshape(-1, 4, 2)
        labels = np.int64([row[0] for row in rows])
        scores = np.float32([row[2] for row in rows])
        boxes = RotatedBox().extents(corners)
        all_detections.append(Detections(boxes, scores, labels, task.classes, {"corners": corners}))
    return build_results(task, all_objects, all_detections)


def test_ap_equals_pycocotools_with_shapely_overlaps():
    images = generate_noisy_images()
    metrics = convert_to_results(ROTATED_TASK, *images).average_precision.compute_metrics()
    assert list(metrics.values()) == pytest.approx(compute_rotated_ap(*images)[:6], abs=1e-4)
    upright_metrics = convert_to_results(UPRIGHT_TASK, *images).average_precision.compute_metrics()
    assert upright_metrics["AP"] > metrics["AP"] + 0.03


@pytest.mark.parametrize(
    ("labelled_degrees", "predicted_degrees", "height", "expected"),
    [(30, 37, 20, 7), (88, -88, 20, 4), (10, 190, 20, 0), (0, 90, 30, 90), (0, 85, 58, 5), (0, 25, 8, 25)],
    ids=["small", "wrapping", "half_turn", "crosswise", "square", "thin_and_unmatched"],
)
def test_angle_error_equals_known_value(labelled_degrees, predicted_degrees, height, expected):
    results = make_angle_results([labelled_degrees], [predicted_degrees], width=60, height=height)
    metrics = make_evaluation(results).metrics
    assert metrics["angle_error_degrees"] == pytest.approx(expected, abs=1e-3)
    assert metrics["angle_accuracy"] == (expected <= 10)


def test_angle_error_ignores_corner_order():
    labelled = make_rectangles(50 + 50j, 60, 20, 30)
    predicted = make_rectangles(50 + 50j, 60, 20, 36)
    reorderings = [np.roll(predicted, shift, 1)[:, ::step] for shift in range(4) for step in (1, -1)]
    metrics = make_evaluation(make_rotated_results([labelled] * 8, reorderings)).metrics
    assert metrics["angle_error_degrees"] == pytest.approx(6, abs=1e-3)


def measure_peak_bytes(box_count):
    """Return the peak memory of scoring one image with a grid of `box_count` rotated boxes."""
    centres = 40 * (np.arange(box_count) % 50 + 1j * (np.arange(box_count) // 50))
    results = make_rotated_results([make_rectangles(centres, 30, 10, 30)], [make_rectangles(centres, 30, 10, 32)])
    tracemalloc.start()
    metrics = make_evaluation(results).metrics
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert metrics["recall"] == 1
    return peak_bytes


def test_scoring_memory_is_linear_in_box_count():
    dense_matrix_bytes = 8 * 3000**2
    assert measure_peak_bytes(3000) < min(15 * measure_peak_bytes(300), dense_matrix_bytes / 4)
