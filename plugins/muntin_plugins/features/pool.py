import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from muntin.model import Features, Level


class Pool(Features):
    """Pool the coarsest map into a single cell that represents the whole image.

    Args:
        bins: Average over this many regions a side. One is plain global pooling, which discards positions.
        width: The channels of the cell.
    """

    def __init__(self, levels: list[Level], *, bins: PositiveInt = 4, width: PositiveInt = 256) -> None:
        super().__init__()
        coarsest_level = levels[-1]
        self._bin_count = bins
        self.dense = nn.Linear(coarsest_level.channels * bins**2, width)
        self.levels = [Level(width, coarsest_level.stride, coarsest_level.offset, pooled=True)]

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        """Average the last of `maps` over each bin, and apply the dense layer. Return one [B, width, 1, 1] map."""
        coarsest_map = maps[-1]
        row_weights = self._compute_bin_weights(coarsest_map.shape[2]).to(coarsest_map)
        column_weights = self._compute_bin_weights(coarsest_map.shape[3]).to(coarsest_map)
        pooled = row_weights @ coarsest_map @ column_weights.T
        return [self.dense(pooled.flatten(1)).relu()[..., None, None]]

    def _compute_bin_weights(self, cell_count: int) -> Tensor:
        """Compute the [bins, `cell_count`] fraction of each bin that each cell covers, along one axis.

        This replaces adaptive pooling, which cannot be exported with a dynamic input size.
        """
        ones = torch.ones(cell_count)
        cell_length = self._bin_count / ones.sum()
        cell_starts = (ones.cumsum(0) - 1) * cell_length - torch.arange(self._bin_count)[:, None]
        return (cell_starts + cell_length).clamp(0, 1) - cell_starts.clamp(0, 1)
