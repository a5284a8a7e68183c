"""The readiness grade and the minimums of `--fail-under`."""

import pytest

from muntin.evaluation.caveats import Caveats
from muntin.evaluation.readiness import Minimum, assess_readiness, is_easy_task, list_failures
from support.evaluations import (
    EXACT_IMAGE,
    make_angle_results,
    make_crowd_results,
    make_evaluation,
    make_point_results,
    make_results,
)


def describe_failures(evaluation, minimum, metric=None, split="val", allow_training=False):
    return " ".join(list_failures(evaluation, [Minimum(metric, minimum)], split, allow_training))


def test_minimum_without_metric_covers_points():
    evaluation = make_evaluation(make_point_results([30, 30]))
    assert describe_failures(evaluation, 0.5) == "PCK is 0.0000, which is under 0.5."
    assert describe_failures(evaluation, 0.5, "AP") == ""


def test_minimum_without_metric_covers_thresholds():
    evaluation = make_evaluation(make_results([EXACT_IMAGE], class_count=1), min_score=0.95)
    assert "F1 is 0.0000" in describe_failures(evaluation, 0.5)


def test_minimum_without_metric_covers_uncapped_ap():
    assert describe_failures(make_evaluation(make_crowd_results(300)), 0.9) == ""
    assert "AP_uncapped is 0.33" in describe_failures(make_evaluation(make_crowd_results(100)), 0.4)


@pytest.mark.parametrize("tilted_count", [17, 6])
def test_minimum_without_metric_covers_non_upright_shapes(tilted_count):
    degrees = [20] * tilted_count + [0] * (100 - tilted_count)
    upright = make_evaluation(make_angle_results(degrees, [0] * 100))
    assert upright.metrics["F1"] == 1
    assert upright.metrics["angle_error_degrees"] == pytest.approx(0.2 * tilted_count, abs=1e-3)
    assert assess_readiness(upright).grade == "poor"
    assert "non_upright_angle_accuracy is 0.0000" in describe_failures(upright, 0.5)
    accurate = make_evaluation(make_angle_results(degrees, [angle + 2 for angle in degrees]))
    assert assess_readiness(accurate).grade == "good"
    assert describe_failures(accurate, 0.5) == ""


def test_minimum_on_unmeasured_metric_fails():
    assert "PCK cannot be measured" in describe_failures(make_evaluation(make_crowd_results(1, 1)), 0, "PCK")


@pytest.mark.parametrize(
    ("caveats", "options", "expected"),
    [
        (Caveats(model_labelled=True), {"allow_training": True}, "model-labelled"),
        (Caveats(model_labelled=True), {"split": "test"}, "model-labelled"),
        (Caveats(None), {}, "--embed-record"),
        (Caveats(None), {"split": "test"}, None),
        (Caveats(40, True), {"split": "test"}, "did not train on"),
        (Caveats(40, True), {"allow_training": True}, None),
    ],
)
def test_disqualified_images_are_graded_fair_and_fail_minimum_unless_waived(caveats, options, expected):
    evaluation = make_evaluation(make_results([EXACT_IMAGE] * 40, class_count=1), caveats)
    assert assess_readiness(evaluation).grade == "fair"
    failures = describe_failures(evaluation, 0.1, **options)
    if expected:
        assert expected in failures
    else:
        assert failures == ""


@pytest.mark.parametrize(
    ("changes", "expected"), [({}, True), ({"objects": 29}, False), ({"AP50": 0.94}, False), ({"AP": 0.6}, False)]
)
def test_task_is_easy_only_with_enough_objects_and_tight_boxes(changes, expected):
    assert is_easy_task({"objects": 30, "AP50": 0.99, "AP": 0.8} | changes) == expected
