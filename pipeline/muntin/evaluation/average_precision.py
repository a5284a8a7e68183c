"""COCO's average precision. The metrics, the bootstrap and the error costs all use `interpolate_precision`."""

from functools import cached_property

import numpy as np

from muntin.evaluation.matching import Matching, Outcomes
from muntin.structures import Array

RECALL_THRESHOLDS = np.linspace(0, 1, 101)
IOU_75_INDEX = 5
"""The index of 0.75 in `IOU_THRESHOLDS`."""


def interpolate_precision(is_true_positive: Array, is_ignored: Array, weights: Array, object_counts: Array) -> Array:
    """Compute the precision-recall curves of one class, whose n detections are sorted by descending score.

    Args:
        is_true_positive: [n, T] mask at each of T IoU thresholds.
        is_ignored: [n, T] mask of the detections that are neither true nor false positives.
        weights: [R, n] number of times that each detection counts, in each of R samples.
        object_counts: [R] positive number of objects in each sample.

    Returns:
        [R, T, 101]: the highest precision at a recall of at least each of `RECALL_THRESHOLDS`, or 0.
    """
    # Most detections are false positives at every IoU threshold. Only their cumulative count matters.
    rows = (is_true_positive | is_ignored).any(1).nonzero()[0]
    row_weights = weights.take(rows, axis=1)[:, None]
    # The copies make the last axis contiguous, which speeds up every step along it.
    true_positive_counts = (is_true_positive[rows].T.copy() * row_weights).cumsum(-1)
    ignored_counts = (is_ignored[rows].T.copy() * row_weights).cumsum(-1)
    prediction_counts = weights.cumsum(1).take(rows, axis=1)[:, None] - ignored_counts
    precisions = true_positive_counts / prediction_counts.clip(min=1)
    recalls = true_positive_counts / object_counts[:, None, None]

    # A final column of zeros stands for the recalls that no detection reaches.
    envelope = np.zeros((*precisions.shape[:2], len(rows) + 1))
    envelope[..., :-1] = np.maximum.accumulate(precisions[..., ::-1], -1)[..., ::-1]
    # Each detection gives the precision at the recall thresholds that it is the first to reach.
    reached_counts = np.searchsorted(RECALL_THRESHOLDS, recalls, side="right")
    repeat_counts = np.diff(reached_counts, prepend=0, append=len(RECALL_THRESHOLDS))
    return np.repeat(envelope.ravel(), repeat_counts.ravel()).reshape(*envelope.shape[:2], len(RECALL_THRESHOLDS))


def rank_by_class(labels: Array, scores: Array, is_scored: Array, class_count: int) -> list[Array]:
    """Return for each class the indices of its detections in the [N] mask `is_scored`, by descending score."""
    indices = is_scored.nonzero()[0]
    indices = indices[np.lexsort((-scores[indices], labels[indices]))]
    return np.split(indices, np.searchsorted(labels[indices], np.arange(1, class_count)))


def compute_precision_curves(outcomes: Outcomes, class_rankings: list[Array]) -> Array:
    """Return the [T, 101, classes] precisions of the detections in `class_rankings`, from `rank_by_class`.

    They are NaN for a class without objects.
    """
    threshold_count = outcomes.is_true_positive.shape[1]
    curves = np.full((threshold_count, len(RECALL_THRESHOLDS), len(class_rankings)), np.nan)
    for label in outcomes.object_counts.nonzero()[0]:
        rows = class_rankings[label]
        weights = np.ones((1, len(rows)), np.int64)
        curves[..., label] = interpolate_precision(
            outcomes.is_true_positive[rows], outcomes.is_ignored[rows], weights, outcomes.object_counts[[label]]
        )[0]
    return curves


def compute_mean_precision(curves: Array) -> float | None:
    """Return the AP of `curves`, which is their mean over the classes that have objects. None if no class has any."""
    precisions = curves[~np.isnan(curves)]
    return float(precisions.mean()) if precisions.size else None


class AveragePrecision:
    """The AP metrics of a `Matching`. A metric is None where there is no object to measure it on."""

    def __init__(self, matching: Matching) -> None:
        self._matching = matching

    def compute_metrics(self) -> dict[str, float | None]:
        """Return AP, AP50, AP75 and the AP by object size. On crowded images, also AP and AP50 without the cap."""
        curves = self._capped_curves
        curves_by_name = {"AP": curves, "AP50": curves[0], "AP75": curves[IOU_75_INDEX]}
        curves_by_name |= {f"AP_{size}": size_curves for size, size_curves in self._curves_by_size.items()}
        if self._matching.is_crowded:
            curves_by_name |= {"AP_uncapped": self._uncapped_curves, "AP50_uncapped": self._uncapped_curves[0]}
        return _average_curves(curves_by_name)

    def compute_class_metrics(self) -> list[dict[str, float | None]]:
        """Return the AP and AP50 of each class. On crowded images, also its AP without the cap."""
        class_metrics = []
        for label in range(self._matching.class_count):
            curves = self._capped_curves[..., label]
            curves_by_name = {"AP": curves, "AP50": curves[0]}
            if self._matching.is_crowded:
                curves_by_name["AP_uncapped"] = self._uncapped_curves[..., label]
            class_metrics.append(_average_curves(curves_by_name))
        return class_metrics

    def compute_curves(self) -> Array:
        """Return the [classes, 101] precision at each percent of recall, at an IoU of 0.5. NaN without objects."""
        curves = self._uncapped_curves if self._matching.is_crowded else self._capped_curves
        class_curves: Array = curves[0].T
        return class_curves

    @cached_property
    def _capped_rankings(self) -> list[Array]:
        matching = self._matching
        return rank_by_class(matching.labels, matching.scores, ~matching.is_over_cap, matching.class_count)

    @cached_property
    def _capped_curves(self) -> Array:
        return compute_precision_curves(self._matching.outcomes, self._capped_rankings)

    @cached_property
    def _curves_by_size(self) -> dict[str, Array]:
        return {
            size: compute_precision_curves(outcomes, self._capped_rankings)
            for size, outcomes in self._matching.outcomes_by_size.items()
        }

    @cached_property
    def _uncapped_curves(self) -> Array:
        matching = self._matching
        is_scored = np.ones(len(matching.scores), bool)
        rankings = rank_by_class(matching.labels, matching.scores, is_scored, matching.class_count)
        return compute_precision_curves(matching.outcomes, rankings)


def _average_curves(curves_by_name: dict[str, Array]) -> dict[str, float | None]:
    return {name: compute_mean_precision(curves) for name, curves in curves_by_name.items()}
