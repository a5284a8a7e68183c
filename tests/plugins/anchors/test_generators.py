"""The built-in anchor generators."""

import numpy as np
import torch

from muntin.model import IMAGE_LEVEL, Level
from muntin_plugins.anchors.grid import Grid
from muntin_plugins.anchors.multibox import Multibox
from muntin_plugins.anchors.window import WindowAnchors
from support.anchors import REFERENCE_ANCHOR_COUNT, REFERENCE_ANCHORS
from support.networks import assemble_network
from support.structures import make_task


def test_multibox_matches_reference_anchors():
    generator = Multibox([IMAGE_LEVEL], sizes=[(0.75, 0.5, 0.25)], ratios=(1, 2, 0.5))
    anchors = generator([(561, 728)], (561, 728))
    assert anchors.shape == (REFERENCE_ANCHOR_COUNT, 4)
    pixel_anchors = anchors.reshape(561, 728, 5, 4)[250, 250].numpy()
    np.testing.assert_allclose(pixel_anchors, REFERENCE_ANCHORS, atol=0.011)
    np.testing.assert_allclose(pixel_anchors[0] / [728, 561, 728, 561], [0.06, 0.07, 0.63, 0.82], atol=0.005)


def test_ssd_preset_has_default_boxes_on_five_levels():
    network = assemble_network("ssd", make_task(), {"model.features.0.name": "test_resnet"}).eval()
    predictions, anchors = network(torch.zeros(1, 3, 256, 256))
    anchor_counts = [4 * grid_size**2 for grid_size in (32, 16, 8, 4, 2)]
    assert predictions.shape[1] == len(anchors) == sum(anchor_counts)
    sizes = [(0.2, 0.272), (0.37, 0.447), (0.54, 0.619), (0.71, 0.79), (0.88, 0.961)]
    strides = [8, 16, 32, 64, 128]
    for level_anchors, (size, extra_size), stride in zip(anchors.split(anchor_counts), sizes, strides, strict=True):
        expected_shapes = [
            (size, size),
            (extra_size, extra_size),
            (size * 2**0.5, size / 2**0.5),
            (size / 2**0.5, size * 2**0.5),
        ]
        top_lefts, bottom_rights = level_anchors[:4].split(2, dim=1)
        np.testing.assert_allclose((bottom_rights - top_lefts) / 256, expected_shapes, atol=1e-6)
        np.testing.assert_allclose((bottom_rights + top_lefts) / 2, stride / 2, atol=1e-4)


def test_grid_orders_anchors_by_level_y_x():
    anchors = Grid([Level(1, 8, 4), Level(1, 16, 8)], span=1)([(2, 2), (1, 1)], (16, 16))
    assert anchors.tolist() == [[0, 0, 8, 8], [8, 0, 16, 8], [0, 8, 8, 16], [8, 8, 16, 16], [0, 0, 16, 16]]


def test_window_anchors_take_their_stride_from_the_features():
    anchors = WindowAnchors([Level(1, stride=2, offset=7, window=14)])([(8, 8)], (28, 28))
    assert anchors[[0, 1, -1]].tolist() == [[0, 0, 14, 14], [2, 0, 16, 14], [14, 14, 28, 28]]
