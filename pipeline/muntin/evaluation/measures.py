"""The measures of everything that a model outputs. Every verdict is made from `compute_measures`.

Readiness and `--fail-under` set minimums on them (`readiness.py`). `compare`, the INT8 bound and `--fastest`
take their differences (`changes.py`).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from muntin.evaluation.bootstrap import compute_weighted_aps
from muntin.evaluation.field_errors import measure_field_errors
from muntin.evaluation.matching import Matching
from muntin.evaluation.point_errors import count_labelled_points, measure_point_errors
from muntin.evaluation.results import Results
from muntin.evaluation.shape_errors import measure_shape_errors
from muntin.structures import Array

MeasureKind = Literal["AP", "rate", "error"]
"""An AP and a rate lie between 0 and 1, and higher is better. A rate is the fraction within a tolerance. An error is a
mean distance from the labels, and lower is better."""

MIN_SUBSET_OBJECTS = 5
"""A subset of the objects, such as a class, decides a verdict only if it has this many."""


@dataclass(frozen=True, eq=False)
class Measure:
    """A scalar metric that can be bootstrapped.

    Attributes:
        value: None if there is nothing to measure, such as the precision of no detections.
        resample: Maps the [R, images] number of times that each image is drawn to the [R] values.
        is_decisive: Whether it can decide a verdict. Precision and recall cannot, because F1 combines them, unless the
            thresholds were chosen for one of them.
    """

    name: str
    kind: MeasureKind
    value: float | None
    resample: Callable[[Array], Array]
    is_decisive: bool = True


def compute_measures(results: Results, image_thresholds: Array, predict: dict[str, Any]) -> list[Measure]:
    """Measure the boxes, the thresholds, the points, the shapes and the other fields. The AP comes first.

    Args:
        image_thresholds: [images, classes] score thresholds.
        predict: The model's `predict` section, which may name a target precision or recall.
    """
    return [
        _measure_ap(results),
        *_measure_operating_point(results.matching, image_thresholds, predict),
        *_measure_points(results),
        *_measure_shapes(results),
        *_measure_fields(results),
    ]


def _measure_ap(results: Results) -> Measure:
    """Measure the AP. On crowded images it is uncapped, or it would ignore all but 100 detections of a class."""
    is_crowded = results.matching.is_crowded
    name = "AP_uncapped" if is_crowded else "AP"

    def resample_ap(image_weights: Array) -> Array:
        aps: Array = compute_weighted_aps(results.matching, image_weights, capped=not is_crowded).mean(1)
        return aps

    return Measure(name, "AP", results.average_precision.compute_metrics()[name], resample_ap)


def _measure_operating_point(matching: Matching, image_thresholds: Array, predict: dict[str, Any]) -> Iterator[Measure]:
    """Yield F1, precision and recall at the [images, classes] `image_thresholds`."""
    is_counted = matching.is_counted(image_thresholds)
    is_true_positive = is_counted & matching.is_true_positive
    true_positive_counts = np.bincount(matching.image_indices, is_true_positive, matching.image_count)
    prediction_counts = np.bincount(matching.image_indices, is_counted, matching.image_count)
    target_counts = np.bincount(matching.object_image_indices, minlength=matching.image_count)
    yield _build_ratio("F1", "rate", 2 * true_positive_counts, prediction_counts + target_counts)
    for name, counts in [("precision", prediction_counts), ("recall", target_counts)]:
        yield _build_ratio(name, "rate", true_positive_counts, counts, is_decisive=bool(predict.get(name)))


def _measure_points(results: Results) -> Iterator[Measure]:
    """Yield the mean point error and the PCK, if `results` has labelled and predicted points."""
    if not results.has_points:
        return
    label_counts = count_labelled_points(results).sum(1)
    if not label_counts.any():
        return
    points = measure_point_errors(results)
    image_count = len(results.detections)
    image_indices = np.broadcast_to(points.image_indices[:, None], points.distances.shape)[points.is_labelled]
    yield _build_mean("point_error_px", "error", points.distances[points.is_labelled], image_indices, image_count)
    correct_counts = np.bincount(points.image_indices, points.is_correct.sum(1), image_count)
    yield _build_ratio("PCK", "rate", correct_counts, label_counts)


def _measure_shapes(results: Results) -> Iterator[Measure]:
    """Yield the mean and the accuracy of each error that the geometry of `results` defines."""
    image_count = len(results.detections)
    for error, image_indices, is_non_upright in measure_shape_errors(results):
        is_correct = error.values <= error.tolerance
        yield _build_mean(f"{error.name}_error_{error.unit}", "error", error.values, image_indices, image_count)
        yield _build_mean(f"{error.name}_accuracy", "rate", is_correct, image_indices, image_count)
        if is_non_upright.sum() >= MIN_SUBSET_OBJECTS:
            name = f"non_upright_{error.name}_accuracy"
            yield _build_mean(name, "rate", is_correct[is_non_upright], image_indices[is_non_upright], image_count)


def _measure_fields(results: Results) -> Iterator[Measure]:
    """Yield the mean errors and the accuracy of each of a plugin's fields."""
    image_count = len(results.detections)
    for name, field in measure_field_errors(results).items():
        for error_name, errors in field.errors.items():
            yield _build_mean(f"{name}_{error_name}", "error", errors, field.image_indices, image_count)
        yield _build_mean(f"{name}_accuracy", "rate", field.is_correct, field.image_indices, image_count)


def _build_mean(name: str, kind: MeasureKind, values: Array, image_indices: Array, image_count: int) -> Measure:
    """Build the measure that is the mean of [n] `values`, which belong to the images at [n] `image_indices`."""
    sums = np.bincount(image_indices, values, image_count)
    counts = np.bincount(image_indices, minlength=image_count)
    return _build_ratio(name, kind, sums, counts)


def _build_ratio(
    name: str, kind: MeasureKind, numerators: Array, denominators: Array, is_decisive: bool = True
) -> Measure:
    """Build the measure that is the sum of the [images] `numerators` over that of the [images] `denominators`."""

    def resample_ratio(image_weights: Array) -> Array:
        totals = image_weights @ denominators
        undefined = np.full(len(image_weights), np.nan)
        ratios: Array = np.divide(image_weights @ numerators, totals, out=undefined, where=totals > 0)
        return ratios

    value = float(numerators.sum() / denominators.sum()) if denominators.any() else None
    return Measure(name, kind, value, resample_ratio, is_decisive)
