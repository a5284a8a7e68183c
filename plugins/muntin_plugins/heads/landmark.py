from typing import Any, Literal

import numpy as np
import torch
from pydantic import NonNegativeFloat, NonNegativeInt
from torch import Tensor
from torch.nn import functional

from muntin import IncompatibleStageError
from muntin.data import LANDMARKS, UNLABELLED, VISIBLE, Survey, Task
from muntin.model import (
    IGNORED,
    RARE_LOGIT,
    Anchors,
    Level,
    Loss,
    Matches,
    Targets,
    box_centres,
    box_sizes,
    create_centred_boxes,
)
from muntin_plugins.heads.pretrained import PretrainedHead
from muntin_plugins.heads.voting import Votes, Voting

_POINT_LOSS_WEIGHT = 5.0
# Fractions of the long side of a box.
_EXPECTED_BOX_ERROR = 0.03
_SCORE_FADE_DISTANCE = 0.1


class Landmark(PretrainedHead):
    """Named keypoints of each object: [p_c, x_1, y_1 .. x_K, y_K], as fractions of the anchor.

    Args:
        method: `regress` takes the points from the object's own prediction. `vote` refines those by a heatmap and
            offsets, as CenterNet does.
        presence: Also predict the objectness `p_c`, with the points' extent as the box. By default only the first
            head does.
        point_scores: Give each point a score that drops when it is out of view. Without them, all score 1.
        margin: How far points may lie outside their box, as a fraction of its long side, before their scores fade.
        depth: The number of 3x3 convolutions before the output layer.
        share_weights: Use the same filters on every level. By default they do where the levels are alike.
    """

    weight_independent = ("margin",)

    def __init__(
        self,
        levels: list[Level],
        anchors: Anchors,
        task: Task,
        first: bool,
        *,
        method: Literal["vote", "regress"] = "vote",
        presence: bool | None = None,
        point_scores: bool = True,
        margin: NonNegativeFloat | None = None,
        depth: NonNegativeInt = 0,
        share_weights: bool | None = None,
    ) -> None:
        gives_score = first if presence is None else presence
        point_count = len(task.points)
        if not point_count:
            raise IncompatibleStageError("the labels have no points.")
        if gives_score and len(task.classes) > 1:
            raise IncompatibleStageError(
                f"`p_c` cannot tell classes apart, and the labels have {len(task.classes)}. "
                "Put a `classify_localize` head before this one."
            )

        # The coordinates are followed by blocks of one column for each point: the votes, which also give the scores,
        # or else the score logits.
        if method == "vote":
            if anchors.span is None:
                raise IncompatibleStageError(
                    "voting needs one anchor on each cell. Use `grid` anchors, or `method: regress`."
                )
            voting = Voting(point_count, anchors.span)
            block_names = list(Votes._fields)
        else:
            voting = None
            block_names = ["score"] if point_scores else []
        columns = {"p_c": RARE_LOGIT} if gives_score else {}
        for point_name in task.points:
            columns |= {f"x of {point_name}": 0.5, f"y of {point_name}": 0.5}
        for block_name in block_names:
            columns |= {f"{block_name} of {point_name}": 0.0 for point_name in task.points}
        super().__init__(levels, anchors, columns, depth, share_weights)

        self.gives_score = gives_score
        self.fields = {LANDMARKS: "points", "boxes": "box"} if gives_score else {LANDMARKS: "points"}
        self._has_point_scores = point_scores
        self._margin = margin if point_scores else None
        self._column_counts = [int(gives_score), 2 * point_count] + [point_count] * len(block_names)
        self._voting = voting

    @classmethod
    def suggest(cls, survey: Survey) -> dict[str, Any]:
        """Suggest a `margin` within which 99% of the labelled objects have all of their visible points."""
        objects = survey.labels.objects
        points = torch.from_numpy(objects.fields[LANDMARKS])
        boxes = torch.from_numpy(objects.boxes)
        long_sides = box_sizes(boxes).amax(-1, keepdim=True).clamp(min=1)
        relative_distances = _compute_distance_outside(points, boxes) / long_sides
        max_distance_by_object = relative_distances.where(points[..., 2] == VISIBLE, 0).amax(-1)
        margin = float(np.quantile(max_distance_by_object, 0.99)) + _EXPECTED_BOX_ERROR
        return super().suggest(survey) | {"margin": round(margin, 2)}

    def score(self, preds: Tensor) -> Tensor:
        """Compute the [..., 1] objectness of `preds`."""
        return preds[..., :1].sigmoid()

    def decode(self, preds: Tensor, anchors: Tensor) -> dict[str, Tensor]:
        """Decode the regressed [..., K, 3] `landmarks` (x, y, score) of `preds`, and `boxes` if this head has p_c."""
        _, fractions, blocks = self._split_columns(preds)
        points = anchors[..., None, :2] + fractions * box_sizes(anchors)[..., None, :]
        has_score_logits = self._has_point_scores and self._voting is None
        scores = blocks[0].sigmoid()[..., None] if has_score_logits else torch.ones_like(points[..., :1])
        fields = {LANDMARKS: torch.cat([points, scores], -1)}
        if self.gives_score:
            fields["boxes"] = _compute_bounding_boxes(points, anchors)
        return fields

    def refine(self, kept: Tensor, preds: Tensor, anchors: Tensor) -> dict[str, Tensor]:
        """Decode the predictions at the indices `kept`. With voting, all cells in `preds` then refine the points."""
        fields = super().refine(kept, preds, anchors)
        if self._voting is None:
            return fields
        regressed_points, unit_scores = fields[LANDMARKS].split([2, 1], -1)
        points, scores = self._voting.locate_points(kept, regressed_points, preds, anchors)
        fields[LANDMARKS] = torch.cat([points, scores if self._has_point_scores else unit_scores], -1)
        return fields

    def rescore(self, fields: dict[str, Tensor], anchors: Tensor) -> dict[str, Tensor]:
        """Fade the score of each point in `fields` to 0 with its distance beyond `margin` from its final box."""
        if self._margin is None:
            return {}
        points, scores = fields[LANDMARKS].split([2, 1], -1)
        long_sides = box_sizes(fields["boxes"]).amax(-1, keepdim=True)
        excess_distances = _compute_distance_outside(points, fields["boxes"]) - self._margin * long_sides
        # The box of a small object is only as accurate as a cell is small.
        fade_distances = (_SCORE_FADE_DISTANCE * long_sides).maximum(box_sizes(anchors)[:, :1] / 4)
        factors = (-(excess_distances / fade_distances) + 1).clamp(0, 1)
        return {LANDMARKS: torch.cat([points, scores * factors[..., None]], -1)}

    def loss(self, preds: Tensor, anchors: Tensor, targets: Targets, matches: Matches) -> dict[str, Loss]:
        """Compute the L1 loss of the visible regressed points, and the losses of any votes, point scores and p_c."""
        positives = matches.candidates
        positive_anchors = anchors[positives[1]]
        weights = matches.weights[positives][:, None]
        objectness_logits, fractions, blocks = self._split_columns(preds)
        target_points = matches.take_candidates(targets.fields[LANDMARKS])
        is_visible = target_points[..., 2] == VISIBLE
        visible_weights = weights * is_visible

        # Errors are relative to the object's size, so that small and large objects have equal weight.
        anchor_sizes = box_sizes(positive_anchors)
        object_sides = box_sizes(matches.take_candidates(targets.boxes)).amax(-1).maximum(anchor_sizes.amin(-1) / 4)
        differences = fractions[positives] - self.encode_points(target_points, positive_anchors)
        fraction_errors = differences.where(is_visible[..., None], 0).abs()
        point_losses = (fraction_errors * anchor_sizes[:, None]).sum(-1) / object_sides[:, None]
        losses = {"points": Loss(_POINT_LOSS_WEIGHT * (weights * point_losses).sum(), visible_weights.sum())}

        if self._voting:
            votes = Votes(*blocks)
            losses |= self._voting.compute_losses(votes, anchors, targets)
            losses["uncertainty"] = self._voting.compute_uncertainty_loss(
                votes.uncertainty[positives], fraction_errors.detach(), visible_weights
            )
        elif self._has_point_scores:
            labelled_weights = weights * (target_points[..., 2] != UNLABELLED)
            score_losses = functional.binary_cross_entropy_with_logits(
                blocks[0][positives], is_visible.float(), reduction="none"
            )
            losses["point_scores"] = Loss((labelled_weights * score_losses).sum(), labelled_weights.sum())
        if self.gives_score:
            presence_losses = functional.binary_cross_entropy_with_logits(
                objectness_logits[..., 0], matches.weights, reduction="none"
            )
            losses["presence"] = Loss((presence_losses * (matches.objects != IGNORED)).sum(), weights.sum())
        return losses

    @staticmethod
    def encode_points(points: Tensor, anchors: Tensor) -> Tensor:
        """Encode [n, K, 2 or 3] `points` as [n, K, 2] fractions of their [n, 4] `anchors`, from the top left corner."""
        return (points[..., :2] - anchors[:, None, :2]) / box_sizes(anchors)[:, None]

    def _split_columns(self, preds: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Split `preds` into the p_c column (which may be empty), the [..., K, 2] points and the [..., K] blocks."""
        # This is one split, because each separate slice would allocate a gradient as large as all the outputs.
        objectness_logits, fractions, *blocks = preds.split(self._column_counts, -1)
        return objectness_logits, fractions.unflatten(-1, (-1, 2)), blocks


def _compute_distance_outside(points: Tensor, boxes: Tensor) -> Tensor:
    """Compute the [n, K] Chebyshev distance of [n, K, 2 or 3] `points` from their [n, 4] `boxes`. It is 0 inside."""
    coordinates = points[..., :2]
    distances_by_axis = (boxes[:, None, :2] - coordinates).maximum(coordinates - boxes[:, None, 2:])
    return distances_by_axis.amax(-1).clamp(min=0)


def _compute_bounding_boxes(points: Tensor, anchors: Tensor) -> Tensor:
    """Compute the [..., 4] bounding boxes of [..., K, 2] `points`, at least a quarter of their `anchors` in size.

    The minimum size makes duplicates overlap even if the points are collinear.
    """
    tight_boxes = torch.cat([points.amin(-2), points.amax(-2)], -1)
    centres = box_centres(tight_boxes)
    sizes = box_sizes(tight_boxes).maximum(box_sizes(anchors) / 4)
    return create_centred_boxes(centres, sizes)
