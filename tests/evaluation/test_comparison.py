"""The verdict on two evaluations, and the paired intervals behind it."""

import numpy as np
import pytest

from muntin.evaluation.caveats import Caveats
from muntin.evaluation.changes import compare_evaluations
from muntin.evaluation.comparison import judge_comparison
from support.evaluations import (
    make_angle_results,
    make_crowd_results,
    make_evaluation,
    make_point_results,
    make_results,
)


def make_threshold_evaluation(min_score):
    images = [([(0, 0), (50, 0)], [(0, 0, 0.9), (50, 0, 0.4)])] * 20
    return make_evaluation(make_results(images, class_count=1), min_score=min_score)


@pytest.mark.parametrize(
    ("label", "evaluate", "better_value", "worse_value"),
    [
        ("AP uncapped", lambda count: make_evaluation(make_crowd_results(count)), 300, 150),
        ("recall", make_threshold_evaluation, 0.3, 0.5),
        ("point error px", lambda offset: make_evaluation(make_point_results([offset])), 1, 4),
        ("angle error degrees", lambda degrees: make_evaluation(make_angle_results([0] * 20, [degrees] * 20)), 0.5, 2),
    ],
    ids=["crowd", "thresholds", "points", "angles"],
)
def test_comparison_detects_differences_at_equal_coco_ap(label, evaluate, better_value, worse_value):
    better = evaluate(better_value)
    worse = evaluate(worse_value)
    assert better.main_metrics["AP"] == worse.main_metrics["AP"]
    comparison = judge_comparison(better, worse)
    assert (comparison.outcome, comparison.title) == ("worse", "B is worse than A")
    assert label in comparison.explanation
    assert judge_comparison(worse, better).outcome == "better"
    assert judge_comparison(worse, worse).outcome == "equal"


def test_comparison_is_unclear_at_equal_f1_and_half_recall():
    images = [([(0, 0), (50, 0)], [(0, 0, 0.9), (50, 0, 0.4), (100, 0, 0.4), (150, 0, 0.4)])] * 20
    results = make_results(images, class_count=1)
    lenient = make_evaluation(results, min_score=0.3)
    strict = make_evaluation(results, min_score=0.5)
    assert lenient.measures["F1"].value == strict.measures["F1"].value
    comparison = judge_comparison(lenient, strict)
    assert comparison.outcome == "unclear"
    assert "the worse recall (0.500 against 1.000)" in comparison.explanation


def test_comparison_is_mixed_if_ap_rises_and_more_images_get_worse():
    def make_image(shift, has_false_positive):
        false_positives = [(100, 0, 0.5)] if has_false_positive else []
        return [(0, 0)], [(shift, 0, 0.9), *false_positives]

    loose = make_results([make_image(4, index < 27) for index in range(61)], class_count=1)
    tight = make_results([make_image(0, index >= 27) for index in range(61)], class_count=1)
    comparison = judge_comparison(make_evaluation(loose), make_evaluation(tight))
    assert (comparison.better_image_count, comparison.worse_image_count) == (27, 34)
    assert (comparison.changes[0].outcome, comparison.outcome) == ("better", "mixed")
    assert "in 27 of the images, and more in 34" in comparison.explanation


def test_comparison_is_withheld_on_model_labels():
    evaluations = [make_evaluation(make_crowd_results(count, 4), Caveats(model_labelled=True)) for count in (4, 1)]
    assert judge_comparison(*evaluations).outcome == "withheld"


def test_comparison_is_unclear_on_too_few_images():
    evaluations = [make_evaluation(make_crowd_results(count, 4, image_count=9)) for count in (4, 1)]
    comparison = judge_comparison(*evaluations)
    assert (comparison.outcome, comparison.changes[0].interval) == ("unclear", None)
    assert "too few images" in comparison.title


def sample_evaluations(seed, image_count):
    """Return evaluations of two models of different accuracy, on images whose difficulty affects both."""
    draws = np.random.default_rng(seed).random((image_count, 4))
    evaluations = []
    for model_index, skill in enumerate([0.8, 0.9]):
        images = []
        for difficulty, score, *noise in draws:
            is_detected = difficulty + 0.3 * noise[model_index] < skill
            images.append(([(0, 0)], [(0 if is_detected else 99, 0, score)]))
        evaluations.append(make_evaluation(make_results(images, class_count=1)))
    return evaluations


@pytest.mark.slow
def test_paired_intervals_cover_population_differences():
    before, after = sample_evaluations(0, 4000)
    covered_counts = dict.fromkeys(["AP", "F1"], 0)
    for seed in range(1, 41):
        for change in compare_evaluations(*sample_evaluations(seed, 40))[:2]:
            expected = after.measures[change.name].value - before.measures[change.name].value
            covered_counts[change.name] += change.interval[0] <= expected <= change.interval[1]
    assert min(covered_counts.values()) >= 35
