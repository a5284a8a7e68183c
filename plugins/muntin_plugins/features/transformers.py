"""Adapting a plain vision transformer to give feature maps at several strides."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional

_TOKEN_STRIDE = 16


class PlainTransformer(nn.Module):
    """A timm transformer with one scale, as a simple feature pyramid (ViTDet; Li et al., 2022).

    The image is resized so that a patch covers 16 of its pixels, and the last layer is resampled to each stride.
    """

    strides = (_TOKEN_STRIDE // 2, _TOKEN_STRIDE, 2 * _TOKEN_STRIDE)

    def __init__(self, model: Any, patch_size: int) -> None:
        super().__init__()
        self.model = model
        self.pretrained_cfg = model.pretrained_cfg
        self._patch_size = patch_size

    def forward(self, images: Tensor) -> list[Tensor]:
        """Compute one map for each of `strides` from normalised [B, 3, H, W] `images`."""
        if self._patch_size != _TOKEN_STRIDE:
            size = [side // _TOKEN_STRIDE * self._patch_size for side in images.shape[2:]]
            images = functional.interpolate(images, size, mode="bilinear")
        (tokens,) = self.model.forward_intermediates(images, 1, norm=True, intermediates_only=True)
        return [
            functional.interpolate(tokens, scale_factor=2, mode="bilinear"),
            tokens,
            functional.avg_pool2d(tokens, 2),
        ]
