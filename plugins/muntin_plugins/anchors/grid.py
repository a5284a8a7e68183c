import torch
from pydantic import PositiveFloat
from torch import Tensor

from muntin.model import CellAnchors, Level, Size


class Grid(CellAnchors):
    """One square on each cell, as the reference point of an anchor-free detector such as FCOS.

    Args:
        span: The square's side, in strides.
    """

    span: float

    def __init__(self, levels: list[Level], *, span: PositiveFloat = 4.0) -> None:
        super().__init__(levels, per_cell=[1] * len(levels))
        self.span = span

    def shapes(self, index: int, view: Size) -> Tensor:
        """Return the [1, 2] width and height of the square on level `index`, in pixels."""
        return torch.full((1, 2), self.span * self.levels[index].stride)
