from typing import Annotated

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from muntin.model import (
    BACKGROUND,
    IGNORED,
    Assigner,
    Matches,
    Targets,
    box_centres,
    box_sizes,
    compute_iou,
    create_centred_boxes,
)


class Iou(Assigner):
    """Match each anchor to the object that it overlaps most.

    Args:
        threshold: The IoU from which an anchor is a positive.
        rescue: Allow low-quality matches: give every object its best anchor, however low their IoU.
        square: Compare anchors with the square around each object, as square windows need.
        soft: Use the IoU as the target score, not 1, so that the best-placed anchor wins.
        hard_negatives: Hard negative mining: train only on this many negatives for each positive, the best-scoring.
    """

    def __init__(
        self,
        *,
        threshold: Annotated[float, Field(gt=0, le=1)] = 0.5,
        rescue: bool = True,
        square: bool = False,
        soft: bool = False,
        hard_negatives: PositiveFloat | None = None,
    ) -> None:
        self._threshold = threshold
        self._allows_low_quality_matches = rescue
        self._uses_square_boxes = square
        self._uses_soft_targets = soft
        self._negatives_per_positive = hard_negatives

    def __call__(self, anchors: Tensor, boxes: Tensor, scores: Tensor, targets: Targets) -> Matches:
        """Match [N, 4] `anchors` to `targets` by IoU. Only hard negative mining uses the predicted `scores`."""
        target_boxes = targets.boxes
        if self._uses_square_boxes:
            long_sides = box_sizes(target_boxes).amax(-1, keepdim=True)
            target_boxes = create_centred_boxes(box_centres(target_boxes), long_sides)
        is_real = targets.real[..., None]
        ious = compute_iou(target_boxes[:, :, None], anchors) * is_real  # [B, M, N]
        priorities = ious.where(ious >= self._threshold, 0)
        if self._allows_low_quality_matches:
            # A priority above 1 wins over every other object's IoU with that anchor.
            best_anchors = _find_best_anchors(ious, target_boxes, anchors)
            priorities = priorities.scatter_add(-1, best_anchors, (1 + ious.gather(-1, best_anchors)) * is_real)

        best_priorities, object_indices = priorities.max(1)
        is_positive = best_priorities > 0
        weights = best_priorities.clamp(max=1) if self._uses_soft_targets else is_positive.float()
        object_indices = object_indices.where(is_positive, BACKGROUND)
        if self._negatives_per_positive:
            object_indices = _ignore_easy_negatives(object_indices, scores.amax(-1), self._negatives_per_positive)
        return Matches(object_indices, weights)


def _find_best_anchors(ious: Tensor, target_boxes: Tensor, anchors: Tensor) -> Tensor:
    """Return the [B, M, 1] index of the anchor with the highest of [B, M, N] `ious` for each of `target_boxes`.

    All anchors that contain a small object overlap it equally, so the nearest of the tied `anchors` is taken.
    """
    distances = torch.cdist(box_centres(target_boxes), box_centres(anchors)[None])
    is_tied_for_best = ious >= 0.999 * ious.amax(-1, keepdim=True)
    return distances.where(is_tied_for_best, torch.inf).argmin(-1, keepdim=True)


def _ignore_easy_negatives(object_indices: Tensor, scores: Tensor, negatives_per_positive: float) -> Tensor:
    """Set the background anchors in [B, N] `object_indices` to `IGNORED`, except those with the highest `scores`."""
    is_background = object_indices == BACKGROUND
    # At least one positive is counted for each image, so that a batch without objects still has negatives.
    positive_count = (~is_background).sum().clamp(min=len(object_indices))
    negative_count = (negatives_per_positive * positive_count).round()
    sorted_indices = scores.where(is_background, -1).flatten().argsort(descending=True, stable=True)
    is_easy_by_rank = torch.arange(object_indices.numel(), device=object_indices.device) >= negative_count
    is_easy = torch.empty_like(is_easy_by_rank).scatter(0, sorted_indices, is_easy_by_rank).view_as(object_indices)
    return object_indices.masked_fill(is_background & is_easy, IGNORED)
