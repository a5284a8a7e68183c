"""The head for rotated boxes."""

import math
from typing import Any, ClassVar

import torch
from pydantic import NonNegativeInt
from torch import Tensor
from torch.nn import functional

from muntin.data import Task
from muntin.model import IGNORED, RARE_LOGIT, Anchors, Level, Loss, Matches, Targets
from muntin_plugins.heads.losses import encode_one_hot
from muntin_plugins.heads.pretrained import PretrainedHead
from muntin_plugins.rotated.box_coder import build_corners_from_axes, decode_axes, encode_corners
from muntin_plugins.rotated.geometry import CORNERS, ROTATED_FIELDS
from muntin_plugins.rotated.polygons import compute_rotated_iou

_BOX_BIASES = {
    "x": 0.0,
    "y": 0.0,
    "log side": math.log(0.7),
    "aspect cos 2a": 0.0,
    "aspect sin 2a": 0.0,
    "cos 4a": 1.0,
    "sin 4a": 0.0,
}
_IOU_WEIGHT = 4.0
_BOX_WEIGHT = 2.0
_ANGLE_WEIGHT = 1.0


class RotatedHead(PretrainedHead):
    """Objectness, class and a rotated box, in numbers that do not jump where the angle wraps or the box is square.

    A rectangle is the same after a quarter turn that swaps its sides. So the angle a is predicted as the direction 4a,
    and the log of the aspect ratio as a vector in the direction 2a, which is zero for a square.

    Args:
        depth: The number of 3x3 convolutions before the output layer.
        share_weights: Use the same filters on every level. By default they do where the levels are alike.
    """

    gives_score = True
    needs = ROTATED_FIELDS
    defaults: ClassVar[dict[str, Any]] = {"train.assigner": "rotated_task_aligned", "predict.select": "rotated_nms"}

    def __init__(
        self,
        levels: list[Level],
        anchors: Anchors,
        task: Task,
        *,
        depth: NonNegativeInt = 1,
        share_weights: bool | None = None,
    ) -> None:
        biases = {"p_c": RARE_LOGIT} | _BOX_BIASES | {f"class {name}": 0.0 for name in task.classes}
        super().__init__(levels, anchors, biases, depth, share_weights, task.classes)
        self.fields = {"boxes": "box", **ROTATED_FIELDS}
        self._column_counts = [1, len(_BOX_BIASES), len(task.classes)]

    def score(self, preds: Tensor) -> Tensor:
        """Return the [..., C] products of the objectness and the class probabilities in `preds`."""
        objectness_logits, _, class_logits = preds.split(self._column_counts, -1)
        scores: Tensor = objectness_logits.sigmoid() * class_logits.softmax(-1)
        return scores

    def decode(self, preds: Tensor, anchors: Tensor) -> dict[str, Tensor]:
        """Decode `preds` relative to `anchors` into [..., 4, 2] corners and the [..., 4] boxes around them."""
        _, codes, _ = preds.split(self._column_counts, -1)
        centres, first_half_axes, second_half_axes = decode_axes(codes, anchors)
        half_extents = first_half_axes.abs() + second_half_axes.abs()
        return {
            "boxes": torch.cat([centres - half_extents, centres + half_extents], -1),
            CORNERS: build_corners_from_axes(centres, first_half_axes, second_half_axes),
        }

    def rescore(self, fields: dict[str, Tensor], anchors: Tensor) -> dict[str, Tensor]:
        """Replace the final boxes with the unclipped extents of the corners in `fields`."""
        corners = fields[CORNERS]
        return {"boxes": torch.cat([corners.amin(-2), corners.amax(-2)], -1)}

    def loss(self, preds: Tensor, anchors: Tensor, targets: Targets, matches: Matches) -> dict[str, Loss]:
        """Compute the objectness loss of all [B, N, width] `preds`, and the class and box losses of the matched."""
        objectness_logits, all_codes, class_logits = preds.split(self._column_counts, -1)
        candidates = matches.candidates
        weights = matches.weights[candidates]
        codes = all_codes[candidates]
        candidate_anchors = anchors[candidates[1]]
        target_corners = matches.take_candidates(targets.fields[CORNERS])
        target_codes = encode_corners(target_corners, candidate_anchors)
        centre_errors, side_errors, aspect_errors, angle_errors = (codes - target_codes).split([2, 1, 2, 2], -1)
        class_targets = encode_one_hot(matches.take_candidates(targets.labels), self._column_counts[2])
        objectness_losses = functional.binary_cross_entropy_with_logits(
            objectness_logits[..., 0], matches.weights, reduction="none"
        )
        predicted_corners = build_corners_from_axes(*decode_axes(_damp_angle_gradient(codes), candidate_anchors))
        class_losses = -(class_targets * class_logits[candidates].log_softmax(-1)).sum(-1)
        centre_losses = _compute_smooth_norm(centre_errors) / target_codes[:, 2].exp()
        box_losses = centre_losses + _compute_smooth_norm(side_errors) + _compute_smooth_norm(aspect_errors)
        candidate_losses = {
            "class": class_losses,
            "box": _BOX_WEIGHT * box_losses,
            "angle": _ANGLE_WEIGHT * _compute_smooth_norm(angle_errors),
            "overlap": _IOU_WEIGHT * (1 - compute_rotated_iou(predicted_corners, target_corners)),
        }
        weighted_losses = {"presence": objectness_losses * (matches.objects != IGNORED)}
        weighted_losses |= {name: weights * losses for name, losses in candidate_losses.items()}
        return {name: Loss(losses.sum(), weights.sum()) for name, losses in weighted_losses.items()}


def _damp_angle_gradient(codes: Tensor) -> Tensor:
    """Return the [n, 7] `codes` with the gradient of the direction 4a scaled by that vector's length, up to 1.

    The angle of a short vector would otherwise have a huge gradient.
    """
    direction_lengths = codes[:, 5:].detach().norm(dim=-1, keepdim=True).clamp(max=1)
    gradient_scales = functional.pad(direction_lengths.expand(-1, 2), (5, 0), value=1)
    return codes.detach() + gradient_scales * (codes - codes.detach())


def _compute_smooth_norm(vectors: Tensor) -> Tensor:
    """Return the Euclidean norm over the last axis of `vectors`, smoothed so that it is differentiable at zero."""
    return (vectors.square().sum(-1) + 1e-4).sqrt()
