"""Custom operators that break ties in the same way in PyTorch and in ONNX: the lower index wins.

`muntin.onnx_export.operators` translates each to ONNX.
"""

import torch
from torch import Tensor


@torch.library.custom_op("muntin::select_top_k", mutates_args=())
def select_top_k(scores: Tensor, limit: int) -> Tensor:
    """Return the indices of the `limit` highest of [n] `scores` in descending order, or of all if n is smaller."""
    return scores.argsort(descending=True, stable=True)[:limit]


@torch.library.custom_op("muntin::apply_nms", mutates_args=())
def apply_nms(boxes: Tensor, scores: Tensor, labels: Tensor, class_count: int, iou: float, limit: int) -> Tensor:
    """Apply greedy non-maximum suppression within each class. Return the kept indices by descending score.

    Args:
        boxes: [n, 4] boxes.
        scores: Their [n] scores.
        labels: Their [n] class indices.
        class_count: The number of classes, which only the ONNX form needs.
        iou: A box is suppressed if its IoU with a kept box of its class is above this.
        limit: The maximum number of boxes to keep.
    """
    from torchvision.ops import nms  # The import takes a second, and few commands need it.

    iou = float(torch.tensor(iou, dtype=torch.float32))  # ONNX stores float32, so an IoU of exactly 0.6 must pass.
    sorted_indices = scores.argsort(descending=True, stable=True)
    # NMS takes quadratic time, so the number of candidates grows only until `limit` of them are kept.
    candidate_count = 2 * limit
    while True:
        candidates = sorted_indices[:candidate_count]
        candidate_labels = labels[candidates]
        is_kept = torch.zeros_like(candidates, dtype=torch.bool)
        for label in candidate_labels.unique():
            ranks = (candidate_labels == label).nonzero()[:, 0]
            # Negated ranks stand in for the scores, because they have no ties.
            kept_in_class = nms(boxes[candidates[ranks]], -ranks.to(boxes.dtype), iou)
            is_kept[ranks[kept_in_class]] = True
        if is_kept.sum() >= limit or candidate_count >= len(sorted_indices):
            return candidates[is_kept][:limit]
        candidate_count *= 3


@select_top_k.register_fake
@apply_nms.register_fake
def _create_fake_indices(first_argument: Tensor, *_: object) -> Tensor:
    """Stand in for either operator during tracing, with an int64 vector of data-dependent length."""
    return first_argument.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


TOP_K_OPERATOR = torch.ops.muntin.select_top_k.default
NMS_OPERATOR = torch.ops.muntin.apply_nms.default
