"""The records that pass between the steps of a `Detector`."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from muntin.model.stages import ImageMap


class RawOutputs(NamedTuple):
    """The network's outputs for the V inputs (views) that were cropped from one canvas."""

    preds: Tensor
    """[V, N, D]: the raw outputs at each anchor."""
    anchors: Tensor
    """[N, 4], in pixels of a view."""
    origins: Tensor
    """[V, 2]: the top left corner of each view on the canvas."""
    scaled_size: Tensor
    """[2]: the width and height that the image was resized to."""
    image_maps: tuple[Tensor, ...] = ()
    """[V, C, h, w] for each of `Network.image_map_heads`."""

    @classmethod
    def unflatten(cls, tensors: Sequence[Tensor]) -> RawOutputs:
        """Rebuild the record from the `tensors` that `flatten` returned."""
        preds, anchors, origins, scaled_size, *image_maps = tensors
        return cls(preds, anchors, origins, scaled_size, tuple(image_maps))

    def flatten(self) -> list[Tensor]:
        """Return all tensors as one list, for tracing."""
        return [self.preds, self.anchors, self.origins, self.scaled_size, *self.image_maps]

    def cpu(self) -> RawOutputs:
        """Return a copy whose tensors are on the CPU."""
        return self.unflatten([tensor.cpu() for tensor in self.flatten()])

    def select_view(self, index: int) -> RawOutputs:
        """Return the outputs of view `index` alone, with V = 1."""
        view = slice(index, index + 1)
        image_maps = tuple(values[view] for values in self.image_maps)
        return RawOutputs(self.preds[view], self.anchors, self.origins[view], self.scaled_size, image_maps)


class Predictions(NamedTuple):
    """All R predictions of an image or a tile, in pixels of the image, before any threshold."""

    preds: Tensor
    """[R, D]: the raw outputs."""
    anchors: Tensor
    """[R, 4]"""
    boxes: Tensor
    """[R, 4], clipped to the image."""
    scores: Tensor
    """[R, classes]"""
    image_maps: tuple[ImageMap, ...] = ()
    """One for each of `Network.image_map_heads`."""
