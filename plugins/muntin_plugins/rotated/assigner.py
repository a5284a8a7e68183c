"""The assigner for rotated boxes."""

import torch
from torch import Tensor

from muntin.model import Matches, Targets, box_centres, box_sizes, get_candidate_indices
from muntin_plugins.assigners.task_aligned import TaskAligned
from muntin_plugins.rotated.geometry import CORNERS, ROTATED_FIELDS
from muntin_plugins.rotated.polygons import compute_edges, compute_local_coordinates, compute_rotated_iou

# Of the smallest anchor's side, which makes it one cell. A thinner object would fall between the cells.
_MIN_WIDTH_FRACTION = 0.25


class RotatedTaskAligned(TaskAligned):
    """Task-aligned assignment among the anchors inside a rotated box, by the exact rotated IoU.

    Args:
        rows: Top-k: how many anchors each object gets.
        score_power: Alpha: the exponent of the score in the alignment metric.
        iou_power: Beta: the exponent of the IoU.
    """

    needs = ROTATED_FIELDS

    def __call__(
        self, anchors: Tensor, boxes: Tensor, scores: Tensor, targets: Targets, **predicted_fields: Tensor
    ) -> Matches:
        """Match [N, 4] `anchors` to `targets` by the [B, N, C] `scores` and the predicted [B, N, 4, 2] corners."""
        target_corners = targets.fields[CORNERS]
        is_eligible = self.find_eligible_anchors(_find_anchors_inside(target_corners, anchors), anchors, targets)
        candidates = get_candidate_indices(is_eligible)
        image_indices, object_indices, anchor_indices = candidates
        candidate_ious = compute_rotated_iou(
            predicted_fields[CORNERS][image_indices, anchor_indices], target_corners[image_indices, object_indices]
        )
        ious = torch.zeros_like(is_eligible, dtype=candidate_ious.dtype).index_put(candidates, candidate_ious)
        return self.match_by_alignment(is_eligible, ious, scores, targets)


def _find_anchors_inside(corners: Tensor, anchors: Tensor) -> Tensor:
    """Return [B, M, N] flags for the `anchors` whose centres lie in the [B, M, 4, 2] `corners`, widened to a cell."""
    min_width = _MIN_WIDTH_FRACTION * box_sizes(anchors).amin()
    coordinates = compute_local_coordinates(corners, box_centres(anchors))
    is_inside_by_axis = []
    for coordinate, edge in zip(coordinates, compute_edges(corners), strict=True):
        widening = (min_width / edge.norm(dim=-1, keepdim=True)).clamp(min=1)
        is_inside_by_axis.append((coordinate - 0.5).abs() < widening / 2)
    is_inside: Tensor = is_inside_by_axis[0] & is_inside_by_axis[1]
    return is_inside
