"""The data of the report's charts. Coordinates are percentages of a chart's width and height."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from muntin.evaluation.average_precision import RECALL_THRESHOLDS
from muntin.evaluation.evaluation import Evaluation
from muntin.evaluation.operating_point import compute_confusion_matrix
from muntin.evaluation.training_log import VALIDATION_AP_KEYS, VALIDATION_POINT_ERROR_KEY
from muntin.structures import Array

MAX_CHART_CLASSES = 12
_MAX_LINE_POINTS = 120
_NON_LOSS_KEYS = ("seconds", "lr", *VALIDATION_AP_KEYS, VALIDATION_POINT_ERROR_KEY)


class LineChart(NamedTuple):
    """The points of an SVG polyline for each name in `lines`, and the tick labels from the left and from the top."""

    lines: dict[str, str]
    x_ticks: list[str]
    y_ticks: list[str]


class HistogramBar(NamedTuple):
    """One bin, which is labelled by its lower edge. `height` is a percentage of the highest."""

    label: str
    object_count: int
    height: float
    is_warning: bool


class ConfusionTable(NamedTuple):
    """A confusion matrix, with the `fractions` of each row's sum."""

    names: list[str]
    counts: list[list[int]]
    fractions: list[list[float]]


def build_loss_chart(history: list[dict[str, float]]) -> LineChart:
    """Plot the loss and its terms in the training log `history`, averaged over at most 120 ranges of steps."""
    index_ranges = np.array_split(np.arange(len(history)), min(len(history), _MAX_LINE_POINTS))
    means = {}
    for key in history[-1]:
        if key not in _NON_LOSS_KEYS:
            values = np.array([record.get(key, 0) for record in history])
            means[key] = np.array([values[indices].mean() for indices in index_ranges])
    steps = means.pop("step")
    # The first losses are often so large that they would flatten the rest.
    y_max = _round_axis_limit(1.5 * means["loss"][len(steps) // 10])
    return _build_step_chart(steps, means, history[-1]["step"], y_max)


def build_validation_chart(history: list[dict[str, float]], keys: Sequence[str]) -> LineChart | None:
    """Plot the validation metrics `keys` of the training log `history`. None unless they were logged at least twice."""
    records = [record for record in history if record.keys() >= set(keys)]
    if len(records) < 2:
        return None
    steps = np.array([record["step"] for record in records])
    series = {key.removeprefix("val_").replace("_", " "): np.array([record[key] for record in records]) for key in keys}
    y_max = _round_axis_limit(3 * np.median(list(series.values()))) if VALIDATION_POINT_ERROR_KEY in keys else 1
    return _build_step_chart(steps, series, history[-1]["step"], y_max)


def build_precision_recall_chart(evaluation: Evaluation) -> LineChart:
    """Plot the precision-recall curves at an IoU of 0.5, of the commonest classes that have objects."""
    curves = evaluation.results.average_precision.compute_curves()
    lines = {
        evaluation.metadata.classes[label]: _format_polyline(RECALL_THRESHOLDS, curves[label])
        for label in _find_commonest_classes(evaluation)
        if not np.isnan(curves[label, 0])
    }
    return LineChart(lines, ["0", "0.5", "1"], ["1", "0.5", "0"])


def build_confusion_table(evaluation: Evaluation) -> ConfusionTable:
    """Return the confusion matrix of the commonest classes and the background, at the stored thresholds."""
    names = [*evaluation.metadata.classes, "nothing"]
    labels = [*_find_commonest_classes(evaluation), len(names) - 1]
    counts = compute_confusion_matrix(evaluation.results.matching, evaluation.thresholds)[np.ix_(labels, labels)]
    fractions = counts / counts.sum(1, keepdims=True).clip(min=1)
    return ConfusionTable([names[label] for label in labels], counts.tolist(), fractions.round(2).tolist())


def build_histogram(values: Array, lower_edges: Sequence[float], min_good_value: float) -> list[HistogramBar]:
    """Count `values` in the bins that start at `lower_edges`. A bin that starts below `min_good_value` is a warning."""
    bin_indices = np.searchsorted(lower_edges, values, side="right") - 1
    counts = np.bincount(bin_indices, minlength=len(lower_edges)).tolist()
    max_count = max(1, *counts)
    return [
        HistogramBar(f"{edge:g}", count, 100 * count / max_count, edge < min_good_value)
        for edge, count in zip(lower_edges, counts, strict=True)
    ]


def _find_commonest_classes(evaluation: Evaluation) -> list[int]:
    """Return the indices of the `MAX_CHART_CLASSES` classes with the most objects, in ascending order."""
    object_counts = evaluation.results.matching.count_objects_by_class()
    return sorted(np.argsort(-object_counts, kind="stable")[:MAX_CHART_CLASSES].tolist())


def _round_axis_limit(value: float) -> float:
    """Round `value` to one significant digit. 0 becomes 1."""
    return float(f"{value:.1g}") or 1


def _build_step_chart(steps: Array, series: dict[str, Array], last_step: float, y_max: float) -> LineChart:
    """Plot each of `series` against `steps`, on axes from 0 to `last_step` and to `y_max`."""
    lines = {name: _format_polyline(steps / last_step, values / y_max) for name, values in series.items()}
    x_ticks = [f"{last_step * fraction:.0f}" for fraction in (0, 0.5, 1)]
    y_ticks = [f"{y_max * fraction:g}" for fraction in (1, 0.5, 0)]
    return LineChart(lines, x_ticks, y_ticks)


def _format_polyline(xs: Array, ys: Array) -> str:
    """Return the SVG points of `xs` and `ys`, which run from 0 to 1 and have their origin at the bottom left."""
    return " ".join(f"{100 * x:.1f},{100 - 100 * y:.1f}" for x, y in zip(xs.tolist(), ys.tolist(), strict=True))
