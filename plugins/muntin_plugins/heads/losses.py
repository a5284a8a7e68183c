"""Parts of the losses that several heads share."""

import torch
from torch import Tensor

from muntin.model import compute_complete_iou

_CIOU_WEIGHT = 8.0


def compute_ciou_loss(boxes: Tensor, target_boxes: Tensor) -> Tensor:
    """Compute the weighted complete-IoU loss of each of [..., 4] `boxes` against its row of `target_boxes`."""
    return _CIOU_WEIGHT * (-compute_complete_iou(boxes, target_boxes) + 1)


def encode_one_hot(labels: Tensor, class_count: int) -> Tensor:
    """Encode the class indices `labels` as float [..., `class_count`] one-hot vectors.

    `functional.one_hot` validates the labels' values, which synchronises with some devices.
    """
    return (labels[..., None] == torch.arange(class_count, device=labels.device)).float()
