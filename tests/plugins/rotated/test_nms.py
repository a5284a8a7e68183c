"""Rotated suppression, against greedy NMS on shapely's overlaps."""

import numpy as np
import pytest
import torch
from shapely import Polygon

from muntin import IncompatibleStageError, RotatedBox
from muntin_plugins.rotated import nms
from support.rotated_boxes import compute_reference_iou, sample_rectangles


def apply_greedy_nms(corners, scores, labels, max_iou):
    """Return the indices that greedy NMS keeps, by descending score."""
    polygons = list(map(Polygon, corners))
    kept_indices = []
    for index in np.argsort(-scores):
        neighbours = [polygons[kept] for kept in kept_indices if labels[kept] == labels[index]]
        neighbours = filter(polygons[index].intersects, neighbours)
        if all(compute_reference_iou(polygon, polygons[index]) <= max_iou for polygon in neighbours):
            kept_indices.append(index)
    return kept_indices


@pytest.mark.parametrize("seed", range(3))
def test_suppression_equals_greedy_nms_at_any_block_size(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    corners = sample_rectangles(rng, 150)
    scores = rng.random(150)
    labels = rng.integers(2, size=150)
    expected = apply_greedy_nms(corners, scores, labels, 0.4)[:60]
    boxes = torch.tensor(RotatedBox().extents(corners)).float()
    for block_size in (7, 600):
        monkeypatch.setattr(nms, "MAX_PAIRS_PER_BLOCK", 600 * block_size)
        actual = nms.RotatedNms(60)(
            boxes, torch.tensor(scores).float(), torch.tensor(labels), corners=torch.tensor(corners).float()
        )
        assert actual.tolist() == expected


def test_excessive_max_detections_is_rejected():
    with pytest.raises(IncompatibleStageError, match=r"6000.*6001") as caught:
        nms.RotatedNms(6001)
    assert caught.value.key == "predict.max_detections"
