"""Keypoints from a heatmap with offsets, as in CenterNet, decoded by a weighted vote of the top-k cells.

For each of K points, a cell predicts a heatmap logit and an offset to the point. The logits form a softmax over the
cells and one more outcome, with a logit of 0: that the point is absent. An object's own prediction also has a regressed
point with an uncertainty, which limits the distance of the voting cells from it.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from muntin.data import ABSENT, LANDMARKS, VISIBLE
from muntin.model import Loss, Targets, box_centres, box_sizes

_HEATMAP_SIGMA = 0.7  # In cells.
_UNCERTAINTY_FACTOR = 2.0  # Regression errors are larger on new images than on the training images.
_MIN_ERROR = 0.01  # In anchor sides.
_UNCERTAINTY_LOSS_WEIGHT = 0.1
_TOP_K = 12
_MASKED_LOGIT = -1e4
_LOGIT_TIE_TOLERANCE = 1e-3


class Votes(NamedTuple):
    """The outputs of each anchor for each point, all [..., K]."""

    heatmap: Tensor
    dx: Tensor
    """The offset from the cell's centre to the point, in cells."""
    dy: Tensor
    uncertainty: Tensor
    """The log of the Laplace scale of the regressed point's error, in anchor sides."""


@dataclass(frozen=True)
class Voting:
    """The decoding and the losses of `Votes`."""

    point_count: int
    anchor_span: float
    """The side of an anchor, in cells."""

    def locate_points(
        self, kept: Tensor, regressed_points: Tensor, preds: Tensor, anchors: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Refine the points of each detection by a vote. Return [n, K, 2] points and their [n, K, 1] scores.

        Args:
            kept: The [n] indices of the detections in `preds`.
            regressed_points: Their [n, K, 2] regressed points.
            preds: The [R, width] raw outputs of the image, which end with the `Votes`. With many points they are large,
                so only the heatmap is read for all cells.
            anchors: Their [R, 4] anchors.
        """
        centres = box_centres(anchors)
        cell_sizes = box_sizes(anchors) / self.anchor_span
        first_column = preds.shape[1] - len(Votes._fields) * self.point_count
        columns = Votes(*torch.arange(first_column, preds.shape[1], device=kept.device).view(-1, self.point_count, 1))
        heatmaps = preds[:, first_column : first_column + self.point_count].T
        logits = heatmaps.where(_is_finest_level(cell_sizes), _MASKED_LOGIT)

        # Cells far from an object's regressed point lose weight, which excludes the points of neighbouring objects.
        log_scales = preds[kept[:, None, None], columns.uncertainty]
        uncertainties = log_scales.clamp(max=10).exp() * box_sizes(anchors[kept])[:, :1, None]
        x_distances = (centres[:, 0] - regressed_points[..., :1]).abs()
        y_distances = (centres[:, 1] - regressed_points[..., 1:]).abs()
        logits = logits - (x_distances + y_distances) / (_UNCERTAINTY_FACTOR * uncertainties + cell_sizes.min())
        top_logits, voters = logits.topk(torch.sym_min(_TOP_K, logits.shape[-1]), -1)  # [n, K, top-k]
        probabilities = _compute_top_probabilities(top_logits, logits)

        xs = centres[:, 0][voters] + preds[voters, columns.dx] * cell_sizes[:, 0][voters]
        ys = centres[:, 1][voters] + preds[voters, columns.dy] * cell_sizes[:, 1][voters]
        # On a flat background several votes tie up to rounding, so the cell with the lowest index is the best of those.
        voter_ranks = voters.float()
        is_tied_for_best = top_logits >= top_logits[..., :1] - _LOGIT_TIE_TOLERANCE
        best_vote = voter_ranks.where(is_tied_for_best, math.inf).argmin(-1, keepdim=True)

        # Only votes near the best one count. Both weights fall to 0 at their cut-offs, so a tie cannot move a point.
        distances_to_best = (xs - xs.gather(-1, best_vote)).abs() + (ys - ys.gather(-1, best_vote)).abs()
        agreement = (2 - distances_to_best / cell_sizes.min()).clamp(0, 1)
        relative_odds = (top_logits - top_logits[..., :1]).exp()
        weights = agreement * (relative_odds - relative_odds[..., -1:] + 1e-3 * relative_odds)
        weight_sums = weights.sum(-1)
        points = torch.stack([(weights * xs).sum(-1) / weight_sums, (weights * ys).sum(-1) / weight_sums], -1)
        return points, (agreement * probabilities).sum(-1, keepdim=True)

    def compute_losses(self, votes: Votes, anchors: Tensor, targets: Targets) -> dict[str, Loss]:
        """Compute the heatmap's cross-entropy (`votes`) and the offsets' L1 loss (`offsets`) of [B, N, K] `votes`.

        Every cell of the finest level learns from every object in `targets`, whichever `anchors` were matched.
        """
        centres = box_centres(anchors)
        cell_sizes = box_sizes(anchors) / self.anchor_span
        is_coarse = ~_is_finest_level(cell_sizes)[:, None]
        image_indices, object_indices = targets.real_indices
        logits = votes.heatmap.index_select(0, image_indices)  # [objects, N, K]
        dx = votes.dx.index_select(0, image_indices)
        dy = votes.dy.index_select(0, image_indices)

        x, y, states = targets.fields[LANDMARKS][image_indices, object_indices, None].unbind(-1)
        is_visible = states == VISIBLE
        is_absent = states == ABSENT
        target_dx = (x.where(is_visible, 0) - centres[:, :1]) / cell_sizes[:, :1]
        target_dy = (y.where(is_visible, 0) - centres[:, 1:]) / cell_sizes[:, 1:]
        gaussian_logits = -(target_dx.square() + target_dy.square()) / (2 * _HEATMAP_SIGMA**2)
        target_heatmaps = gaussian_logits.masked_fill_(is_coarse, -math.inf).softmax(1) * is_visible

        # A cell on the same point of another object is not wrong, so it is left out of this object's softmax.
        image_heatmaps = target_heatmaps.new_zeros(len(targets.real), *target_heatmaps.shape[1:])
        image_heatmaps = image_heatmaps.index_add(0, image_indices, target_heatmaps)
        is_on_other_object = image_heatmaps[image_indices] - target_heatmaps > target_heatmaps + 1e-3
        masked_heatmaps = target_heatmaps.masked_fill(is_on_other_object, 0)
        masked_logits = logits.masked_fill(is_on_other_object | is_coarse, _MASKED_LOGIT)
        log_partition = masked_logits.logsumexp(1, keepdim=True).logaddexp(logits.new_zeros(()))

        heatmap_loss = (masked_heatmaps * (log_partition - logits)).sum() + (is_absent * log_partition).sum()
        offset_loss = (target_heatmaps * ((dx - target_dx).abs() + (dy - target_dy).abs())).sum()
        return {
            "votes": Loss(heatmap_loss, (is_visible | is_absent).sum()),
            "offsets": Loss(offset_loss, is_visible.sum()),
        }

    def compute_uncertainty_loss(self, log_scales: Tensor, errors: Tensor, weights: Tensor) -> Loss:
        """Compute the Laplace negative log-likelihood of the regression errors.

        Args:
            log_scales: The [n, K] predicted uncertainties.
            errors: The [n, K, 2] absolute errors of the regressed points, in anchor sides.
            weights: The [n, K] weight of each point.
        """
        scaled_errors = errors.mean(-1).clamp(min=_MIN_ERROR) * (-log_scales).exp()
        losses = scaled_errors + log_scales - math.log(_MIN_ERROR)
        return Loss(_UNCERTAINTY_LOSS_WEIGHT * (weights * losses).sum(), weights.sum())


def _compute_top_probabilities(top_logits: Tensor, logits: Tensor) -> Tensor:
    """Compute the softmax probabilities of the sorted `top_logits`, among all `logits` and one more logit of 0."""
    max_logits = top_logits[..., :1].clamp(min=0)
    top_odds = (top_logits - max_logits).exp()
    return top_odds / ((logits - max_logits).exp().sum(-1, keepdim=True) + (-max_logits).exp())


def _is_finest_level(cell_sizes: Tensor) -> Tensor:
    """Return an [N] mask of the cells, of [N, 2] `cell_sizes`, that are on the finest level. Only those vote."""
    return cell_sizes[:, 0] < 1.2 * cell_sizes[:, 0].min()
