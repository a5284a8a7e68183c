from typing import Any, ClassVar

import torch
from torch import Tensor

from muntin import IncompatibleStageError
from muntin.model import CellAnchors, Level, Size


class WindowAnchors(CellAnchors):
    """Each cell's receptive field, for a window classifier."""

    defaults: ClassVar[dict[str, Any]] = {
        "train.assigner": {"use": "iou", "square": True, "soft": True, "rescue": False, "hard_negatives": 8},
        "train.augment": ["crops", "flip"],
        "train.batch": 32,
        "train.lr": 4e-3,
        "train.pretrained_lr": 0.1,
        "predict.window": "convolutional",
        "predict.select": "nms",
    }

    def __init__(self, levels: list[Level]) -> None:
        super().__init__(levels, per_cell=[1] * len(levels))
        self._receptive_fields = [float(level.window) for level in levels if level.window]
        if len(self._receptive_fields) < len(levels):
            raise IncompatibleStageError(
                "these features use padding, so a cell has no window of its own. Use `grid` anchors, and the `tiled` "
                "window to move such a network over a large image."
            )

    def shapes(self, index: int, view: Size) -> Tensor:
        """Return the [1, 2] width and height of a cell's receptive field on level `index`, in pixels."""
        return torch.full((1, 2), self._receptive_fields[index])
