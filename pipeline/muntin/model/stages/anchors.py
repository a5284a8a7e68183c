"""The base class of anchor generators."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray
from torch import Tensor, nn

from muntin.data.stages import BaseStage
from muntin.model.stages.levels import Size


class Anchors(nn.Module, BaseStage, ABC):
    """An anchor generator. Wiring: `levels`."""

    per_cell: list[int]
    """The number of anchors on a cell of each level."""
    span: float | None = None
    """The side of an anchor in strides, if every cell has one square anchor of that side."""
    follow_view: bool = False
    """Whether the anchors scale with the network input, which must then always be the same square."""

    @abstractmethod
    def forward(self, grids: list[Size], view: Size) -> Tensor:
        """Generate [N, 4] anchors in pixels of the network input, ordered by level, y, x and anchor.

        Args:
            grids: The height and width of each feature map, in cells.
            view: The height and width of the network input, in pixels.
        """

    def fit(self, sides: NDArray[Any], mean_iou: Callable[[dict[str, Any]], float]) -> dict[str, Any]:
        """Search for settings of this stage that fit the objects, for `muntin anchors --fit`.

        Args:
            sides: The square root of each object's area, as a fraction of the network input's side.
            mean_iou: The objective to maximise: it maps settings to the objects' mean IoU with their best anchors.
        """
        raise NotImplementedError

    @property
    def can_fit(self) -> bool:
        """Whether the subclass implements `fit`."""
        return type(self).fit is not Anchors.fit
