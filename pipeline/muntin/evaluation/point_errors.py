"""The distances of predicted landmarks from their labels."""

from typing import Any, NamedTuple

import numpy as np

from muntin.data.samples import Objects
from muntin.evaluation.results import Results
from muntin.structures import LANDMARKS, VISIBLE, Array, Detections

PCK_FRACTION = 0.05
"""A point is correct within this fraction of its object's longer side."""

_OBJECTS_PER_CHUNK = 128


class FieldPairs(NamedTuple):
    """The n measurable `objects` of a data set, the [n, ...] `predicted` values of a field, and [n] `image_indices`."""

    objects: Objects
    predicted: Array
    image_indices: Array


class PointErrors(NamedTuple):
    """The errors of the K points of n objects.

    Attributes:
        distances: [n, K] in pixels.
        is_labelled: [n, K] mask.
        object_sides: [n, 1] longer side of each object, in pixels.
        image_indices: [n] image of each object.
    """

    distances: Array
    is_labelled: Array
    object_sides: Array
    image_indices: Array

    @property
    def is_correct(self) -> Array:
        """[n, K] mask of the labelled points that are predicted within `PCK_FRACTION`."""
        is_correct: Array = self.is_labelled & (self.distances <= PCK_FRACTION * self.object_sides)
        return is_correct


def find_nearest_detections(objects: Objects, detections: Detections) -> tuple[Objects, Detections]:
    """Pair each of an image's n unignored `objects` with the nearest box among its first n `detections`.

    Scores and classes have no effect. Both results have length n, or 0 if there is no detection.
    """
    objects = objects[~objects.ignored]
    candidates = detections[: len(objects)]
    if not len(candidates):
        return objects[:0], candidates
    nearest_indices = []
    for start in range(0, len(objects), _OBJECTS_PER_CHUNK):
        boxes = objects.boxes[start : start + _OBJECTS_PER_CHUNK]
        distances = np.abs(boxes[:, None] - candidates.boxes).sum(-1)
        nearest_indices.append(distances.argmin(1))
    return objects, candidates[np.concatenate(nearest_indices)]


def pair_field_values(results: Results, field_name: str) -> FieldPairs:
    """Pair each object of `results` with the value of `field_name` in its nearest detection."""
    pairs = list(map(find_nearest_detections, results.targets, results.detections, strict=True))
    objects_by_image = [objects for objects, _ in pairs]
    predicted = np.concatenate([detections.fields[field_name] for _, detections in pairs])
    image_indices = np.repeat(np.arange(len(pairs)), list(map(len, objects_by_image)))
    return FieldPairs(Objects.concatenate(objects_by_image), predicted, image_indices)


def measure_point_errors(results: Results) -> PointErrors:
    """Measure the landmarks of each object of `results` against those of its nearest detection."""
    objects, predicted, image_indices = pair_field_values(results, LANDMARKS)
    labelled = objects.fields[LANDMARKS]
    distances = np.linalg.norm(predicted[..., :2] - labelled[..., :2], axis=-1)
    return PointErrors(distances, labelled[..., 2] == VISIBLE, objects.sizes.max(1, keepdims=True), image_indices)


def count_labelled_points(results: Results) -> Array:
    """Return the [images, K] number of unignored objects on which each point is labelled."""
    states_by_image = (objects.fields[LANDMARKS][~objects.ignored, :, 2] for objects in results.targets)
    return np.array([(states == VISIBLE).sum(0) for states in states_by_image])


def compute_point_metrics(results: Results) -> dict[str, Any]:
    """Return the errors and the PCK of all points and of each. The result is empty if no point can be measured.

    A point in an image without any detection has no error, and counts as incorrect in the PCK.
    """
    errors = measure_point_errors(results)
    if not errors.is_labelled.any():
        return {}
    label_counts = count_labelled_points(results).sum(0)
    correct_counts = errors.is_correct.sum(0)
    mean_distances = {}
    point_details = {}
    for index, name in enumerate(results.data.task.points):
        point_distances = errors.distances[errors.is_labelled[:, index], index]
        mean_distances[name] = float(point_distances.mean()) if point_distances.size else None
        label_count = int(label_counts[index])
        pck = float(correct_counts[index] / label_count) if label_count else None
        point_details[name] = {"labels": label_count, "PCK": pck}
    distances = errors.distances[errors.is_labelled]
    normalised_distances = (errors.distances / errors.object_sides)[errors.is_labelled]
    return {
        "point_error_px": float(distances.mean()),
        "median_point_error_px": float(np.median(distances)),
        "normalised_point_error": float(normalised_distances.mean()),
        "PCK": float(correct_counts.sum() / label_counts.sum()),
        "points": mean_distances,
        "point_details": point_details,
    }
