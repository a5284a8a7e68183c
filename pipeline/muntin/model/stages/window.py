"""The base classes of the stages that plan how an image is resized and cut into network inputs."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from torch import Tensor, nn

from muntin.data.stages import BaseStage
from muntin.io.images import MAX_PIXELS


class Canvas(NamedTuple):
    """The plan for one letterboxed copy of the image. All tensors are int64, with x before y."""

    scaled_size: Tensor
    """[2]: the width and height that the image is resized to."""
    padded_size: Tensor
    """[2]: the width and height that it is then padded to, at the right and the bottom."""
    origins: Tensor
    """[V, 2]: the top left corner of each network input (view) that is cropped from it."""

    @classmethod
    def single_view(cls, scaled_size: Tensor, padded_size: Tensor) -> Canvas:
        """Create a canvas that is one network input as a whole."""
        return cls(scaled_size, padded_size, scaled_size.new_zeros(1, 2))


class Window(nn.Module, BaseStage, ABC):
    """The plan of the network inputs for an image. Wiring: `network`, and training's `input_size` and `input_scale`."""

    crop: int | None = None
    """The side of the square network inputs, in pixels. If None, each canvas is one input."""
    band_pixels: int | None = None
    """If set, a window classifier runs on horizontal bands of about this many pixels, which bounds its memory."""
    max_pixels: int = MAX_PIXELS
    """The area of the largest image that it accepts."""

    @abstractmethod
    def forward(self, size: Tensor) -> list[Canvas]:
        """Plan the canvases for an image of int64 [2] `size` (width, height).

        Use only tensor operations, because the plan is exported.
        """

    def smaller(self, factor: float) -> dict[str, Any]:
        """Return the settings that scale the network input by about `factor`, if any, for `muntin export --fastest`."""
        return {}


class Tiling(Window):
    """A window whose tiles are post-processed one at a time and then merged, so that memory stays bounded."""

    crop: int
    resizes: bool = True
    """Whether the image is ever resized. If not, the exported file only crops the tiles."""

    @abstractmethod
    def trusts(self, boxes: Tensor, tiles: Tensor, size: Tensor) -> Tensor:
        """Return a boolean [n] mask of the detections to keep. All arguments are in pixels of the image.

        Args:
            boxes: The [n, 4] boxes of the detections of all tiles.
            tiles: The [n, 4] region of the tile that gave each detection.
            size: The [2] width and height of the image.
        """

    def fragments(self, boxes: Tensor, scores: Tensor, labels: Tensor, tiles: Tensor, size: Tensor) -> Tensor | None:
        """Return a boolean [n] mask of the reliable detections that are only a part of another one.

        Return None if this window never gives any. `scores` and `labels` are [n], and the other arguments are as in
        `trusts`.
        """
        return None
