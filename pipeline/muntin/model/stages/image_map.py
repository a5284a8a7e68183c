"""Heads that predict a map of the whole network input beside their outputs at each anchor."""

from abc import abstractmethod
from typing import NamedTuple

from torch import Tensor
from torch.nn import functional

from muntin.model.boxes import box_sizes
from muntin.model.stages.head import Head
from muntin.model.targets import Loss, Matches, Targets


class ImageMap(NamedTuple):
    """A head's image-level output, with its position."""

    values: Tensor
    """[B, C, h, w], in float32. B is 1 in prediction."""
    region: Tensor
    """[4]: the box that `values` covers, in the anchors' coordinates. It shifts and scales with the anchors."""

    def sample(self, points: Tensor) -> Tensor:
        """Interpolate the map bilinearly at [B, P, Q, 2] `points` (x, y), and return [B, C, P, Q].

        `points` are in the anchors' coordinates. One outside `region` takes the value at the nearest border.
        """
        grid = 2 * (points - self.region[:2]) / box_sizes(self.region) - 1
        return functional.grid_sample(self.values, grid, padding_mode="border", align_corners=False)


class ImageMapHead(Head):
    """A head that also predicts one map for each network input, such as YOLACT's prototypes.

    `fields` declares what `decode` and `decode_image_map` return together. List this class after any other base, as in
    `class Masks(ConvolutionalHead, ImageMapHead)`, because its `decode` and `loss` are only empty defaults.

    The window must give one network input for an image, or be a `Tiling`.
    """

    image_map_stride: int
    """The side of a cell of the map, in pixels of the network input."""

    @abstractmethod
    def compute_image_map(self, maps: list[Tensor]) -> Tensor:
        """Compute the [B, C, H / `image_map_stride`, W / `image_map_stride`] map from the feature `maps`."""

    @abstractmethod
    def decode_image_map(
        self, image_map: ImageMap, preds: Tensor, anchors: Tensor, fields: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        """Compute those [n, ...] fields of the final detections that depend on the map. It runs after `rescore`.

        Under `predict.mirror` it is called for each view, with that view's own outputs, and the results are averaged.

        Args:
            image_map: The map of the image, or of one tile.
            preds: The [n, width] raw outputs of the final detections.
            anchors: Their [n, 4] anchors, in pixels of the image.
            fields: Their final fields from all heads, including `boxes`.
        """

    @abstractmethod
    def compute_image_map_loss(
        self, image_map: ImageMap, preds: Tensor, anchors: Tensor, targets: Targets, matches: Matches
    ) -> dict[str, Loss]:
        """Compute the losses that depend on the batch's `image_map`, by name. The other arguments are as in `loss`."""

    def mirror_image_map(self, values: Tensor) -> Tensor:
        """Convert the [B, C, h, w] map `values` to the map of the horizontally flipped image, for `predict.mirror`.

        Override it if a channel holds a horizontal direction.
        """
        return values.flip(-1)

    def locate_image_map(self, values: Tensor) -> ImageMap:
        """Pair the [B, C, h, w] map `values` with the region that it covers, in pixels of the network input."""
        row_count, column_count = values.shape[2:]
        stride = self.image_map_stride
        # Sizes multiply constant tensors, because a tensor that is built from a size would fix it in the trace.
        right = values.new_tensor([0, 0, stride, 0]) * column_count
        bottom = values.new_tensor([0, 0, 0, stride]) * row_count
        return ImageMap(values, right + bottom)

    def decode(self, preds: Tensor, anchors: Tensor) -> dict[str, Tensor]:
        return {}

    def loss(self, preds: Tensor, anchors: Tensor, targets: Targets, matches: Matches) -> dict[str, Loss]:
        return {}
