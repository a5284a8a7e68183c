from typing import Any, ClassVar

import torch
from torch import Tensor

from muntin import IncompatibleStageError
from muntin.model import Anchors, Level, Size


class ImageAnchor(Anchors):
    """The whole input as the only anchor, for one object an image."""

    follow_view = True
    defaults: ClassVar[dict[str, Any]] = {"train.assigner": "iou", "predict.select": "best"}

    def __init__(self, levels: list[Level]) -> None:
        super().__init__()
        if len(levels) != 1 or not levels[0].pooled:
            raise IncompatibleStageError("one anchor needs a single cell. End `features` with the `pool` stage.")
        self.per_cell = [1]

    def forward(self, grids: list[Size], view: Size) -> Tensor:
        """Return the [1, 4] box of the whole network input, whose height and width are `view`."""
        height, width = view
        # Sizes multiply constant tensors, because a tensor that is built from a size would fix it in the trace.
        return torch.tensor([[0.0, 0, 1, 0]]) * width + torch.tensor([[0.0, 0, 0, 1]]) * height
