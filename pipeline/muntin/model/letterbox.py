"""Resizing and padding in PyTorch. `muntin.onnx_export.letterbox` computes the same pixels in ONNX."""

import torch
from torch import Tensor
from torch.nn import functional

from muntin.io.images import PADDING
from muntin.model.stages import Canvas

WEIGHT_SUM = 128
"""The sum of the filter's integer weights. Division by a power of two is exact."""


def letterbox_image(image: Tensor, canvas: Canvas) -> Tensor:
    """Resize and pad a uint8 [H, W, 3] `image` to the sizes in `canvas`. Return float [1, 3, h, w], from 0 to 255."""
    width, height = canvas.scaled_size.tolist()
    right_padding, bottom_padding = (canvas.padded_size - canvas.scaled_size).tolist()
    resized = _resize_first_axis(image, height)
    resized = _resize_first_axis(resized.transpose(0, 1), width)
    batch = resized.permute(2, 1, 0)[None].float()
    return functional.pad(batch, (0, right_padding, 0, bottom_padding), value=PADDING)


def _resize_first_axis(pixels: Tensor, target_length: int) -> Tensor:
    """Resize uint8 [L, M, 3] `pixels` to [`target_length`, M, 3], to within two grey levels of Pillow's bilinear."""
    source_length = len(pixels)
    if source_length == target_length:
        return pixels
    indices, weights = _compute_filter_taps(source_length, target_length)
    weighted_sum = torch.zeros(target_length, *pixels.shape[1:])
    for tap_weights, tap_indices in zip(weights.T, indices.T, strict=True):
        weighted_sum += tap_weights[:, None, None] * pixels[tap_indices]
    return (weighted_sum / WEIGHT_SUM).round().to(torch.uint8)


def _compute_filter_taps(source_length: int, target_length: int) -> tuple[Tensor, Tensor]:
    """Compute the source indices and the integer weights of an antialiasing triangle filter.

    Both are [`target_length`, taps], and each row of weights sums to `WEIGHT_SUM`.
    """
    # In units of 1 / (2 * target_length) source pixels, all distances are integers.
    radius = 2 * max(source_length, target_length)
    target_centres = (2 * torch.arange(target_length)[:, None] + 1) * source_length
    first_indices = ((target_centres - radius) // (2 * target_length)).clamp(min=0)
    indices = first_indices + torch.arange(radius // target_length + 2)
    distances = ((2 * indices + 1) * target_length - target_centres).abs()
    triangle = ((radius - distances).clamp(min=0) * (indices < source_length)).float()
    # Rounding the cumulative sum, and not each weight, keeps the total exact.
    cumulative_weights = (triangle.cumsum(1) / (triangle.sum(1, keepdim=True) / WEIGHT_SUM)).round()
    weights = cumulative_weights.diff(prepend=cumulative_weights.new_zeros(target_length, 1))
    return indices.clamp(max=source_length - 1), weights
