from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from muntin.data import Survey
from muntin.model import BACKGROUND, Assigner, Matches, Targets, box_centres, compute_iou

_EPSILON = 1e-30
_SHORT_TRAINING_STEPS = 1200


class TaskAligned(Assigner):
    """Task-aligned assignment: match each object to the anchors in it that predict it best (TOOD; Feng et al., 2021).

    Args:
        rows: Top-k: how many anchors each object gets.
        score_power: Alpha: the exponent of the score in the alignment metric.
        iou_power: Beta: the exponent of the IoU.
    """

    dynamic = True

    def __init__(
        self,
        *,
        rows: PositiveInt = 10,
        score_power: NonNegativeFloat = 0.5,
        iou_power: NonNegativeFloat = 6.0,
    ) -> None:
        self._top_k = rows
        self._score_power = score_power
        self._iou_power = iou_power

    @classmethod
    def suggest(cls, survey: Survey) -> dict[str, Any]:
        """Lower `iou_power` for a short training.

        While the predicted boxes are inaccurate, a high power leaves an object only one or two anchors with any weight.
        """
        is_short = survey.steps is not None and survey.steps < _SHORT_TRAINING_STEPS
        if is_short and not survey.pretrained_detector and not survey.labels.task.points:
            return {"iou_power": 2}
        return {}

    def __call__(self, anchors: Tensor, boxes: Tensor, scores: Tensor, targets: Targets) -> Matches:
        """Match each of `targets` to those `anchors`, centred in its box, with the best `boxes` and `scores`."""
        x, y = box_centres(anchors).unbind(-1)
        x1, y1, x2, y2 = targets.boxes[:, :, None].unbind(-1)
        is_inside = (x > x1) & (x < x2) & (y > y1) & (y < y2)
        is_eligible = self.find_eligible_anchors(is_inside, anchors, targets)
        ious = compute_iou(targets.boxes[:, :, None], boxes[:, None])
        return self.match_by_alignment(is_eligible, ious, scores, targets)

    @staticmethod
    def find_eligible_anchors(is_inside: Tensor, anchors: Tensor, targets: Targets) -> Tensor:
        """Return a [B, M, N] mask of the `anchors` that each real object in `targets` may be matched to.

        Those are the anchors marked in `is_inside`, and the nearest one, since an object may lie between the centres.
        """
        x, y = box_centres(anchors).unbind(-1)
        x1, y1, x2, y2 = targets.boxes[:, :, None].unbind(-1)
        doubled_distances = (2 * x - x1 - x2).abs() + (2 * y - y1 - y2).abs()
        nearest_anchors = doubled_distances.argmin(-1, keepdim=True)
        return is_inside.scatter(-1, nearest_anchors, True) & targets.real[..., None]

    def match_by_alignment(self, is_eligible: Tensor, ious: Tensor, scores: Tensor, targets: Targets) -> Matches:
        """Match each object to its top-k eligible anchors by score ** `score_power` * IoU ** `iou_power`.

        Args:
            is_eligible: The [B, M, N] mask from `find_eligible_anchors`.
            ious: The [B, M, N] IoU of each object with each anchor's prediction.
            scores: The [B, N, classes] predicted scores.
            targets: The labelled objects.
        """
        ious = ious.clamp(min=1e-3)
        target_class_scores = scores.mT.gather(1, targets.labels[..., None].expand_as(ious)).clamp(min=1e-6)
        alignment = (target_class_scores**self._score_power * ious**self._iou_power + _EPSILON) * is_eligible
        top_anchors = alignment.topk(min(self._top_k, ious.shape[-1]), -1).indices
        is_matched = torch.zeros_like(is_eligible).scatter(-1, top_anchors, True) & is_eligible

        # An anchor that several objects selected goes to the one with the highest IoU.
        best_ious, object_indices = (ious * is_matched).max(1, keepdim=True)
        is_matched &= torch.zeros_like(is_matched).scatter(1, object_indices, True)

        # The target score of an object's best anchor is the highest IoU among its anchors. The others are proportional.
        alignment = alignment * is_matched
        max_iou_by_object = (ious * is_matched).amax(-1, keepdim=True)
        relative_alignment = alignment / alignment.amax(-1, keepdim=True).clamp(min=_EPSILON)
        weights = (relative_alignment * max_iou_by_object).amax(1)
        return Matches(object_indices.where(best_ious > 0, BACKGROUND)[:, 0], weights)
