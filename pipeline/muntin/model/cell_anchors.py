"""The base class of anchor generators that centre their anchors on the cells of the feature maps."""

from abc import abstractmethod

import torch
from torch import Tensor

from muntin.model.boxes import create_centred_boxes
from muntin.model.stages import Anchors, Level, Size
from muntin.utils.errors import IncompatibleStageError


class CellAnchors(Anchors):
    """An anchor generator that repeats the same shapes on every cell of a level. A subclass defines `shapes`."""

    def __init__(self, levels: list[Level], per_cell: list[int]) -> None:
        """Take the incoming `levels`, and in `per_cell` the number of anchors on a cell of each."""
        super().__init__()
        if any(level.pooled for level in levels):
            raise IncompatibleStageError("pooled features have no cells to centre anchors on. Use the `image` anchor.")
        self.levels = levels
        self.per_cell = per_cell

    @abstractmethod
    def shapes(self, index: int, view: Size) -> Tensor:
        """Return the [anchors per cell, 2] widths and heights on level `index`, for a network input of size `view`."""

    def forward(self, grids: list[Size], view: Size) -> Tensor:
        anchors_by_level = []
        for index, (level, grid) in enumerate(zip(self.levels, grids, strict=True)):
            centres = level.compute_centres(grid)[:, None]
            anchors = create_centred_boxes(centres, self.shapes(index, view))
            anchors_by_level.append(anchors.reshape(-1, 4))
        return torch.cat(anchors_by_level)
