"""Matching and AP, against pycocotools."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.coco_reference import make_random_results, run_pycocotools
from support.evaluations import make_results


def assert_equals_pycocotools(results):
    expected = run_pycocotools(results)
    metrics = results.average_precision.compute_metrics()
    actual = [-1 if value is None else value for value in metrics.values()]
    assert actual[:6] == pytest.approx(expected.stats[:6], abs=1e-9)
    class_aps = [metrics["AP"] for metrics in results.average_precision.compute_class_metrics()]
    expected_class_aps = expected.eval["precision"][..., 0, -1].mean((0, 1))
    assert [-1 if ap is None else ap for ap in class_aps] == pytest.approx(expected_class_aps, abs=1e-9)


@given(st.integers(0, 10**6))
def test_ap_equals_pycocotools(seed):
    assert_equals_pycocotools(make_random_results(seed))


def test_ap_of_crowded_image_equals_pycocotools_with_and_without_cap():
    results = make_random_results(0, image_count=1, max_objects=150)
    assert_equals_pycocotools(results)
    metrics = results.average_precision.compute_metrics()
    uncapped = run_pycocotools(results, maxDets=[1, 10, 1000]).eval["precision"][..., 0, 0, -1]
    assert [metrics["AP_uncapped"], metrics["AP50_uncapped"]] == pytest.approx([uncapped.mean(), uncapped[0].mean()])
    assert metrics["AP50"] < metrics["AP50_uncapped"]


def test_equal_ious_are_resolved_as_in_pycocotools():
    """The first detection overlaps both objects equally, and the second reaches only one of them."""
    results = make_results([([(0, 0), (8, 0)], [(4, 0, 0.9), (0, 0, 0.8)])], class_count=1)
    assert results.matching.object_indices.tolist() == [1, 0]
    assert_equals_pycocotools(results)


def test_ap_does_not_depend_on_order_of_detections():
    results = make_results([([(0, 0)], [(2, 0, 0.9), (0, 0, 0.8), (50, 0, 0.7)])], class_count=1)
    reversed_results = replace(results, detections=[results.detections[0][::-1]])
    assert reversed_results.average_precision.compute_metrics() == results.average_precision.compute_metrics()


def test_ap_without_detections_is_zero():
    metrics = make_results([([(0, 0)], [])]).average_precision.compute_metrics()
    assert (metrics["AP"], metrics["AP_small"], metrics["AP_large"]) == (0, 0, None)
