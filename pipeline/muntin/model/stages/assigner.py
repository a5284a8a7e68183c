"""The base class of label assigners."""

from abc import ABC, abstractmethod
from typing import ClassVar

from torch import Tensor

from muntin.data.stages import BaseStage
from muntin.model.targets import Matches, Targets


class Assigner(BaseStage, ABC):
    """A label assigner, which matches anchors to objects. Wiring: `task`."""

    dynamic: ClassVar[bool] = False
    """Whether it matches by the predictions, so that the anchors' shapes hardly matter."""

    @abstractmethod
    def __call__(self, anchors: Tensor, boxes: Tensor, scores: Tensor, targets: Targets) -> Matches:
        """Match each anchor of each image to an object or to the background.

        Args:
            anchors: [N, 4] anchors, in pixels of the network input.
            boxes: The [B, N, 4] predicted boxes, detached.
            scores: The [B, N, classes] predicted scores, detached.
            targets: The labelled objects of the batch.
        """
