"""The base class of the `naive` and `convolutional` sliding windows."""

import math
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from muntin import IncompatibleStageError
from muntin.data import Survey
from muntin.model import Canvas, Network, Window

_MAX_SCALE = 4
Scales = Annotated[tuple[Annotated[float, Field(gt=0, le=_MAX_SCALE)], ...], Field(min_length=1)]

_MAX_OUTPUTS_PER_PIXEL = 2
_MAX_IMAGE_PIXELS = 50e6
_SCALE_STEP = 0.7
_MAX_SCALE_COUNT = 8
_ADVICE = "Use the `whole` window, or `tiled` to move a network like this one over a large image."


class NonLocalNetworkError(IncompatibleStageError):
    """The output of a cell depends on pixels outside its declared receptive field."""


class Sliding(Window):
    """A window that slides a window classifier over an image pyramid."""

    def __init__(
        self, network: Network, scales: Scales, stride: int | None = None, *, max_scaled_pixels: float = 5e6
    ) -> None:
        """Check that `network` can slide, and limit the size of the image.

        Args:
            network: A window classifier.
            scales: The factors by which the image is resized.
            stride: The pixels between windows. By default it is the network's stride.
            max_scaled_pixels: The limit on the total area of the resized images, for a network with few outputs.
        """
        super().__init__()
        self.receptive_field = _verify_receptive_field(network)
        self.stride = stride or network.levels[0].stride
        self._scales = scales
        # The predictions of all scales are in memory at once, and so are the resized images.
        outputs_per_window = max(len(network.get_column_names()) * network.anchors.per_cell[0], 8)
        max_area = max_scaled_pixels * min(1, _MAX_OUTPUTS_PER_PIXEL / outputs_per_window * self.stride**2)
        self.max_pixels = int(min(_MAX_IMAGE_PIXELS, max_area / sum(scale**2 for scale in scales)))

    @classmethod
    def suggest(cls, survey: Survey) -> dict[str, Any]:
        """Suggest `scales` at which the receptive field fits the middle 90% of the objects' sizes."""
        receptive_field = survey.receptive_field
        if not receptive_field:
            return {}
        min_side, max_side = np.quantile(survey.labels.objects.sizes.max(1), [0.05, 0.95])
        scale_count = min(_MAX_SCALE_COUNT, 1 + round(math.log(min_side / max_side, _SCALE_STEP)))
        scales = np.geomspace(receptive_field / min_side, receptive_field / max_side, scale_count).clip(max=_MAX_SCALE)
        rounded_scales = [float(f"{scale:.2g}") for scale in scales]
        return {"scales": list(dict.fromkeys(rounded_scales))}

    def forward(self, size: Tensor) -> list[Canvas]:
        """Plan one canvas for each scale of an image of `size`, padded to at least one window."""
        scaled_sizes = [(size.float() * scale).round().long().clamp(min=1) for scale in self._scales]
        return [Canvas.single_view(scaled, scaled.clamp(min=self.receptive_field)) for scaled in scaled_sizes]


@torch.no_grad()
def _verify_receptive_field(network: Network) -> int:
    """Return the side of the receptive field of `network`, after testing that a cell depends on nothing outside it.

    The test compares the middle cell of a random input of 3x3 cells with the output for that cell's crop.
    """
    if network.receptive_field is None:
        raise IncompatibleStageError(
            f"sliding needs features with one level and no padding or pooling, like `overfeat`. {_ADVICE}"
        )
    stride = network.levels[0].stride
    side = network.receptive_field + 2 * stride
    image = 255 * torch.rand(1, 3, side, side, generator=torch.Generator().manual_seed(0))
    preds, anchors, *_ = network(image)
    crop_preds, crop_anchors, *_ = network(image[..., stride:-stride, stride:-stride])

    anchors_per_cell = len(crop_anchors)
    middle_cell = slice(4 * anchors_per_cell, 5 * anchors_per_cell)
    if len(anchors) != 9 * anchors_per_cell or not torch.allclose(anchors[middle_cell], crop_anchors + stride):
        raise IncompatibleStageError(
            f"these anchors change with the size of the input, so they cannot slide. {_ADVICE}"
        )
    difference_between_cells = (preds[:, middle_cell] - preds[:, :anchors_per_cell]).abs().max()
    difference_from_crop = (preds[:, middle_cell] - crop_preds).abs().max()
    if difference_from_crop > 1e-3 * difference_between_cells + 1e-5:
        raise NonLocalNetworkError(
            "a cell of this network depends on more than its own window, as it does with padding (a head's "
            f"`depth`), GroupNorm or squeeze-excite. {_ADVICE}"
        )
    return network.receptive_field
