import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from muntin.data import ABSENT, UNLABELLED, VISIBLE
from muntin_plugins.heads.landmark import Landmark
from support.heads import (
    ANCHORS,
    GRID,
    LEVELS,
    assert_decoding_commutes,
    assert_empty_image_lowers_scores,
    fit_preds,
    make_matches,
    make_targets,
    sum_losses,
)
from support.structures import make_objects, make_task

METHODS = ["regress", "vote"]


def create_head(point_count=2, first=True, **settings):
    return Landmark(LEVELS, GRID, make_task(point_count=point_count), first=first, **settings)


def test_width_matches_the_reference_vector():
    assert create_head(64, method="regress", point_scores=False).width == 129


@pytest.mark.parametrize("method", METHODS)
@given(scale=st.floats(0.1, 10), x=st.floats(-500, 500), y=st.floats(-500, 500))
def test_decoding_commutes_with_shifting_and_scaling_the_anchors(method, scale, x, y):
    assert_decoding_commutes(create_head(method=method), scale, x, y)


@pytest.mark.parametrize("method", METHODS)
def test_empty_image_lowers_the_scores(method):
    assert_empty_image_lowers_scores(create_head(method=method))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("point_count", [1, 189])
def test_minimising_the_loss_gives_any_number_of_points(method, point_count):
    coordinates = np.random.default_rng(0).uniform(8, 56, (point_count, 2))
    points = np.insert(coordinates, 2, VISIBLE, axis=1)
    head = create_head(point_count, method=method)
    preds = fit_preds(head, make_objects([[8, 8, 56, 56]], landmarks=[points]), {27: 0})
    actual = head.refine(torch.tensor([27]), preds, ANCHORS)["landmarks"][0]
    np.testing.assert_allclose(actual[:, :2], coordinates, atol=0.1)
    assert actual[:, 2].min() > 0.8


def test_votes_stay_with_their_own_object_when_two_touch():
    points = np.array([[[6, 30, VISIBLE], [27, 33, VISIBLE]], [[37, 31, VISIBLE], [58, 29, VISIBLE]]])
    head = create_head()
    preds = fit_preds(head, make_objects([[2, 20, 32, 44], [32, 20, 62, 44]], landmarks=points), {25: 0, 30: 1})
    actual = head.refine(torch.tensor([25, 30]), preds, ANCHORS)["landmarks"]
    np.testing.assert_allclose(actual[..., :2], points[..., :2], atol=0.1)


@pytest.mark.parametrize("method", METHODS)
def test_absent_point_learns_a_low_score(method):
    head = create_head(method=method)
    objects = make_objects([[0, 8, 30, 56]], landmarks=[[[-9, 30, ABSENT], [20, 30, VISIBLE]]])
    preds = fit_preds(head, objects, {25: 0})
    absent_score, visible_score = head.refine(torch.tensor([25]), preds, ANCHORS)["landmarks"][0, :, 2]
    assert absent_score < 0.1
    assert visible_score > 0.8


@pytest.mark.parametrize(("method", "point_columns"), [("regress", [1, 2, 5]), ("vote", [1, 2, 5, 7, 9, 11])])
@pytest.mark.parametrize("coordinate", [0, math.nan])
def test_unlabelled_point_has_no_gradient(method, point_columns, coordinate):
    head = create_head(method=method)
    preds = torch.randn(1, len(ANCHORS), head.width, requires_grad=True)
    objects = make_objects([[8, 8, 56, 56]], landmarks=[[[coordinate, coordinate, UNLABELLED], [20, 30, VISIBLE]]])
    sum_losses(head.loss(preds, ANCHORS, make_targets(objects), make_matches({27: 0}))).backward()
    assert preds.grad.isfinite().all()
    assert (preds.grad[0].abs().sum(0) == 0).nonzero()[:, 0].tolist() == point_columns


@pytest.mark.parametrize(("margin", "expected_scores"), [(0.03, [0.9, 0.9, 0.45, 0]), (None, [0.9] * 4)])
def test_point_score_fades_outside_the_box(margin, expected_scores):
    head = create_head(4, first=False, margin=margin)
    points = torch.tensor([[[50, 50, 0.9], [310, 50, 0.9], [50, -24, 0.9], [50, 150, 0.9]]])
    fields = {"boxes": torch.tensor([[0.0, 0, 300, 100]]), "landmarks": points}
    fields |= head.rescore(fields, torch.tensor([[0.0, 0, 32, 32]]))
    assert fields["landmarks"][0, :, 2].tolist() == pytest.approx(expected_scores, abs=0.04)
    assert fields["landmarks"][..., :2].equal(points[..., :2])
