"""Evaluations of synthetic detections, which need no model."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np

from muntin import Detections
from muntin.data import Dataset, LabelledImage
from muntin.evaluation.evaluation import Evaluation
from muntin.evaluation.results import Results
from muntin.inference.metadata import METADATA_FORMAT, Metadata, Resizing
from muntin.report.context import ReportContext
from muntin_plugins.rotated import ROTATED_FIELDS, RotatedBox
from support.structures import make_objects, make_task

SIDE = 20
EXACT_IMAGE = ([(0, 0)], [(0, 0, 0.9)])
"""An image for `make_results` with one object and its exact detection."""


def make_metadata(task, **predict):
    """Return the metadata of a model of `task`, with `predict` as that section."""
    return Metadata(
        format=METADATA_FORMAT,
        classes=task.classes,
        points=task.points,
        fields=task.fields,
        range_16_bit=task.range_16_bit,
        model={"size": 500},
        predict=predict,
        resizing=Resizing(scale=1),
    )


def make_evaluation(results, caveats=None, **predict):
    """Evaluate `results` as those of a model with the `predict` section."""
    return Evaluation(results, make_metadata(results.data.task, **predict), caveats)


def make_context(evaluation):
    """Return a `ReportContext` for `evaluation`, without a model file or a training."""
    return ReportContext(SimpleNamespace(metadata=evaluation.metadata), None, 0, evaluation, "test")


def build_results(task, objects_by_image, detections_by_image):
    """Return `Results` on images of 500x500 pixels that need not exist."""
    images = [
        LabelledImage(Path(f"{index:04}.png"), (500, 500), objects) for index, objects in enumerate(objects_by_image)
    ]
    return Results(Dataset(images, task), detections_by_image)


def make_detections(task, boxes, **fields):
    """Return `boxes` and `fields` as detections of class 0, with descending scores above the default threshold."""
    scores = np.linspace(0.9, 0.8, len(boxes), dtype=np.float32)
    fields = {name: np.float32(values) for name, values in fields.items()}
    return Detections(np.float32(boxes), scores, np.zeros(len(boxes), np.int64), task.classes, fields)


def make_results(images, class_count=2):
    """Return `Results` in which every box is a square of `SIDE` pixels.

    Args:
        images: For each image, a list of its (x, label) objects and a list of its (x, label, score) detections.
    """
    task = make_task(class_count)

    def make_squares(rows):
        return make_objects([[row[0], 0, row[0] + SIDE, SIDE] for row in rows], [row[1] for row in rows])

    labelled_images = []
    detections = []
    for object_rows, detection_rows in images:
        labelled_images.append(LabelledImage(Path("a.png"), (500, SIDE), make_squares(object_rows)))
        squares = make_squares(detection_rows)
        scores = np.float32([score for _, _, score in detection_rows])
        detections.append(Detections(squares.boxes, scores, squares.labels, task.classes))
    return Results(Dataset(labelled_images, task), detections)


def make_point_results(offsets, image_count=40):
    """Return images with one exact box each. Point k is `offsets[k]` pixels from its label, plus or minus 10%."""
    task = make_task(1, len(offsets))
    boxes = [[0, 0, 100, 100]]
    labelled = np.tile([50.0, 50.0, 1.0], (1, len(offsets), 1))
    detections = []
    for factor in np.linspace(0.9, 1.1, image_count):
        predicted = labelled.copy()
        predicted[..., 0] += factor * np.array(offsets)
        detections.append(make_detections(task, boxes, landmarks=predicted))
    return build_results(task, [make_objects(boxes, landmarks=labelled)] * image_count, detections)


def make_rectangles(centres, width, height, degrees):
    """Return the [n, 4, 2] corners of rectangles around the complex `centres`."""
    offsets = np.array([-width - 1j * height, width - 1j * height, width + 1j * height, -width + 1j * height]) / 2
    corners = np.reshape(centres, (-1, 1)) + offsets * np.exp(1j * np.radians(degrees))
    return np.stack([corners.real, corners.imag], -1)


def make_rotated_results(labelled_corners, predicted_corners):
    """Return `Results` of rotated boxes. Each argument has one [n, 4, 2] array for each image."""
    task = make_task(1, fields=ROTATED_FIELDS)
    objects = [make_objects(RotatedBox().extents(corners), corners=corners) for corners in labelled_corners]
    detections = [
        make_detections(task, RotatedBox().extents(corners), corners=corners) for corners in predicted_corners
    ]
    return build_results(task, objects, detections)


def make_angle_results(labelled_degrees, predicted_degrees, width=60, height=40):
    """Return `Results` with one rectangle in each image, at the given labelled and predicted angles."""
    return make_rotated_results(
        [make_rectangles(100 + 100j, width, height, degrees) for degrees in labelled_degrees],
        [make_rectangles(100 + 100j, width, height, degrees) for degrees in predicted_degrees],
    )


def make_crowd_results(detection_count, object_count=300, image_count=10):
    """Return images of `object_count` objects, of which the first `detection_count` are detected exactly."""
    task = make_task(1)
    boxes = np.array([[30 * index, 0, 30 * index + SIDE, SIDE] for index in range(object_count)])
    detections = make_detections(task, boxes[:detection_count])
    return build_results(task, [make_objects(boxes)] * image_count, [detections] * image_count)
