import pytest
import torch

from muntin.model import BACKGROUND, IGNORED, Level
from muntin.training.losses import mask_ignored_regions
from muntin_plugins.anchors.grid import Grid
from muntin_plugins.assigners.iou import Iou
from muntin_plugins.assigners.task_aligned import TaskAligned
from support.heads import make_targets
from support.structures import make_objects

ANCHORS = Grid([Level(1, 10, 5)], span=1)([(1, 6)], (10, 60))  # Six 10-pixel squares in a row.
BG = BACKGROUND


def match_anchors(assigner, *objects_by_image, boxes=ANCHORS, scores=(0.5,) * 6):
    """Run `assigner` on `ANCHORS`, which predict `boxes` and `scores` in every image."""
    targets = make_targets(*objects_by_image)
    batch_size = len(objects_by_image)
    batch_scores = torch.tensor(scores).expand(batch_size, 6)[..., None]
    matches = assigner(ANCHORS, boxes.expand(batch_size, 6, 4), batch_scores, targets)
    return mask_ignored_regions(matches, ANCHORS, targets)


def test_iou_matches_by_overlap_and_uses_it_as_the_soft_target():
    matches = match_anchors(Iou(soft=True, rescue=False), make_objects([[10, 0, 20, 8], [40, 0, 50, 4]]))
    assert matches.objects.tolist() == [[BG, 0, BG, BG, BG, BG]]
    assert matches.weights[0].tolist() == pytest.approx([0, 0.8, 0, 0, 0, 0])


def test_iou_with_square_matches_a_thin_object():
    matches = match_anchors(Iou(square=True, rescue=False), make_objects([[14, 0, 16, 10]]))
    assert matches.objects.tolist() == [[BG, 0, BG, BG, BG, BG]]


def test_iou_keeps_the_negatives_with_the_highest_scores():
    scores = [0.9, 0.1, 0.8, 0.2, 0.7, 0.3]
    matches = match_anchors(Iou(hard_negatives=2), make_objects([[0, 0, 10, 10]]), scores=scores)
    assert matches.objects.tolist() == [[0, IGNORED, BG, IGNORED, BG, IGNORED]]


def test_task_aligned_matches_the_best_predictions_inside_the_object():
    boxes = torch.tensor([[0.0, 0, width, 10] for width in (10, 32, 16, 24, 40, 40)])
    matches = match_anchors(TaskAligned(rows=2), make_objects([[0, 0, 40, 10]]), boxes=boxes)
    assert matches.objects.tolist() == [[BG, 0, BG, 0, BG, BG]]
    assert matches.weights[0].tolist() == pytest.approx([0, 0.8, 0, 0.8 * (0.6 / 0.8) ** 6, 0, 0])


@pytest.mark.parametrize("assigner", [Iou(), TaskAligned()])
def test_assigner_matches_an_object_that_no_anchor_overlaps_well(assigner):
    matches = match_anchors(assigner, make_objects([[31, 1, 32, 2]]), make_objects([]))
    assert matches.objects.tolist() == [[BG, BG, BG, 0, BG, BG], [BG] * 6]
    assert matches.weights[0, 3] > 0


@pytest.mark.parametrize("assigner", [Iou(), TaskAligned()])
def test_crowd_region_is_neither_positive_nor_background(assigner):
    matches = match_anchors(assigner, make_objects([[0, 0, 10, 10], [0, 0, 30, 10]], ignored=[False, True]))
    assert matches.objects.tolist() == [[0, IGNORED, IGNORED, BG, BG, BG]]
