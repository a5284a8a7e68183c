"""The base class of the stages that select the detections among the predictions."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from muntin.data.stages import BaseStage


class Select(nn.Module, BaseStage, ABC):
    """A selection rule such as NMS. Wiring: `task`, and `limit`, the maximum number of detections."""

    @abstractmethod
    def forward(self, boxes: Tensor, scores: Tensor, labels: Tensor) -> Tensor:
        """Return the indices of the predictions to keep, by descending score.

        Args:
            boxes: The [n, 4] boxes of the predictions that passed the score threshold. n may be 0.
            scores: Their [n] scores.
            labels: Their [n] class indices.
        """

    def refine(self, kept: Tensor, labels: Tensor, boxes: Tensor, scores: Tensor) -> Tensor:
        """Compute the final [n, 4] boxes of the kept predictions.

        Args:
            kept: The [n] indices of the kept predictions in `boxes`.
            labels: Their [n] class indices.
            boxes: The [R, 4] boxes of all predictions, including those below the score threshold.
            scores: The [R, classes] scores of all predictions.
        """
        return boxes[kept]
