"""The geometry of [..., 4] boxes as x1, y1, x2, y2. Functions of two sets of boxes broadcast them."""

import math

import torch
from torch import Tensor

_EPSILON = 1e-9


def box_centres(boxes: Tensor) -> Tensor:
    """Return the [..., 2] x, y of the centres of [..., 4] `boxes`."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def box_sizes(boxes: Tensor) -> Tensor:
    """Return the [..., 2] widths and heights of [..., 4] `boxes`."""
    return boxes[..., 2:] - boxes[..., :2]


def create_centred_boxes(centres: Tensor, sizes: Tensor) -> Tensor:
    """Return the [..., 4] boxes that have [..., 2] `centres` and [..., 2] `sizes` (width, height)."""
    return torch.cat([centres - sizes / 2, centres + sizes / 2], dim=-1)


def compute_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """Compute the [...] intersection over union of the corresponding rows of `boxes1` and `boxes2`."""
    left1, top1, right1, bottom1 = boxes1.unbind(-1)
    left2, top2, right2, bottom2 = boxes2.unbind(-1)
    width = (torch.minimum(right1, right2) - torch.maximum(left1, left2)).clamp(min=0)
    height = (torch.minimum(bottom1, bottom2) - torch.maximum(top1, top2)).clamp(min=0)
    intersection = width * height
    area1 = (right1 - left1) * (bottom1 - top1)
    area2 = (right2 - left2) * (bottom2 - top2)
    union = area1 + area2 - intersection
    return intersection / union.clamp(min=_EPSILON)


def compute_complete_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """Compute the [...] complete IoU (Zheng et al., 2020) of the corresponding rows of `boxes1` and `boxes2`.

    It is the IoU minus a penalty for the distance between the centres, and one for different aspect ratios.
    """
    iou = compute_iou(boxes1, boxes2)
    enclosing_size = torch.maximum(boxes1[..., 2:], boxes2[..., 2:]) - torch.minimum(boxes1[..., :2], boxes2[..., :2])
    squared_distance = (box_centres(boxes1) - box_centres(boxes2)).square().sum(-1)
    distance_penalty = squared_distance / (enclosing_size.square().sum(-1) + _EPSILON)
    angle_difference = _compute_diagonal_angle(boxes1) - _compute_diagonal_angle(boxes2)
    aspect_penalty = (2 / math.pi * angle_difference).square()
    aspect_weight = (aspect_penalty / (1 - iou + aspect_penalty).clamp(min=_EPSILON)).detach()
    complete_iou: Tensor = iou - distance_penalty - aspect_weight * aspect_penalty
    return complete_iou


def _compute_diagonal_angle(boxes: Tensor) -> Tensor:
    """Compute the angle between the diagonal of each of `boxes` and the vertical, in radians."""
    width, height = box_sizes(boxes).clamp(min=_EPSILON).unbind(-1)
    return torch.atan2(width, height)
