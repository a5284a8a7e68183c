"""The verdict that opens a report, as sentences. `metrics` is `Evaluation.metrics` throughout."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from muntin.evaluation.evaluation import Evaluation
from muntin.evaluation.measures import MIN_SUBSET_OBJECTS
from muntin.evaluation.point_errors import PCK_FRACTION
from muntin.evaluation.readiness import (
    GOOD_SCORE,
    assess_readiness,
    find_undetected_classes,
    find_weak_classes,
    find_weak_points,
)
from muntin.report.context import ReportContext
from muntin.utils.formatting import format_name_list, format_percentage

_WEAKEST_CLASS_COUNT = 3


class Verdict(NamedTuple):
    """The `grade` and `title` of a model's readiness, and a `text` with the figures behind them."""

    grade: str
    title: str
    text: str


def build_verdict(context: ReportContext) -> Verdict:
    """Assess the evaluation in `context`, and describe its detections, classes, points, shapes and fields."""
    evaluation = context.evaluation
    metrics = evaluation.metrics
    sentences = [_describe_precision_and_recall(metrics, context.split)]
    if metrics["F1"] < GOOD_SCORE:
        sentences.append(describe_operating_point(evaluation))
    sentences += _describe_classes(metrics)
    if "points" in metrics:
        sentences.append(describe_point_errors(metrics))
    sentences += describe_shape_and_field_errors(metrics).values()
    return Verdict(*assess_readiness(evaluation), " ".join(sentences))


def sort_classes_weakest_first(metrics: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """Return the name and metrics of each class, by ascending F1 and then AP. Classes without objects come last."""

    def get_sort_key(item: tuple[str, dict[str, Any]]) -> tuple[bool, float, float]:
        _, class_metrics = item
        return not class_metrics["objects"], class_metrics["F1"] or 0, class_metrics["AP"] or 0

    return sorted(metrics["classes"].items(), key=get_sort_key)


def describe_operating_point(evaluation: Evaluation) -> str:
    """Return a sentence with the thresholds of `evaluation`, and its missed objects and false positives at them."""
    matching = evaluation.results.matching
    missed_count = int(matching.is_missed(evaluation.image_thresholds).sum())
    false_positive_count = int(evaluation.error_counts_by_image.sum()) - missed_count
    lowest = min(evaluation.metadata.thresholds)
    highest = max(evaluation.metadata.thresholds)
    thresholds = f"threshold of {lowest:g}" if lowest == highest else f"thresholds of {lowest:g} to {highest:g}"
    return (
        f"At its {thresholds} it misses {missed_count} of {format_count(matching.object_count, 'object')}, "
        f"and makes {format_count(false_positive_count, 'false detection')}."
    )


def describe_point_errors(metrics: dict[str, Any]) -> str:
    """Return sentences with the mean point error, the PCK, and the points whose own PCK is low."""
    text = (
        f"Points are {metrics['point_error_px']:.1f} pixels off on average, and {format_percentage(metrics['PCK'])} "
        f"are within {PCK_FRACTION:.0%} of their object's size."
    )
    weak_points = []
    for name in find_weak_points(metrics, GOOD_SCORE):
        details = metrics["point_details"][name]
        weak_points.append(
            f"{name} ({format_percentage(details['PCK'])} of {format_count(details['labels'], 'label')})"
        )
    return f"{text} It is least accurate on {format_name_list(weak_points)}." if weak_points else text


def describe_shape_and_field_errors(metrics: dict[str, Any]) -> dict[str, str]:
    """Return a sentence for each error of the geometry and for each measured field, by its name."""
    sentences = {
        name: _describe_shape_error(name, summary) for name, summary in metrics.get("shape_errors", {}).items()
    }
    for name, errors in metrics.get("fields", {}).items():
        if errors:
            accuracy = format_percentage(metrics[f"{name}_accuracy"])
            sentences[name] = f"The field {name} is within its tolerance for {accuracy} of its labels."
    return sentences


def describe_undetected_classes(metrics: dict[str, Any]) -> str:
    """Return a sentence that lists the classes without a true positive, and their object counts."""
    names = [f"{name} ({format_count(count, 'label')})" for name, count in find_undetected_classes(metrics).items()]
    return f"It never finds {format_name_list(names)}."


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, which gets an "s" unless `count` is 1."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def _describe_shape_error(name: str, summary: dict[str, Any]) -> str:
    """Return a sentence on one `summary` from `summarise_shape_errors`."""
    if summary["error"] is None:
        return f"No detection overlaps an object, so its {name} cannot be measured."
    text = (
        f"The {name} is {summary['error']:.1f} {summary['unit']} off on average, and within {summary['tolerance']:g} "
        f"for {format_percentage(summary['accuracy'])} of the objects"
    )
    non_upright_count = summary["non_upright_objects"]
    if non_upright_count >= MIN_SUBSET_OBJECTS:
        accuracy = format_percentage(summary["non_upright_accuracy"])
        text += f", and for {accuracy} of the {non_upright_count} that are not upright"
    return f"{text}."


def _describe_precision_and_recall(metrics: dict[str, Any], split: str) -> str:
    """Return a sentence with the recall and the precision on the images of `split`."""
    noun = "objects of its classes" if metrics["unknown_classes"] else "objects"
    recall = format_percentage(metrics["recall"])
    text = f"On {metrics['images']} {split} images it finds {recall} of the {metrics['objects']} {noun}"
    if metrics["precision"] is None:
        return f"{text}."
    return f"{text}, and {format_percentage(metrics['precision'])} of what it reports is right."


def _describe_classes(metrics: dict[str, Any]) -> Iterator[str]:
    """Yield sentences on the undetected classes, on those with the lowest F1, and on those without objects."""
    undetected_classes = find_undetected_classes(metrics)
    if undetected_classes:
        yield describe_undetected_classes(metrics)
    f1s = {name: values["F1"] for name, values in sort_classes_weakest_first(metrics) if values["objects"]}
    weak_count = len(find_weak_classes(metrics))
    shown_count = weak_count if 0 < weak_count < len(f1s) else _WEAKEST_CLASS_COUNT
    best_f1 = max(f1s.values())
    weakest_classes = [
        f"{name} (F1 {f1:.2f})"
        for name, f1 in list(f1s.items())[:shown_count]
        if f1 < best_f1 and name not in undetected_classes
    ]
    if weakest_classes:
        yield f"It is weakest on {format_name_list(weakest_classes)}."
    absent_classes = [name for name in metrics["classes"] if name not in f1s]
    if absent_classes:
        yield f"These images hold no {format_name_list(absent_classes)}."
