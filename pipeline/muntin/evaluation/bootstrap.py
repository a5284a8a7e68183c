"""Bootstrap confidence intervals, from resamples of the images."""

import numpy as np

from muntin.evaluation.average_precision import interpolate_precision, rank_by_class
from muntin.evaluation.greedy_matching import IOU_THRESHOLDS
from muntin.evaluation.matching import Matching
from muntin.structures import Array

MIN_INTERVAL_IMAGES = 10
"""An interval needs this many images with an object."""

_MIN_RESAMPLES = 30
_MAX_RESAMPLES = 200
_MAX_RESAMPLED_DETECTIONS = 10**7  # Detections times resamples, which bounds the time.
_DETECTIONS_PER_BATCH = 50_000  # Detections times resamples, which bounds the memory.


def count_images_with_objects(matching: Matching) -> int:
    return len(np.unique(matching.object_image_indices))


def draw_resamples(matching: Matching) -> Array:
    """Return the [R, images] number of times that each of R resamples draws each image. The seed is fixed."""
    resample_count = _MAX_RESAMPLED_DETECTIONS // max(1, len(matching.scores))
    resample_count = min(max(resample_count, _MIN_RESAMPLES), _MAX_RESAMPLES)
    probabilities = [1 / matching.image_count] * matching.image_count
    return np.random.default_rng(0).multinomial(matching.image_count, probabilities, resample_count)


def compute_weighted_aps(matching: Matching, image_weights: Array, capped: bool = True) -> Array:
    """Return the [R, 10] AP of each resample at each IoU threshold. It is NaN for a resample without objects.

    Args:
        image_weights: [R, images] number of times that each image counts.
        capped: Whether to apply COCO's cap on the detections of a class in an image.
    """
    is_scored = ~(matching.is_over_cap & capped)
    class_rankings = rank_by_class(matching.labels, matching.scores, is_scored, matching.class_count)
    ap_sums = np.zeros((len(image_weights), len(IOU_THRESHOLDS)))
    class_counts = np.zeros((len(image_weights), 1))
    for label, rows in enumerate(class_rankings):
        is_true_positive = matching.outcomes.is_true_positive[rows]
        is_ignored = matching.outcomes.is_ignored[rows]
        image_indices = matching.image_indices[rows]
        object_counts = image_weights[:, matching.object_image_indices[matching.object_labels == label]].sum(1)
        resamples = object_counts.nonzero()[0]
        batch_size = 1 + _DETECTIONS_PER_BATCH // max(1, len(rows))
        for start in range(0, len(resamples), batch_size):
            batch = resamples[start : start + batch_size]
            weights = image_weights[batch].take(image_indices, axis=1)
            ap_sums[batch] += interpolate_precision(is_true_positive, is_ignored, weights, object_counts[batch]).mean(2)
        class_counts[resamples] += 1
    return np.divide(ap_sums, class_counts, out=np.full_like(ap_sums, np.nan), where=class_counts > 0)


def compute_ap_intervals(matching: Matching, ap: float, ap50: float) -> list[list[float] | None]:
    """Return the 95% intervals around `ap` and `ap50`. Both are None if too few images have an object."""
    image_count = count_images_with_objects(matching)
    if image_count < MIN_INTERVAL_IMAGES:
        return [None, None]
    resampled_aps = compute_weighted_aps(matching, draw_resamples(matching))
    resampled_aps = resampled_aps[~np.isnan(resampled_aps[:, 0])]
    return [
        _compute_score_interval(ap, resampled_aps.mean(1).std(), image_count),
        _compute_score_interval(ap50, resampled_aps[:, 0].std(), image_count),
    ]


def compute_difference_interval(difference: float, resampled: Array, image_count: int) -> list[float] | None:
    """Return the 95% interval around `difference`, or None if too few images or resamples define it.

    Args:
        resampled: The [R] differences in the resamples, with NaN where there is none.
        image_count: The number of images with an object.
    """
    resampled = resampled[~np.isnan(resampled)]
    if image_count < MIN_INTERVAL_IMAGES or len(resampled) < 2:
        return None
    half_width = _compute_half_width(resampled.std(), image_count)
    return [difference - half_width, difference + half_width]


def _compute_half_width(standard_deviation: float, image_count: int) -> float:
    """Multiply `standard_deviation` by an approximation of the 97.5% quantile of Student's t."""
    return (1.96 + 2.7 / (image_count - 1)) * float(standard_deviation)


def _compute_score_interval(score: float, standard_deviation: float, image_count: int) -> list[float]:
    """Return the 95% interval around a `score` between 0 and 1.

    No resample contains a kind of image that the sample lacks, so each end allows for one more image that scores 0
    or 1.
    """
    half_width = _compute_half_width(standard_deviation, image_count)
    lower = score - half_width - score / (image_count + 1)
    upper = score + half_width + (1 - score) / (image_count + 1)
    return [max(0.0, lower), min(1.0, upper)]
