"""Choosing the score threshold of each class."""

from typing import NamedTuple

import numpy as np

from muntin.evaluation.matching import Matching
from muntin.structures import Array
from muntin.structures.task import DEFAULT_THRESHOLD

THRESHOLD_GRID = np.arange(1, 100) / 100
"""The candidate thresholds."""

_MIN_OBJECTS = 5
_PRIOR_OBJECTS = 10  # The F1 of all classes together has the weight of this many objects of one class.
_NEAR_BEST_FRACTION = 0.98


class _Counts(NamedTuple):
    """[classes, T] true and false positives at each of `THRESHOLD_GRID`, and [classes, 1] objects."""

    true_positives: Array
    false_positives: Array
    objects: Array

    @property
    def pooled(self) -> _Counts:
        """The sums over all classes, as one row."""
        return _Counts(*(counts.sum(0, keepdims=True) for counts in self))

    @property
    def f1(self) -> Array:
        f1: Array = 2 * self.true_positives / (self.true_positives + self.false_positives + self.objects).clip(min=1)
        return f1


def choose_thresholds(
    matching: Matching, precision: float | None = None, recall: float | None = None, image_mask: Array | None = None
) -> tuple[list[float], list[int]]:
    """Choose for each class the threshold that reaches `precision` or `recall`, or without either, the best F1.

    Args:
        image_mask: [images] mask of the images to choose on. By default, all.

    Returns:
        The threshold of each class, and the indices of the classes that cannot reach `precision` or `recall`. With
        under 5 objects or no true positive, every threshold is `DEFAULT_THRESHOLD`.
    """
    object_counts = matching.count_objects_by_class(image_mask)[:, None]
    counts = _Counts(*matching.count_detections_above(THRESHOLD_GRID, image_mask), object_counts)
    target = precision or recall
    if object_counts.sum() < _MIN_OBJECTS or not counts.true_positives.any():
        return [DEFAULT_THRESHOLD] * matching.class_count, list(range(matching.class_count)) if target else []
    if target:
        return _choose_for_target(counts, target, is_precision=bool(precision))
    return _choose_for_f1(counts), []


def _choose_for_f1(counts: _Counts) -> list[float]:
    """Return for each class the middle one of the thresholds whose smoothed F1 is near its maximum.

    The maximum itself lies at the edge of a gap between scores. The middle of that gap generalises better.
    """
    smoothed_f1 = (counts.objects * counts.f1 + _PRIOR_OBJECTS * counts.pooled.f1) / (counts.objects + _PRIOR_OBJECTS)
    thresholds = []
    for class_f1 in smoothed_f1:
        candidates = THRESHOLD_GRID[class_f1 >= _NEAR_BEST_FRACTION * class_f1.max()]
        thresholds.append(float(candidates[len(candidates) // 2]))
    return thresholds


def _choose_for_target(counts: _Counts, target: float, is_precision: bool) -> tuple[list[float], list[int]]:
    """Return the thresholds that reach a `target` precision or recall, and the classes whose best value is lower.

    A class with few objects adds the counts of all classes to its own.
    """
    is_rare = counts.objects < _PRIOR_OBJECTS
    true_positives, false_positives, objects = (
        class_counts + is_rare * pooled_counts
        for class_counts, pooled_counts in zip(counts, counts.pooled, strict=True)
    )
    denominators = (true_positives + false_positives).clip(min=1) if is_precision else objects
    rates = true_positives / denominators
    reachable_rates = np.minimum(target, rates.max(1, keepdims=True))
    # The lowest threshold that is precise enough has the best recall, and conversely.
    index = 0 if is_precision else -1
    thresholds = [float(THRESHOLD_GRID[is_enough][index]) for is_enough in rates >= reachable_rates]
    return thresholds, (reachable_rates[:, 0] < target).nonzero()[0].tolist()
