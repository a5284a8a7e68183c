"""A head that predicts a vector field."""

from pydantic import NonNegativeInt
from torch import Tensor

from muntin import IncompatibleStageError
from muntin.data import Task
from muntin.model import Anchors, ConvolutionalHead, Level, Loss, Matches, Targets, box_sizes

_WEIGHT = 2.0


class Direction(ConvolutionalHead):
    """The arrow from each object's tail to its head, in pixels.

    Args:
        depth: The number of 3x3 convolutions before the output layer.
    """

    def __init__(self, levels: list[Level], anchors: Anchors, task: Task, *, depth: NonNegativeInt = 2) -> None:
        if task.fields.get("direction") != "vector":
            raise IncompatibleStageError("the labels have no `direction`. The `glue_tubes` reader gives one.")
        super().__init__(levels, anchors, {"direction x": 0.0, "direction y": 0.0}, depth)
        # As a vector it follows every flip, is scored in pixels and degrees, and does not shift with a tile.
        self.fields = {"direction": "vector"}

    def decode(self, preds: Tensor, anchors: Tensor) -> dict[str, Tensor]:
        """Scale the [..., 2] `preds` by the sizes of their `anchors`."""
        return {"direction": preds * box_sizes(anchors)}

    def loss(self, preds: Tensor, anchors: Tensor, targets: Targets, matches: Matches) -> dict[str, Loss]:
        """Compute the L1 loss of each positive anchor's direction, relative to the length of its label."""
        predicted = self.decode(preds, anchors)["direction"][matches.positive]
        labelled = matches.take(targets.fields["direction"])
        weights = matches.weights[matches.positive]
        errors = (predicted - labelled).abs().sum(-1) / labelled.norm(dim=-1).clamp(min=1)
        return {"direction": Loss(_WEIGHT * (weights * errors).sum(), weights.sum())}
