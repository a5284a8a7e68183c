"""The resampled AP, and the coverage of its intervals."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from muntin.evaluation.bootstrap import MIN_INTERVAL_IMAGES, compute_ap_intervals, compute_weighted_aps
from support.coco_reference import make_random_results
from support.evaluations import EXACT_IMAGE, build_results, make_results


@cache
def compute_population_metrics():
    return make_random_results(999, image_count=1500).average_precision.compute_metrics()


def test_weighted_ap_equals_ap_of_repeated_images():
    results = make_random_results(0)
    # Distinct scores, so that no rank depends on the order of the images.
    detections = [
        replace(detections, scores=detections.scores + np.float32(1e-3 * index - 1e-5 * np.arange(len(detections))))
        for index, detections in enumerate(results.detections)
    ]
    results = replace(results, detections=detections)
    weights = np.array([[1, 1, 1, 1, 1, 1], [3, 0, 1, 0, 2, 0]])
    for image_weights, actual in zip(weights, compute_weighted_aps(results.matching, weights), strict=True):
        indices = np.repeat(np.arange(6), image_weights)
        targets = [results.targets[index] for index in indices]
        repeated = build_results(results.data.task, targets, [detections[index] for index in indices])
        expected = repeated.average_precision.compute_metrics()
        assert [actual.mean(), actual[0]] == pytest.approx([expected["AP"], expected["AP50"]])


@pytest.mark.parametrize(("capped", "name"), [(True, "AP"), (False, "AP_uncapped")])
def test_weighted_ap_applies_cap_on_request(capped, name):
    results = make_random_results(0, image_count=1, max_objects=150)
    aps = compute_weighted_aps(results.matching, np.ones((1, 1), int), capped)
    assert aps.mean() == pytest.approx(results.average_precision.compute_metrics()[name])


@pytest.mark.parametrize("image_count", [15, 40])
def test_interval_covers_population_ap_and_is_not_too_wide(image_count):
    samples = [make_random_results(seed, image_count) for seed in range(40)]
    sample_metrics = [sample.average_precision.compute_metrics() for sample in samples]
    intervals = [
        compute_ap_intervals(sample.matching, metrics["AP"], metrics["AP50"])
        for sample, metrics in zip(samples, sample_metrics, strict=True)
    ]
    for index, name in enumerate(["AP", "AP50"]):
        lower_bounds, upper_bounds = np.array([pair[index] for pair in intervals if pair[index]]).T
        expected = compute_population_metrics()[name]
        assert len(lower_bounds) > 30
        assert ((lower_bounds <= expected) & (expected <= upper_bounds)).mean() >= 0.9
        ideal_width = 2 * 1.96 * np.std([metrics[name] for metrics in sample_metrics])
        assert (upper_bounds - lower_bounds).mean() < 2 * ideal_width


def test_interval_is_none_for_too_few_images():
    matching = make_results([EXACT_IMAGE] * (MIN_INTERVAL_IMAGES - 1)).matching
    assert compute_ap_intervals(matching, 1, 1) == [None, None]


def test_interval_of_perfect_sample_has_positive_width():
    _, (lower_bound, _) = compute_ap_intervals(make_results([EXACT_IMAGE] * MIN_INTERVAL_IMAGES).matching, 1, 1)
    assert lower_bound < 0.95
