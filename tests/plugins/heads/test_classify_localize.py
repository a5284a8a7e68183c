import math
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from muntin.model import Matches
from muntin_plugins.heads.classify_localize import ClassifyLocalize
from support.heads import (
    ANCHORS,
    GRID,
    LEVELS,
    assert_decoding_commutes,
    assert_empty_image_lowers_scores,
    fit_preds,
    make_targets,
    sum_losses,
)
from support.structures import make_objects, make_task

PRESENCES = ["p_c", "background", "classes"]
BOX_ENCODINGS = ["fractions", "sides", "distributions", "none"]
LOSSES = ["squared", "mixed", "ciou"]
# Twelve combinations that hold every pair of values of two settings.
PAIRWISE_SETTINGS = [
    (presence, box, LOSSES[(presence_index + box_index) % 3])
    for (presence_index, presence), (box_index, box) in product(enumerate(PRESENCES), enumerate(BOX_ENCODINGS))
]
CAR_VECTOR = torch.tensor([[1, 0.5, 0.7, 0.3, 0.45, 0, 1, 0]])
BACKGROUND_VECTOR = torch.tensor([[0.0] + [math.nan] * 7])


def create_head(**settings):
    return ClassifyLocalize(LEVELS, GRID, make_task(class_count=3), **settings)


def test_width_matches_the_reference_vectors():
    assert create_head(presence="background", box="none").width == 4
    assert create_head().width == 8


def test_target_vector_has_the_height_before_the_width():
    anchors = torch.tensor([[0.0, 0, 200, 100]])
    box = [55, 55, 145, 85]
    targets = make_targets(make_objects([box], [1]))
    matches = Matches(torch.tensor([[0]]), torch.ones(1, 1))
    head = create_head()
    np.testing.assert_allclose(head.encode_targets(anchors, targets, matches)[0], CAR_VECTOR, atol=1e-6)
    np.testing.assert_allclose(head.decode(CAR_VECTOR, anchors)["boxes"][0], box, atol=1e-4)


def test_squared_loss_equals_its_formula():
    head = create_head(loss="squared")
    preds = torch.tensor([[0.8, 0.4, 0.7, 0.5, 0.45, 0.1, 0.7, 0.2]])
    expected = 0.04 + 0.01 + 0.04 + 0.01 + 0.09 + 0.04
    assert sum_losses(head.compute_losses(preds, CAR_VECTOR)) == pytest.approx(expected)
    assert sum_losses(head.compute_losses(preds, BACKGROUND_VECTOR)) == pytest.approx(0.64)


def test_mixed_loss_equals_its_formula():
    head = create_head(loss="mixed")
    preds = torch.tensor([[2.0, 0.4, 0.7, 0.5, 0.45, 1, 3, 0]])
    expected = math.log(1 + math.exp(-2)) + 0.05 - math.log(math.exp(3) / (math.exp(1) + math.exp(3) + 1))
    assert sum_losses(head.compute_losses(preds, CAR_VECTOR)) == pytest.approx(expected)
    assert sum_losses(head.compute_losses(preds, BACKGROUND_VECTOR)) == pytest.approx(math.log(1 + math.exp(2)))


@pytest.mark.parametrize("loss", LOSSES)
def test_nan_targets_of_background_reach_no_gradient(loss):
    preds = torch.ones(1, 8, requires_grad=True)
    sum_losses(create_head(loss=loss).compute_losses(preds, BACKGROUND_VECTOR)).backward()
    assert preds.grad[0, 0] > 0
    assert preds.grad[0, 1:].tolist() == [0] * 7


def test_background_scores_are_a_softmax_with_background_last():
    scores = create_head(presence="background", box="none").score(torch.tensor([1.0, 2, 3, 4]).log())
    np.testing.assert_allclose(scores, [0.1, 0.2, 0.3], atol=1e-6)


@pytest.mark.parametrize(("presence", "box"), [("p_c", "fractions"), ("classes", "sides"), ("p_c", "distributions")])
@given(scale=st.floats(0.1, 10), x=st.floats(-500, 500), y=st.floats(-500, 500))
def test_decoding_commutes_with_shifting_and_scaling_the_anchors(presence, box, scale, x, y):
    assert_decoding_commutes(create_head(presence=presence, box=box), scale, x, y)


@pytest.mark.parametrize(("presence", "box", "loss"), list(product(PRESENCES, BOX_ENCODINGS, LOSSES)))
def test_empty_image_lowers_the_scores(presence, box, loss):
    assert_empty_image_lowers_scores(create_head(presence=presence, box=box, loss=loss))


@pytest.mark.parametrize(("presence", "box", "loss"), PAIRWISE_SETTINGS)
def test_minimising_the_loss_gives_the_object(presence, box, loss):
    head = create_head(presence=presence, box=box, loss=loss)
    preds = fit_preds(head, make_objects([[18, 10, 40, 39]], [2]), {27: 0})
    assert (head.score(preds) > 0.5).nonzero().tolist() == [[27, 2]]
    if box != "none":
        np.testing.assert_allclose(head.decode(preds, ANCHORS)["boxes"][27], [18, 10, 40, 39], atol=0.2)
