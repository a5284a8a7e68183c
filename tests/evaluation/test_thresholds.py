"""Choosing score thresholds, and cross-fitting them."""

from dataclasses import replace

import numpy as np
import pytest

from muntin.evaluation.evaluation import Evaluation
from muntin.evaluation.operating_point import compute_precision_and_recall
from muntin.evaluation.thresholds import choose_thresholds
from support.evaluations import make_metadata, make_results


def make_scored_images(label, true_positive_scores, false_positive_scores):
    """Return one image for `make_results` for each score."""
    images = [([(0, label)], [(0, label, score)]) for score in true_positive_scores]
    return images + [([], [(0, label, score)]) for score in false_positive_scores]


def make_overlapping_scores(seed, image_count):
    """Return images with one true and one false positive, whose scores overlap, so the best threshold varies."""
    scores = np.random.default_rng(seed).normal([0.6, 0.4], 0.15, (image_count, 2)).clip(0.02, 0.98)
    images = []
    for true_positive_score, false_positive_score in scores:
        detections = [(0, 0, true_positive_score), (100, 0, false_positive_score)]
        images.append(([(0, 0)], sorted(detections, key=lambda row: -row[2])))
    return make_results(images, class_count=1)


def test_f1_threshold_is_middle_of_score_gap_and_pooled_for_rare_classes():
    images = make_scored_images(0, [0.9] * 200, [0.7] * 200)
    images += make_scored_images(1, [0.4] * 200, [0.2] * 200)
    images += make_scored_images(2, [0.05], [])
    (high, low, rare, absent), failed_classes = choose_thresholds(make_results(images, class_count=4).matching)
    assert [high, low] == pytest.approx([0.8, 0.3], abs=0.02)
    assert 0.2 < rare <= 0.4
    assert 0.2 < absent <= 0.4
    assert failed_classes == []


def test_thresholds_are_default_with_too_few_objects():
    assert choose_thresholds(make_results(make_scored_images(0, [0.9], [])).matching) == ([0.25, 0.25], [])


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ({"precision": 0.9}, ([0.71], [])),
        ({"precision": 0.99}, ([0.71], [0])),
        ({"recall": 0.5}, ([0.9], [])),
        ({"recall": 0.6}, ([0.5], [])),
    ],
)
def test_thresholds_reach_target_or_name_class(target, expected):
    images = make_scored_images(0, [0.9] * 10 + [0.5] * 10, [0.95, 0.705] + [0.6] * 8)
    assert choose_thresholds(make_results(images, class_count=1).matching, **target) == expected


def test_cross_fitted_f1_equals_leave_one_out():
    results = make_overlapping_scores(0, 10)
    metadata = make_metadata(results.data.task)
    true_positive_count = prediction_count = 0
    for index, detections in enumerate(results.detections):
        images = results.data.images[:index] + results.data.images[index + 1 :]
        other_detections = results.detections[:index] + results.detections[index + 1 :]
        other_results = replace(results, data=replace(results.data, images=images), detections=other_detections)
        (threshold,) = Evaluation.with_new_thresholds(other_results, metadata).thresholds
        reported = detections[detections.scores >= threshold]
        true_positive_count += (reported.boxes[:, 0] == 0).sum()
        prediction_count += len(reported)
    evaluation = Evaluation.with_new_thresholds(results, metadata)
    assert evaluation.metrics["F1"] == pytest.approx(2 * true_positive_count / (prediction_count + 10))
    assert evaluation.metrics["F1"] < compute_precision_and_recall(results.matching, evaluation.thresholds)["F1"]


def test_cross_fitted_f1_is_unbiased_where_fitted_f1_is_optimistic():
    population = make_overlapping_scores(999, 2000).matching
    f1s = []
    for seed in range(60):
        results = make_overlapping_scores(seed, 10)
        evaluation = Evaluation.with_new_thresholds(results, make_metadata(results.data.task))
        fitted_f1 = compute_precision_and_recall(results.matching, evaluation.thresholds)["F1"]
        population_f1 = compute_precision_and_recall(population, evaluation.thresholds)["F1"]
        f1s.append([evaluation.measures["F1"].value, fitted_f1, population_f1])
    cross_fitted, fitted, expected = np.mean(f1s, 0)
    assert fitted > expected + 0.05
    assert cross_fitted == pytest.approx(expected, abs=0.03)


def test_cross_fitting_keeps_thresholds_that_user_set():
    results = make_overlapping_scores(0, 10)
    class_metadata = make_metadata(results.data.task, thresholds={"c0": 0.7})
    class_metadata.fixed_threshold_classes = ("c0",)
    for metadata in (class_metadata, make_metadata(results.data.task, min_score=0.7)):
        assert (Evaluation.with_new_thresholds(results, metadata).image_thresholds == np.float32(0.7)).all()
