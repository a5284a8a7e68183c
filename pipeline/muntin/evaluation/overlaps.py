"""IoUs as a sparse matrix, so that memory grows with the overlapping pairs and not with all pairs."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import hotcoco
import numpy as np

from muntin.data.coco import encode_coco_boxes
from muntin.structures import Array

_BOXES_PER_CHUNK = 256


class Overlaps(NamedTuple):
    """P pairs of a detection and an object, with their IoUs. Each array has shape [P]."""

    detection_indices: Array
    object_indices: Array
    ious: Array

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        if not parts:
            return cls(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def select_pairs(self, selection: Array) -> Self:
        """Return the pairs in `selection`, which is a [P] mask or an array of indices."""
        return type(self)(self.detection_indices[selection], self.object_indices[selection], self.ious[selection])

    def find_best_objects(self, detection_count: int) -> tuple[Array, Array]:
        """Find the object that each of `detection_count` detections overlaps most. The lowest index wins a tie.

        Returns:
            The [detection_count] IoUs and object indices. They are 0 and -1 for a detection without a pair.
        """
        order = np.lexsort((self.object_indices, -self.ious, self.detection_indices))
        detection_indices, first_indices = np.unique(self.detection_indices[order], return_index=True)
        best_pairs = order[first_indices]
        best_ious = np.zeros(detection_count)
        best_ious[detection_indices] = self.ious[best_pairs]
        best_objects = np.full(detection_count, -1)
        best_objects[detection_indices] = self.object_indices[best_pairs]
        return best_ious, best_objects


def compute_box_ious(boxes: Array, other_boxes: Array, is_crowd: Array | None = None) -> Array:
    """Return the [N, M] IoUs of [N, 4] `boxes` and [M, 4] `other_boxes`, both as x1, y1, x2, y2.

    In the columns of the [M] mask `is_crowd`, the intersection is divided by the area of the row's box instead of the
    union, as in COCO.
    """
    if not (len(boxes) and len(other_boxes)):
        return np.zeros((len(boxes), len(other_boxes)))
    if is_crowd is None:
        is_crowd = np.zeros(len(other_boxes), bool)
    return hotcoco.primitives.bbox_iou(encode_coco_boxes(boxes), encode_coco_boxes(other_boxes), is_crowd)


def find_box_overlaps(detection_boxes: Array, object_boxes: Array, is_crowd: Array) -> Overlaps:
    """Return the nonzero entries of `compute_box_ious`, without building its whole matrix.

    The detections are sorted along x, and each chunk of them is compared only with the objects in its x range.
    """
    if len(detection_boxes) <= _BOXES_PER_CHUNK:
        ious = compute_box_ious(detection_boxes, object_boxes, is_crowd)
        rows, columns = ious.nonzero()
        return Overlaps(rows, columns, ious[rows, columns])
    order = detection_boxes[:, 0].argsort()
    parts = []
    for start in range(0, len(order), _BOXES_PER_CHUNK):
        chunk = order[start : start + _BOXES_PER_CHUNK]
        boxes = detection_boxes[chunk]
        is_in_range = (object_boxes[:, 0] <= boxes[:, 2].max()) & (object_boxes[:, 2] >= boxes[:, 0].min())
        nearby = is_in_range.nonzero()[0]
        rows, columns, ious = find_box_overlaps(boxes, object_boxes[nearby], is_crowd[nearby])
        parts.append(Overlaps(chunk[rows], nearby[columns], ious))
    return Overlaps.concatenate(parts)
