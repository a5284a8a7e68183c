"""The description of a feature map, which each stage passes to the next at construction."""

from dataclasses import dataclass

import torch
from torch import Tensor

Size = tuple[int, int]
"""Height and width, as in a tensor's shape."""


@dataclass(frozen=True)
class Level:
    """The metadata of one feature map. Lengths are in pixels of the network input."""

    channels: int
    stride: int
    offset: float
    """The position of the first cell's centre."""
    window: int | None = None
    """The side of a cell's receptive field, if that never includes padding."""
    pooled: bool = False
    """Whether the map is a single cell that represents the whole input."""

    def compute_centres(self, grid: Size) -> Tensor:
        """Compute the [height * width, 2] x, y of the cells of a map of size `grid`, in row-major order."""
        row_count, column_count = grid
        ys = torch.arange(row_count, dtype=torch.float32) * self.stride + self.offset
        xs = torch.arange(column_count, dtype=torch.float32) * self.stride + self.offset
        return torch.stack(torch.meshgrid(xs, ys, indexing="xy"), dim=-1).reshape(-1, 2)


IMAGE_LEVEL = Level(channels=3, stride=1, offset=0.5, window=1)
"""The RGB image, which is the input of the first `features` stage."""
