"""Label assignment by the largest network, and the losses of each network against it."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from muntin.model import Targets
from muntin_plugins.assigners.task_aligned import TaskAligned
from muntin_plugins.heads.box_coders import BOX_CODERS
from muntin_plugins.heads.distributions import BIN_COUNT, compute_distribution_loss, compute_expected_sides
from muntin_plugins.heads.losses import compute_ciou_loss, encode_one_hot
from pretraining.corpus import INPUT_SIZE, PretrainingBatch
from pretraining.network import PretrainingOutputs
from pretraining.pack import MAX_CLASSES

LOSS_NAMES = ("objectness", "class", "CIoU", "distribution", "feature")
_MAX_POSITIVES = 512
_FEATURE_WEIGHT = 2.0
_DISTRIBUTION_WEIGHT = 1.5
_CODER = BOX_CODERS["sides"]
_ASSIGNER = TaskAligned(iou_power=4)


class Assignment(NamedTuple):
    """The labels of N anchors, and of the P with the highest weights, beside the teacher's predictions for them."""

    is_counted: Tensor
    """[B, N]: false for the stride-32 anchors of a truncated sample."""
    objectness: Tensor
    teacher_objectness: Tensor
    anchor_indices: Tensor
    """[B, P]. The tensors below have one row for each."""
    weights: Tensor
    deltas: Tensor
    classes: Tensor
    teacher_classes: Tensor
    teacher_bins: Tensor
    class_masks: Tensor


def assign_labels(
    teacher: PretrainingOutputs, batch: PretrainingBatch, anchors: Tensor, class_masks: Tensor
) -> Assignment:
    """Match [N, 4] `anchors` to the objects of `batch` by the detached predictions of `teacher`."""
    is_coarse = torch.arange(len(anchors), device=anchors.device) >= len(anchors) - (INPUT_SIZE // 32) ** 2
    is_counted = ~(batch.is_truncated[:, None] & is_coarse)
    class_masks = class_masks[batch.set_indices, None]
    objectness = teacher.objectness.sigmoid()
    bins = teacher.bins.float()
    probabilities = (teacher.classes + class_masks).softmax(-1)
    boxes = _CODER.decode(compute_expected_sides(bins), anchors) * is_counted[..., None]
    targets = Targets(batch.boxes, batch.labels, batch.is_real, ~batch.is_real, {})
    matches = _ASSIGNER(anchors, boxes, probabilities * objectness[..., None], targets)
    weights, anchor_indices = (matches.weights * is_counted).topk(_MAX_POSITIVES)
    object_indices = matches.objects.gather(1, anchor_indices).clamp(min=0)
    return Assignment(
        is_counted=is_counted,
        objectness=matches.weights,
        teacher_objectness=objectness,
        anchor_indices=anchor_indices,
        weights=weights,
        deltas=_CODER.encode(_gather_rows(batch.boxes, object_indices), anchors[anchor_indices]),
        classes=encode_one_hot(batch.labels.gather(1, object_indices), MAX_CLASSES),
        teacher_classes=_gather_rows(probabilities, anchor_indices),
        teacher_bins=_gather_rows(bins, anchor_indices).unflatten(-1, (4, BIN_COUNT)).softmax(-1),
        class_masks=class_masks,
    )


def compute_losses(
    outputs: PretrainingOutputs, assignment: Assignment, features: Tensor, teacher_weight: Tensor
) -> Tensor:
    """Return the losses of LOSS_NAMES. The teacher's predictions make up `teacher_weight` of each target."""
    expected_objectness = torch.lerp(assignment.objectness, assignment.teacher_objectness, teacher_weight)
    objectness_loss = functional.binary_cross_entropy_with_logits(
        outputs.objectness, expected_objectness, reduction="none"
    )

    class_logits = _gather_rows(outputs.classes, assignment.anchor_indices) + assignment.class_masks
    expected_classes = torch.lerp(assignment.classes, assignment.teacher_classes, teacher_weight)
    class_loss = -(expected_classes * class_logits.log_softmax(-1)).sum(-1)

    bins = _gather_rows(outputs.bins, assignment.anchor_indices).float()
    unit_anchor = functional.pad(bins.new_zeros(2), (0, 2), value=1)
    predicted_boxes = _CODER.decode(compute_expected_sides(bins), unit_anchor)
    target_boxes = _CODER.decode(assignment.deltas, unit_anchor)
    ciou_loss = compute_ciou_loss(predicted_boxes, target_boxes)
    label_loss = compute_distribution_loss(bins, assignment.deltas)
    log_probabilities = bins.unflatten(-1, (4, BIN_COUNT)).log_softmax(-1)
    teacher_loss = -_DISTRIBUTION_WEIGHT * (assignment.teacher_bins * log_probabilities).sum(-1).mean(-1)
    distribution_loss = torch.lerp(label_loss, teacher_loss, teacher_weight)

    neck_similarity = _compute_similarity(outputs.neck_features, features)
    backbone_similarity = _compute_similarity(outputs.backbone_features, functional.avg_pool2d(features, 2))
    totals = [(objectness_loss * assignment.is_counted).sum()]
    totals += [(assignment.weights * loss).sum() for loss in (class_loss, ciou_loss, distribution_loss)]
    means = [total / assignment.weights.sum().clamp(min=1) for total in totals]
    return torch.stack([*means, _FEATURE_WEIGHT * (2 - neck_similarity - backbone_similarity)])


def _compute_similarity(actual: Tensor, expected: Tensor) -> Tensor:
    """Return the mean dot product of the [B, C, H, W] maps over C, with `actual` normalised to unit vectors."""
    return (functional.normalize(actual.float(), dim=1) * expected).sum(1).mean()


def _gather_rows(values: Tensor, indices: Tensor) -> Tensor:
    """Return the [B, P, C] rows of [B, N, C] `values` at [B, P] `indices`."""
    return values.gather(1, indices[..., None].expand(-1, -1, values.shape[-1]))
