from torch import Tensor

from muntin.config import Fraction
from muntin.data import Remedy, Task
from muntin.model import Select, apply_nms, compute_iou, select_top_k

_VOTERS_PER_DETECTION = 3  # Per detection that `limit` allows, so that the cost is independent of the anchor count.
_MAX_VOTER_COUNT = 3000  # Each voter is compared with each kept box, which would take quadratic time in a crowd.
_MIN_VOTING_IOU = 0.5
_KEPT_BOX_WEIGHT = 1e-3


class Nms(Select):
    """Non-maximum suppression: drop each box that a better one of its class overlaps.

    Args:
        iou: The IoU above which the worse box is dropped.
        vote: Box voting: move each kept box to the weighted mean of the boxes that agree with it.
    """

    def __init__(self, task: Task, limit: int, *, iou: Fraction = 0.6, vote: bool = False) -> None:
        super().__init__()
        self._class_count = len(task.classes)
        self._limit = limit
        self._iou_threshold = iou
        self._uses_voting = vote

    def remedies(self) -> dict[str, Remedy]:
        """Advise a lower `iou` against duplicate detections."""
        lower_threshold = round(0.75 * self._iou_threshold, 2)
        return {"duplicate": Remedy("Suppress overlapping boxes more strictly.", {"iou": lower_threshold})}

    def forward(self, boxes: Tensor, scores: Tensor, labels: Tensor) -> Tensor:
        """Return the indices of the [n, 4] `boxes` that NMS keeps within each class, by descending score."""
        kept: Tensor = apply_nms(boxes, scores, labels, self._class_count, self._iou_threshold, self._limit)
        return kept

    def refine(self, kept: Tensor, labels: Tensor, boxes: Tensor, scores: Tensor) -> Tensor:
        """Return the `boxes` at the indices `kept`, each replaced with a weighted mean of boxes if `vote` is set.

        A voter's weight is the square root of its score for the kept box's class, times its IoU beyond 0.5.
        """
        kept_boxes = boxes[kept]
        if not self._uses_voting:
            return kept_boxes
        voter_count = min(_VOTERS_PER_DETECTION * self._limit, _MAX_VOTER_COUNT)
        voter_indices = select_top_k(scores.amax(-1), voter_count)
        voter_boxes = boxes[voter_indices]
        score_weights = scores[voter_indices].sqrt()
        # Both weights fall to 0 at their cut-offs, so that a tie there cannot move a box.
        score_weights = (score_weights - score_weights.amax(-1).amin(0)).clamp(min=0)
        class_weights = score_weights.T[labels]
        iou_weights = (compute_iou(kept_boxes[:, None], voter_boxes) - _MIN_VOTING_IOU).clamp(min=0)
        weights = class_weights * iou_weights
        weighted_sums = weights @ voter_boxes + _KEPT_BOX_WEIGHT * kept_boxes
        voted_boxes: Tensor = weighted_sums / (weights.sum(-1, keepdim=True) + _KEPT_BOX_WEIGHT)
        return voted_boxes
