import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from muntin import IncompatibleStageError
from muntin.model import Features, Level

_RECEPTIVE_FIELD = 14
_POOLED_SIDE = 5  # The side of one window's map after the convolution and the pooling.


class Overfeat(Features):
    """The 14-pixel classifier, whose dense layers also run as convolutions (Sermanet et al., 2014).

    Args:
        widths: The channels of the 5x5 convolution, and the units of the two dense layers.
    """

    def __init__(
        self, levels: list[Level], *, widths: tuple[PositiveInt, PositiveInt, PositiveInt] = (16, 400, 400)
    ) -> None:
        super().__init__()
        if [level.stride for level in levels] != [1]:
            raise IncompatibleStageError("it works on the image itself, so it must be the first of `features`.")
        conv_channels, first_units, second_units = widths
        self.conv = nn.Conv2d(levels[0].channels, conv_channels, 5)
        self.first = nn.Linear(conv_channels * _POOLED_SIDE**2, first_units)
        self.second = nn.Linear(first_units, second_units)
        for layer in (self.conv, self.first, self.second):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
        self.levels = [Level(second_units, stride=2, offset=_RECEPTIVE_FIELD / 2, window=_RECEPTIVE_FIELD)]

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        """Compute one map from the images in `maps`, with a cell for every 14x14 window at stride 2."""
        images = maps[0]
        if images.shape[2:] == (_RECEPTIVE_FIELD, _RECEPTIVE_FIELD):  # Both forms agree, and the dense one is faster.
            return [self._run_dense(images)[..., None, None]]
        return [self._run_convolutional(images)]

    def _run_dense(self, crops: Tensor) -> Tensor:
        """Compute [B, units] features of [B, 3, 14, 14] `crops`, with the dense layers as matrix products."""
        hidden = self.first(self._convolve_and_pool(crops).flatten(1)).relu()
        features: Tensor = self.second(hidden).relu()
        return features

    def _run_convolutional(self, images: Tensor) -> Tensor:
        """Compute `_run_dense` of every window of [B, 3, H, W] `images` in one pass, as [B, units, h, w]."""
        # These maps take 400 bytes a pixel, so each copy or change of layout costs as much as the arithmetic.
        pooled = self._convolve_and_pool(images).contiguous(memory_format=torch.channels_last)
        hidden = _apply_as_convolution(self.first, pooled, _POOLED_SIDE).relu_()
        return _apply_as_convolution(self.second, hidden, 1).relu_()

    def _convolve_and_pool(self, images: Tensor) -> Tensor:
        """Rescale `images` from 0..1 to -2..2, and apply the 5x5 convolution, ReLU and 2x2 max pooling."""
        return functional.max_pool2d(self.conv(4 * images - 2).relu(), 2)


def _apply_as_convolution(dense: nn.Linear, feature_map: Tensor, kernel_size: int) -> Tensor:
    """Apply the layer `dense` to every square patch of side `kernel_size` of `feature_map`."""
    kernels = dense.weight.view(dense.out_features, -1, kernel_size, kernel_size)
    return functional.conv2d(feature_map, kernels, dense.bias)
