"""The verdict that opens a report."""

import pytest

from muntin.report.verdict import build_verdict
from support.evaluations import (
    EXACT_IMAGE,
    make_angle_results,
    make_context,
    make_evaluation,
    make_point_results,
    make_results,
)

MISSED_IMAGE = ([(0, 0)], [])


def build_results_verdict(results):
    return build_verdict(make_context(make_evaluation(results)))


@pytest.mark.parametrize(
    ("detected_count", "object_count", "title", "recall"),
    [
        (99, 100, "Ready", "99%"),
        (70, 100, "Useful", "70%"),
        (30, 100, "Not ready", "30%"),
        (9, 9, "Promising", "100%"),
        (499, 500, "Ready", "99.8%"),
    ],
)
def test_verdict_follows_from_recall_and_sample_size(detected_count, object_count, title, recall):
    images = [EXACT_IMAGE] * detected_count + [MISSED_IMAGE] * (object_count - detected_count)
    verdict = build_results_verdict(make_results(images, class_count=1))
    assert verdict.title.startswith(title)
    assert f"finds {recall} of the {object_count} objects" in verdict.text


def test_verdict_counts_non_upright_shapes():
    verdict = build_results_verdict(make_angle_results([20] * 6 + [0] * 34, [0] * 40))
    assert verdict.title == "Not ready to ship"
    assert "for 0% of the 6 that are not upright" in verdict.text


def test_verdict_names_inaccurate_point_with_label_count():
    verdict = build_results_verdict(make_point_results([1] * 11 + [30]))
    assert verdict.grade == "fair"
    assert "92% are within" in verdict.text
    assert "least accurate on p11 (0% of 40 labels)." in verdict.text
    assert build_results_verdict(make_point_results([1] * 12)).grade == "good"


def test_verdict_names_undetected_class_with_label_count():
    verdict = build_results_verdict(make_results([EXACT_IMAGE] * 100 + [([(0, 1)], [])] * 7))
    assert (verdict.grade, verdict.title) == ("poor", "Not ready to ship: it never finds c1")
    assert "It never finds c1 (7 labels)." in verdict.text


def test_verdict_is_fair_if_class_has_no_objects():
    verdict = build_results_verdict(make_results([EXACT_IMAGE] * 100, class_count=2))
    assert verdict.grade == "fair"
    assert "hold no c1" in verdict.text


def test_verdict_names_weakest_of_good_classes():
    images = [([(0, 1)], [(0, 1, 0.9)])] * 100 + [EXACT_IMAGE] * 90 + [MISSED_IMAGE] * 10
    assert "weakest on c0 (F1 0.95)" in build_results_verdict(make_results(images)).text
