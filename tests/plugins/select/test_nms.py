import numpy as np
import torch

from muntin_plugins.select.nms import Nms
from support.structures import make_task

KEPT_BOX = [0, 0, 10, 10]
OVERLAPPING_BOX = [0, 0, 10, 12.5]


def refine_first_box(vote):
    other_class_box = [0, 0, 11, 10]
    distant_box = [6, 0, 16, 10]
    boxes = torch.tensor([KEPT_BOX, OVERLAPPING_BOX, other_class_box, distant_box, KEPT_BOX])
    scores = torch.tensor([[0.64, 0], [0.25, 0], [0, 0.9], [0.5, 0], [0, 0]])
    return Nms(make_task(2), 9, vote=vote).refine(torch.tensor([0]), torch.tensor([0]), boxes, scores)


def test_voting_averages_only_overlapping_boxes_of_the_same_class():
    weights = [0.8 * 0.5, 0.5 * 0.3]  # The square root of the score, times the IoU beyond 0.5.
    expected = np.average([KEPT_BOX, OVERLAPPING_BOX], 0, weights)
    np.testing.assert_allclose(refine_first_box(vote=True), [expected], atol=0.01)


def test_box_is_unchanged_without_voting():
    assert refine_first_box(vote=False).tolist() == [KEPT_BOX]
