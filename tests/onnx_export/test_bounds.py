"""The limits on the accuracy that INT8 and `--fastest` may lose."""

import math

import pytest

from muntin import InvalidArgumentError
from muntin.evaluation.changes import Change, compare_evaluations
from muntin.onnx_export.bounds import AccuracyBounds
from support.evaluations import make_angle_results, make_crowd_results, make_evaluation, make_results

BOUNDS = AccuracyBounds(max_ap_loss=0.01, max_error_growth=0.05)


def list_violated_measures(results_before, results_after, **predict):
    baseline = make_evaluation(results_before, **predict)
    changes = compare_evaluations(baseline, baseline.with_results(results_after))
    return [change.name for change in BOUNDS.find_violations(changes)]


@pytest.mark.parametrize(("ap", "error", "expected"), [(0.495, 4.1, []), (0.48, 4, ["AP"]), (0.6, 4.3, ["error_px"])])
def test_bounds_cover_ap_and_mean_error(ap, error, expected):
    changes = [Change("AP", "AP", 0.5, ap), Change("error_px", "error", 4, error)]
    assert [change.name for change in BOUNDS.find_violations(changes)] == expected


def test_bounds_cover_angles():
    before, after = (make_angle_results([0] * 20, [degrees] * 20) for degrees in (1, 2))
    assert list_violated_measures(before, after) == ["angle_error_degrees"]


@pytest.mark.parametrize(("lowered_count", "expected"), [(1, []), (10, ["F1"])])
def test_bounds_cover_scores_that_fall_below_inherited_threshold(lowered_count, expected):
    before = make_results([([(0, 0)], [(0, 0, 0.6)])] * 20, 1)
    after = make_results([([(0, 0)], [(0, 0, 0.4 if index < lowered_count else 0.6)]) for index in range(20)], 1)
    assert list_violated_measures(before, after, min_score=0.5) == expected


def test_bounds_cover_uncapped_ap_in_crowded_images():
    assert "AP_uncapped" in list_violated_measures(make_crowd_results(300), make_crowd_results(250))


@pytest.mark.parametrize(
    ("change", "image_count", "is_possible"),
    [
        pytest.param(Change("error", "error", 4, 4.1, [0.05, 0.15]), 50, False, id="error interval within"),
        pytest.param(Change("error", "error", 4, 4.1, [-0.1, 0.3]), 50, True, id="error interval beyond"),
        pytest.param(Change("error", "error", 4, 4.05), 5, False, id="twice the error loss within"),
        pytest.param(Change("error", "error", 4, 4.15), 5, True, id="twice the error loss beyond"),
        pytest.param(Change("AP", "AP", 0.5, 0.5, [0, 0]), 60, False, id="one more image within"),
        pytest.param(Change("AP", "AP", 0.5, 0.5, [0, 0]), 40, True, id="one more image beyond"),
        pytest.param(Change("AP", "AP", 0.5, 0.6), 5, True, id="AP without interval"),
        pytest.param(Change("F1", "rate", 0.5, 0.5, [-0.2, 0.2]), 50, False, id="rate"),
    ],
)
def test_possible_violation_follows_worst_loss(change, image_count, is_possible):
    assert BOUNDS.find_violations([change]) == []
    assert bool(BOUNDS.find_possible_violations([change], image_count)) == is_possible


@pytest.mark.parametrize("value", [-0.1, math.nan])
@pytest.mark.parametrize("parameter", ["max_ap_loss", "max_error_growth"])
def test_negative_bound_is_refused(parameter, value):
    with pytest.raises(InvalidArgumentError, match=str(value)) as raised:
        AccuracyBounds(**{"max_ap_loss": 0, "max_error_growth": 0, parameter: value})
    assert raised.value.parameter == parameter
