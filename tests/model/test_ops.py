"""The PyTorch form of top-k and non-maximum suppression, against which every export is verified."""

from unittest.mock import Mock

import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st

from muntin.model import apply_nms, select_top_k


def test_top_k_breaks_ties_by_lower_index():
    assert select_top_k(torch.tensor([0.2, 0.5, 0.5, 0.2]), 9).tolist() == [1, 2, 0, 3]


@given(seed=st.integers(0, 1000), box_count=st.integers(0, 60), iou=st.floats(0.1, 0.9))
def test_nms_equals_torchvision(seed, box_count, iou):
    torch.manual_seed(seed)
    corners = 40 * torch.rand(box_count, 2)
    boxes = torch.cat([corners, corners + 5 + 30 * torch.rand(box_count, 2)], 1)
    scores = torch.rand(box_count)
    labels = torch.randint(3, (box_count,))
    expected = torchvision.ops.batched_nms(boxes, scores, labels, iou)[:25]
    assert apply_nms(boxes - 50, scores, labels, 3, iou, 25).tolist() == expected.tolist()


@pytest.mark.parametrize("seed", range(3))
def test_nms_with_tied_scores_equals_a_greedy_loop(seed):
    generator = torch.Generator().manual_seed(seed)
    corners = torch.randint(12, (400, 2), generator=generator) * 5.0
    labels = torch.randint(3, (400,), generator=generator)
    scores = torch.randint(9, (400,), generator=generator) / 9
    boxes = torch.cat([corners, corners + 30], 1)
    expected = []
    for index in sorted(range(400), key=lambda index: -float(scores[index])):
        intersections = (30 - (corners[expected] - corners[index]).abs()).clamp(min=0).prod(1)
        ious = intersections / (1800 - intersections)
        if not ((ious > 0.45) & (labels[expected] == labels[index])).any():
            expected.append(index)
    for limit in (5, 40, 1000):
        assert apply_nms(boxes, scores, labels, 3, 0.45, limit).tolist() == expected[:limit]


def test_nms_keeps_an_iou_equal_to_the_threshold_as_onnx_does():
    boxes = torch.tensor([[0.0, 0, 16, 16], [4, 0, 20, 16]])
    assert apply_nms(boxes, torch.ones(2), torch.zeros(2).long(), 1, 0.6, 9).tolist() == [0, 1]


def test_nms_on_a_crowd_makes_one_pass_over_the_best_boxes(monkeypatch):
    nms = Mock(wraps=torchvision.ops.nms)
    monkeypatch.setattr("torchvision.ops.nms", nms)
    corners = 20.0 * torch.cartesian_prod(torch.arange(300), torch.arange(300))
    boxes = torch.cat([corners, corners + 12], 1)
    scores = torch.linspace(1, 0, len(boxes))
    assert apply_nms(boxes, scores, torch.zeros(len(boxes)).long(), 1, 0.6, 3000).tolist() == list(range(3000))
    assert [len(call.args[0]) for call in nms.call_args_list] == [6000]
