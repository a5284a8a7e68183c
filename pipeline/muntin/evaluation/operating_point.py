"""Metrics at fixed score thresholds: precision, recall, counts, and errors on whole images.

`thresholds` has shape [classes] or [images, classes] throughout.
"""

import numpy as np

from muntin.evaluation.matching import ERROR_TYPES, Matching, MatchType
from muntin.structures import Array


def compute_precision_and_recall(
    matching: Matching, thresholds: Array, label: int | None = None
) -> dict[str, float | None]:
    """Return the precision, recall and F1 at `thresholds`, of class `label` or else of all. None where undefined."""
    is_counted = matching.is_counted(thresholds)
    target_count = matching.object_count
    if label is not None:
        is_counted &= matching.labels == label
        target_count = int((matching.object_labels == label).sum())
    true_positive_count = int(matching.is_true_positive[is_counted].sum())
    prediction_count = int(is_counted.sum())
    return {
        "precision": _divide_counts(true_positive_count, prediction_count),
        "recall": _divide_counts(true_positive_count, target_count),
        "F1": _divide_counts(2 * true_positive_count, prediction_count + target_count),
    }


def compute_counting_errors(matching: Matching, thresholds: Array) -> list[dict[str, float]]:
    """Return for each class the mean absolute and the mean signed error of an image's detection count."""

    def count_by_class_and_image(labels: Array, image_indices: Array) -> Array:
        flat_indices = labels * matching.image_count + image_indices
        counts = np.bincount(flat_indices, minlength=matching.class_count * matching.image_count)
        return counts.reshape(matching.class_count, matching.image_count)

    is_counted = matching.is_counted(thresholds)
    prediction_counts = count_by_class_and_image(matching.labels[is_counted], matching.image_indices[is_counted])
    target_counts = count_by_class_and_image(matching.object_labels, matching.object_image_indices)
    return [
        {"count_error": float(abs(differences).mean()), "count_bias": float(differences.mean())}
        for differences in prediction_counts - target_counts
    ]


def compute_image_level_errors(matching: Matching, thresholds: Array) -> dict[str, float | None]:
    """Return the fraction of images with objects that get no detection, and that of empty images that get one.

    A detection of any class and at any position counts. An image whose crowd is detected is not empty.
    """

    def build_image_mask(image_indices: Array) -> Array:
        return np.bincount(image_indices, minlength=matching.image_count) > 0

    has_detection = build_image_mask(matching.image_indices[matching.is_above_threshold(thresholds)])
    has_object = build_image_mask(matching.object_image_indices)
    has_crowd = build_image_mask(matching.image_indices[matching.match_types == MatchType.IGNORED])
    is_empty = ~has_object & ~has_crowd
    return {
        "images_missed": _divide_counts((has_object & ~has_detection).sum(), has_object.sum()),
        "empty_images_flagged": _divide_counts((is_empty & has_detection).sum(), is_empty.sum()),
    }


def count_errors_by_type(matching: Matching, thresholds: Array) -> dict[str, int]:
    """Count the missed objects, and the false positives of each of `ERROR_TYPES`.

    An object with a badly placed or wrongly classified detection is not also missed, so no error counts twice.
    """
    is_counted = matching.is_counted(thresholds)
    is_missed = matching.is_missed(thresholds)
    is_about_object = np.isin(matching.match_types, [MatchType.WRONG_CLASS, MatchType.BADLY_PLACED])
    is_missed[matching.object_indices[is_counted & is_about_object]] = False
    counts = {"missed": int(is_missed.sum())}
    for error_type in ERROR_TYPES:
        counts[error_type.name.lower()] = int((matching.match_types[is_counted] == error_type).sum())
    return counts


def compute_confusion_matrix(matching: Matching, thresholds: Array) -> Array:
    """Return the [classes + 1, classes + 1] counts by labelled class (rows) and predicted class (columns).

    The last row and column are the background. Each object and each detection counts once.
    """
    background = matching.class_count
    is_counted = matching.is_counted(thresholds)
    is_missed = matching.is_missed(thresholds)
    true_labels = np.where(matching.is_true_positive, matching.labels, background)
    for row in (is_counted & (matching.match_types == MatchType.WRONG_CLASS)).nonzero()[0]:
        object_index = matching.object_indices[row]
        if is_missed[object_index]:
            true_labels[row] = matching.object_labels[object_index]
            is_missed[object_index] = False
    matrix = np.zeros((background + 1, background + 1), np.int64)
    np.add.at(matrix, (true_labels[is_counted], matching.labels[is_counted]), 1)
    matrix[:background, background] = np.bincount(matching.object_labels[is_missed], minlength=background)
    return matrix


def _divide_counts(numerator: int | np.int64, denominator: int | np.int64) -> float | None:
    """Return `numerator` / `denominator`, or None if `denominator` is 0."""
    return float(numerator / denominator) if denominator else None
