"""The result of matching detections to labelled objects, from which every detection metric follows."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from muntin.structures import Array

DETECTION_CAP = 100
"""COCO scores at most this many detections of a class in an image."""


class MatchType(IntEnum):
    """The outcome of a detection at an IoU of 0.5. The error types are those of TIDE (Bolya et al., 2020)."""

    TRUE_POSITIVE = 0
    IGNORED = 1
    BADLY_PLACED = 2
    WRONG_CLASS = 3
    DUPLICATE = 4
    BACKGROUND = 5


ERROR_TYPES = (MatchType.BACKGROUND, MatchType.WRONG_CLASS, MatchType.BADLY_PLACED, MatchType.DUPLICATE)


class Outcomes(NamedTuple):
    """The outcomes of N detections at T IoU thresholds. One that is in neither mask is a false positive.

    Attributes:
        is_true_positive: [N, T] mask.
        is_ignored: [N, T] mask of the detections that match a crowd, or are outside the evaluated area range.
        object_counts: [classes] number of objects to be detected.
    """

    is_true_positive: Array
    is_ignored: Array
    object_counts: Array


@dataclass(frozen=True, eq=False)
class Matching:
    """The N detections and the M objects of a data set as flat arrays, in the order of their images.

    Crowds and other ignored objects are not among the M. `thresholds` are score thresholds, with shape [classes] or
    [images, classes].

    Attributes:
        image_indices: [N] image of each detection.
        labels: [N] class of each detection.
        scores: [N] score of each detection.
        match_types: [N] `MatchType` of each detection.
        object_indices: [N] object that each detection matches or is an error about, or -1.
        is_near_other_class: [N] mask of the detections that overlap an object of another class by at least 0.1.
        is_over_cap: [N] mask of the detections beyond `DETECTION_CAP`.
        is_crowded: Whether an image has more objects than that. Verdicts, curves and error costs then lift the cap.
        outcomes: At each of `IOU_THRESHOLDS`, on objects of any area.
        outcomes_by_size: The same on COCO's small, medium and large objects.
        object_image_indices: [M] image of each object.
        object_labels: [M] class of each object.
        object_scores: [M] score of the detection that matches each object, or -1.
    """

    image_count: int
    class_count: int
    image_indices: Array
    labels: Array
    scores: Array
    match_types: Array
    object_indices: Array
    is_near_other_class: Array
    is_over_cap: Array
    is_crowded: bool
    outcomes: Outcomes
    outcomes_by_size: dict[str, Outcomes]
    object_image_indices: Array
    object_labels: Array
    object_scores: Array

    @property
    def object_count(self) -> int:
        return len(self.object_labels)

    @property
    def is_true_positive(self) -> Array:
        """[N] mask of the detections that match an object at an IoU of 0.5."""
        return self.outcomes.is_true_positive[:, 0]

    @property
    def is_false_positive(self) -> Array:
        """[N] mask of the detections that match neither an object nor a crowd at an IoU of 0.5."""
        return self.match_types > MatchType.IGNORED

    def is_above_threshold(self, thresholds: Array) -> Array:
        """Return the [N] mask of the detections whose score reaches `thresholds`."""
        is_above: Array = self.scores >= self._broadcast_thresholds(thresholds)[self.image_indices, self.labels]
        return is_above

    def is_counted(self, thresholds: Array) -> Array:
        """Return the [N] mask of the detections that reach `thresholds` and do not match a crowd."""
        is_counted: Array = self.is_above_threshold(thresholds) & (self.match_types != MatchType.IGNORED)
        return is_counted

    def is_missed(self, thresholds: Array) -> Array:
        """Return the [M] mask of the objects without a true positive that reaches `thresholds`."""
        object_thresholds = self._broadcast_thresholds(thresholds)[self.object_image_indices, self.object_labels]
        is_missed: Array = self.object_scores < object_thresholds
        return is_missed

    def select_best_per_object(self, detection_mask: Array) -> Array:
        """Return the index of each object's highest-scoring detection in the [N] `detection_mask`, by object index."""
        rows: Array = detection_mask.nonzero()[0]
        rows = rows[np.argsort(-self.scores[rows], kind="stable")]
        _, first_indices = np.unique(self.object_indices[rows], return_index=True)
        return rows[first_indices]

    def count_objects_by_class(self, image_mask: Array | None = None) -> Array:
        """Return the [classes] number of objects, in all images or in those of the [images] `image_mask`."""
        labels = self.object_labels
        if image_mask is not None:
            labels = labels[image_mask[self.object_image_indices]]
        return np.bincount(labels, minlength=self.class_count)

    def count_errors_by_image(self, thresholds: Array) -> Array:
        """Return the [images] number of false positives plus missed objects at `thresholds`."""
        false_positive_images = self.image_indices[self.is_false_positive & self.is_above_threshold(thresholds)]
        missed_images = self.object_image_indices[self.is_missed(thresholds)]
        return np.bincount(np.append(false_positive_images, missed_images), minlength=self.image_count)

    def count_detections_above(self, threshold_grid: Array, image_mask: Array | None = None) -> tuple[Array, Array]:
        """Count the detections whose score reaches each of the [T] ascending values of `threshold_grid`.

        Args:
            image_mask: [images] mask of the images to count in. By default, all.

        Returns:
            The [classes, T] numbers of true positives, and those of false positives.
        """
        bin_count = len(threshold_grid) + 1
        score_bins = np.searchsorted(threshold_grid.astype(np.float32), self.scores, side="right")
        flat_bins = self.labels * bin_count + score_bins
        is_in_images = True if image_mask is None else image_mask[self.image_indices]

        def count_above(detection_mask: Array) -> Array:
            histogram = np.bincount(flat_bins[detection_mask & is_in_images], minlength=self.class_count * bin_count)
            descending_histogram = histogram.reshape(self.class_count, bin_count)[:, :0:-1]
            return descending_histogram.cumsum(1)[:, ::-1]

        return count_above(self.is_true_positive), count_above(self.is_false_positive)

    def _broadcast_thresholds(self, thresholds: Array) -> Array:
        return np.broadcast_to(thresholds, (self.image_count, self.class_count))
