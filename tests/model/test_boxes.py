import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import complete_box_iou

from muntin.model import compute_complete_iou

BOXES = st.lists(st.floats(1, 100), min_size=4, max_size=4).map(
    lambda xywh: torch.tensor([[xywh[0], xywh[1], xywh[0] + xywh[2], xywh[1] + xywh[3]]])
)


@given(boxes1=BOXES, boxes2=BOXES)
def test_complete_iou_equals_torchvision(boxes1, boxes2):
    np.testing.assert_allclose(compute_complete_iou(boxes1, boxes2), complete_box_iou(boxes1, boxes2)[0], atol=1e-4)


def test_complete_iou_of_equal_boxes_is_one_with_finite_gradients():
    box = torch.tensor([600.0, 10, 601, 11], requires_grad=True)
    iou = compute_complete_iou(box, box.detach())
    iou.backward()
    assert iou.item() == 1
    assert box.grad.isfinite().all()
