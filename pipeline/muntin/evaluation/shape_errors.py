"""The errors that a `Geometry` defines in addition to its IoU."""

from typing import Any, NamedTuple

import numpy as np

from muntin.data.samples import Objects
from muntin.evaluation.matching import MatchType
from muntin.evaluation.results import Results
from muntin.structures import Array, ShapeError


class PairedShapeError(NamedTuple):
    """One kind of error, for each of the n objects that a detection overlaps.

    Attributes:
        image_indices: [n] image of each object.
        is_non_upright: [n] mask of the objects whose own bounding box would exceed the tolerance as a prediction.
            Only these show that the shape was learned.
    """

    error: ShapeError
    image_indices: Array
    is_non_upright: Array


def measure_shape_errors(results: Results) -> list[PairedShapeError]:
    """Compare each object's shape with that of the highest-scoring detection of its class that overlaps it.

    Badly placed detections count too. The shapes with the largest errors match nothing, so the true positives alone
    would understate the mean. The result is empty if `results` has no geometry.
    """
    if results.shape_field is None:
        return []
    name, geometry = results.shape_field
    matching = results.matching
    is_overlapping = np.isin(matching.match_types, [MatchType.TRUE_POSITIVE, MatchType.BADLY_PLACED])
    detection_indices = matching.select_best_per_object(is_overlapping)
    object_indices = matching.object_indices[detection_indices]
    objects = Objects.concatenate(results.targets)
    labelled = objects.fields[name][~objects.ignored][object_indices].astype(float)
    predicted = np.concatenate([detections.fields[name] for detections in results.detections])
    errors = geometry.compute_errors(predicted[detection_indices].astype(float), labelled)
    upright_errors = geometry.compute_errors(geometry.from_boxes(geometry.extents(labelled)), labelled)
    image_indices = matching.object_image_indices[object_indices]
    return [
        PairedShapeError(error, image_indices, upright_error.values > error.tolerance)
        for error, upright_error in zip(errors, upright_errors, strict=True)
    ]


def summarise_shape_errors(results: Results) -> dict[str, dict[str, Any]]:
    """Return the mean and the accuracy of each of `measure_shape_errors`, by the error's name."""
    summaries = {}
    for error, _, is_non_upright in measure_shape_errors(results):
        is_correct = error.values <= error.tolerance
        summaries[error.name] = {
            "error": _compute_mean(error.values),
            "unit": error.unit,
            "tolerance": error.tolerance,
            "accuracy": _compute_mean(is_correct),
            "non_upright_objects": int(is_non_upright.sum()),
            "non_upright_accuracy": _compute_mean(is_correct[is_non_upright]),
        }
    return summaries


def _compute_mean(values: Array) -> float | None:
    """Return the mean of `values`, or None if there are none."""
    return float(values.mean()) if values.size else None
