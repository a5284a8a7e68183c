"""Non-maximum suppression of rotated boxes, in operators that export to standard ONNX."""

import math

import torch
from torch import Tensor

from muntin import IncompatibleStageError
from muntin.config import Fraction
from muntin.data import Remedy
from muntin.model import Select, select_top_k
from muntin_plugins.rotated.geometry import CORNERS, ROTATED_FIELDS
from muntin_plugins.rotated.polygons import compute_rotated_iou

MAX_PAIRS_PER_BLOCK = 3000**2
"""The number of pairs of boxes that are compared at once, which bounds the memory."""

_CANDIDATES_PER_DETECTION = 10
_MAX_CANDIDATES = 12_000
_MAX_DETECTIONS = 6000
_ROUND_COUNT = 7  # An odd number never keeps two boxes that overlap.


class RotatedNms(Select):
    """Non-maximum suppression by the exact overlap of rotated boxes, in the rounds of Cluster-NMS (Zheng et al., 2021).

    Args:
        iou: The IoU above which the worse box of a class is dropped.
    """

    needs = ROTATED_FIELDS

    def __init__(self, limit: int, *, iou: Fraction = 0.4) -> None:
        super().__init__()
        if limit > _MAX_DETECTIONS:
            raise IncompatibleStageError(
                f"it compares all pairs, so `predict.max_detections` must be {_MAX_DETECTIONS} or less, got {limit}.",
                key="predict.max_detections",
            )
        self._iou = iou
        self._limit = limit
        self._max_candidates = min(_CANDIDATES_PER_DETECTION * limit, _MAX_CANDIDATES)

    def remedies(self) -> dict[str, Remedy]:
        """Advise a lower `iou` against duplicate detections."""
        return {"duplicate": Remedy("Suppress overlapping boxes more strictly.", {"iou": round(0.75 * self._iou, 2)})}

    def forward(self, boxes: Tensor, scores: Tensor, labels: Tensor, **predicted_fields: Tensor) -> Tensor:
        """Return the indices of the predictions to keep, by descending score, given their [n, 4, 2] corners."""
        boxes, scores, labels, corners = map(_append_sentinel_row, (boxes, scores, labels, predicted_fields[CORNERS]))
        order: Tensor = select_top_k(scores, self._max_candidates)
        boxes, labels, corners = boxes[order], labels[order], corners[order]
        better_indices, worse_indices = self._find_touching_pairs(boxes, labels)
        ious = compute_rotated_iou(corners[better_indices], corners[worse_indices])
        suppresses = ((ious > self._iou) & (better_indices < worse_indices)).float()
        keep_flags = torch.ones_like(boxes[:, 0])
        for _ in range(_ROUND_COUNT):  # A suppressed box suppresses no other in the next round.
            zeros = torch.zeros_like(keep_flags)
            suppressor_counts = zeros.scatter_add(0, worse_indices, suppresses * keep_flags[better_indices])
            keep_flags = 1 - suppressor_counts.clamp(max=1)
        is_kept = (keep_flags > 0) & (keep_flags.cumsum(0) <= self._limit) & (labels >= 0)
        return order[is_kept.nonzero()[:, 0]]

    def _find_touching_pairs(self, boxes: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the indices i <= j of the [n, 4] `boxes` that touch and have equal `labels`. A pair may be repeated.

        The boxes are compared in blocks of rows, which bounds the memory whatever `predict.max_detections` is.
        """
        x1, y1, x2, y2 = boxes.unbind(-1)
        indices = torch.ones_like(labels).cumsum(0) - 1
        block_size = MAX_PAIRS_PER_BLOCK // self._max_candidates
        better_indices, worse_indices = [], []
        for block in range(math.ceil(self._max_candidates / block_size)):
            # Row 0 is in every block, so that none is empty.
            is_in_block = (indices >= block * block_size) & (indices < (block + 1) * block_size)
            rows = (is_in_block | (indices == 0)).nonzero()[:, 0]
            left, top, right, bottom = boxes[rows].split(1, -1)
            is_touching = (left <= x2) & (right >= x1) & (top <= y2) & (bottom >= y1)
            is_pair = is_touching & (labels[rows][:, None] == labels) & (rows[:, None] <= indices)
            block_rows, columns = is_pair.nonzero().unbind(-1)
            better_indices.append(rows[block_rows])
            worse_indices.append(columns)
        return torch.cat(better_indices), torch.cat(worse_indices)


def _append_sentinel_row(values: Tensor) -> Tensor:
    """Append a row of -1 to `values`, which ranks last and is never kept. Older runtimes crash on empty input."""
    return torch.cat([values, values.new_full((1, *values.shape[1:]), -1)])
