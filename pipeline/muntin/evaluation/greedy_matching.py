"""COCO's greedy assignment of detections to objects, on sparse overlaps of any kind."""

import numpy as np

from muntin.evaluation.overlaps import Overlaps
from muntin.structures import Array

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)


class GreedyMatcher:
    """The matching of pycocotools, at each of `IOU_THRESHOLDS`.

    In order of descending score, each detection takes the unmatched object that it overlaps most. Detections that
    compete for no object are independent, so they are matched together, in one vectorised round.

    Args:
        overlaps: The pairs of a detection and an object that have the same image and class.
        scores: The [N] scores of the detections. The lower index comes first in a tie.
        is_crowd: [M] mask of the objects that can take any number of detections.
    """

    def __init__(self, overlaps: Overlaps, scores: Array, is_crowd: Array) -> None:
        self._detection_count = len(scores)
        self._is_crowd = is_crowd
        pairs = overlaps.select_pairs(overlaps.ious >= IOU_THRESHOLDS[0])
        # Among the pairs of one detection, the preferred one comes last.
        order = np.lexsort(
            (pairs.object_indices, pairs.ious, pairs.detection_indices, -scores[pairs.detection_indices])
        )
        self._rounds = self._split_into_rounds(pairs.select_pairs(order))

    def match_detections(self, is_counted: Array) -> Array:
        """Return the [N, 10] index of the object that each detection takes at each IoU threshold, or -1.

        Args:
            is_counted: [M] mask. A detection takes an object outside it only if none inside it is available.
        """
        matched_objects = np.full((self._detection_count, len(IOU_THRESHOLDS)), -1, np.int32)
        is_available = np.ones((len(is_counted), len(IOU_THRESHOLDS)), bool)
        for pairs in self._rounds:
            pair_count = len(pairs.ious)
            priorities = np.arange(pair_count) + pair_count * is_counted[pairs.object_indices]
            is_eligible = is_available[pairs.object_indices] & (pairs.ious[:, None] >= IOU_THRESHOLDS)
            eligible_priorities = np.where(is_eligible, priorities[:, None], -1)
            best_priorities = np.maximum.reduceat(eligible_priorities, _find_run_starts(pairs.detection_indices))
            rows, threshold_indices = (best_priorities >= 0).nonzero()
            best_pairs = best_priorities[rows, threshold_indices] % pair_count
            object_indices = pairs.object_indices[best_pairs]
            matched_objects[pairs.detection_indices[best_pairs], threshold_indices] = object_indices
            is_available[object_indices, threshold_indices] = self._is_crowd[object_indices]
        return matched_objects

    def _split_into_rounds(self, pairs: Overlaps) -> list[Overlaps]:
        """Partition `pairs`, which are sorted by descending score, so that no two detections of a round compete.

        A detection is in a later round than every higher-scoring one that overlaps one of its objects.
        """
        rounds = []
        while len(pairs.ious):
            is_blocked = ~self._is_crowd[pairs.object_indices]
            _, first_pairs = np.unique(pairs.object_indices, return_index=True)
            is_blocked[first_pairs] = False
            is_deferred = np.isin(pairs.detection_indices, pairs.detection_indices[is_blocked])
            rounds.append(pairs.select_pairs(~is_deferred))
            pairs = pairs.select_pairs(is_deferred)
        return rounds


def _find_run_starts(values: Array) -> Array:
    """Return the index at which each run of equal `values` starts. They must not be negative."""
    return np.diff(values, prepend=-1).nonzero()[0]
