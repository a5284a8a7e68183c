"""The encoding of a rotated box relative to an anchor."""

import numpy as np
import pytest
import torch

from muntin_plugins.rotated import build_corners
from muntin_plugins.rotated.box_coder import build_corners_from_axes, decode_axes, encode_corners
from muntin_plugins.rotated.polygons import compute_rotated_iou


@pytest.mark.parametrize("height", [10, 39.9, 40, 40.1])
def test_encoding_is_continuous_independent_of_corner_order_and_invertible(height):
    degrees = np.arange(0, 361, 0.5)
    corners = torch.tensor(build_corners(np.array([[20, 12]]), np.array([[40, height]]), degrees)).float()
    anchors = torch.tensor([0.0, 0, 32, 32]).expand(len(corners), 4)
    codes = encode_corners(corners, anchors)
    assert codes.diff(dim=0).abs().max() < 0.04
    for reordered_corners in (corners.roll(1, 1), corners.flip(1)):
        torch.testing.assert_close(encode_corners(reordered_corners, anchors), codes, atol=1e-4, rtol=0)
    decoded_corners = build_corners_from_axes(*decode_axes(codes, anchors))
    assert compute_rotated_iou(decoded_corners, corners).min() > 0.999
