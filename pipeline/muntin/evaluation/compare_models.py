"""Scoring two models on the same images and classes."""

from pathlib import Path
from typing import Any

from muntin.data import Dataset
from muntin.evaluation.caveats import describe_caveats
from muntin.evaluation.changes import Change
from muntin.evaluation.comparison import judge_comparison
from muntin.evaluation.errors import NoSharedClassError
from muntin.evaluation.evaluate import evaluate_models, list_outputs
from muntin.evaluation.evaluation import Evaluation
from muntin.inference.model import Model
from muntin.inference.timing import measure_median_latencies
from muntin.utils.formatting import format_name_list
from muntin.utils.types import PathLike

_SHARED_KEYS = ("images", "objects", "images_seen_in_training", "model_labelled")
_MIN_NAME_PARTS = 2


def compare_models(
    models: list[Model], labels: Dataset, split: str | None, labels_path: PathLike
) -> tuple[dict[str, Any], list[Evaluation]]:
    """Evaluate the two `models`, A and B, on `split` of `labels`. `labels_path` names those in errors.

    Returns:
        The result of `muntin compare`, and the two evaluations.
    """
    model_a, model_b = models
    if set(model_a.classes).isdisjoint(model_b.classes):
        raise NoSharedClassError(
            f"The models share no class: A has {format_name_list(model_a.classes)}, "
            f"and B {format_name_list(model_b.classes)}."
        )
    evaluations, scored_split, _ = evaluate_models([model.parallel for model in models], labels, split, labels_path)
    metrics_a, metrics_b = (evaluation.metrics for evaluation in evaluations)
    comparison = judge_comparison(*evaluations)
    ap_change = comparison.changes[0]
    unshared_names = [_list_unshared_names(model_a, model_b), _list_unshared_names(model_b, model_a)]
    title = comparison.title
    if comparison.outcome == "equal" and any(unshared_names):
        title += " in what both output"
    has_records = metrics_a["images_seen_in_training"] is not None
    provenance = "that neither trained on" if has_records else "that they may have trained on"
    threshold_image_count = max(metrics["images_that_chose_thresholds"] for metrics in (metrics_a, metrics_b))
    notes = describe_caveats(metrics_a | {"images_that_chose_thresholds": threshold_image_count})
    for letter, names in zip("AB", unshared_names, strict=True):
        if names:
            notes.append(f"Only {letter} knows {format_name_list(names)}, which is not scored.")
    result: dict[str, Any] = {
        **{key: metrics_a[key] for key in _SHARED_KEYS},
        "split": scored_split,
        "outcome": comparison.outcome,
        "verdict": f"{title}, on {metrics_a['images']} images {provenance}.",
        "explanation": comparison.explanation,
        "notes": notes,
        "AP_difference": ap_change.difference,
        "AP_difference_interval": ap_change.interval,
        "measures": {change.name: _summarise_change(change) for change in comparison.changes},
        "images_better": comparison.better_image_count,
        "images_worse": comparison.worse_image_count,
        "classes": {
            name: _summarise_class(class_metrics, metrics_b["classes"][name], ap_change.name)
            for name, class_metrics in metrics_a["classes"].items()
        },
    }
    return result | _summarise_models(models, evaluations), evaluations


def _list_unshared_names(model: Model, other_model: Model) -> list[str]:
    """Return the classes, points and fields of `model` that `other_model` lacks."""
    classes = [name for name in model.classes if name not in other_model.classes]
    other_outputs = list_outputs(other_model.metadata)
    return classes + [name for name in list_outputs(model.metadata) if name not in other_outputs]


def _summarise_models(models: list[Model], evaluations: list[Evaluation]) -> dict[str, dict[str, Any]]:
    """Return the name, metrics, latency and size of the two `models`, under the keys "A" and "B"."""
    image_paths = [image.path for image in evaluations[0].results.data.images]
    latencies = measure_median_latencies(models, image_paths)
    names = _build_model_names(models)
    summaries = {}
    for index, letter in enumerate("AB"):
        model = models[index]
        evaluation = evaluations[index]
        summaries[letter] = {
            "name": names[index],
            **{key: evaluation.metrics[key] for key in ("AP", "AP50", *evaluation.measures)},
            "latency_ms": 1000 * latencies[index],
            "megabytes": model.file_size / 1e6,
            "other_classes": [name for name in model.classes if name not in models[1 - index].classes],
        }
    return summaries


def _summarise_change(change: Change) -> dict[str, Any]:
    """Return `change` as an entry of the result's "measures"."""
    return {
        "label": change.label,
        "A": change.before,
        "B": change.after,
        "difference": change.difference,
        "interval": change.interval,
        "is_error": change.kind == "error",
        "outcome": change.outcome,
    }


def _summarise_class(metrics_a: dict[str, Any], metrics_b: dict[str, Any], ap_key: str) -> dict[str, Any]:
    """Return one class's metrics under both models as an entry of the result's "classes". `ap_key` names the AP."""
    ap_a = metrics_a[ap_key]
    ap_b = metrics_b[ap_key]
    difference = None if ap_a is None else ap_b - ap_a
    summary = {"objects": metrics_a["objects"], "A": ap_a, "B": ap_b, "AP_difference": difference}
    for key in ("precision", "recall", "threshold"):
        summary |= {f"A_{key}": metrics_a[key], f"B_{key}": metrics_b[key]}
    return summary


def _build_model_names(models: list[Model]) -> list[str]:
    """Return the shortest suffixes of the models' paths that differ. A shared report must hold no absolute path."""
    part_lists = [model.path.parts[1:] if model.path else (Path(model.name).name,) for model in models]
    for part_count in range(_MIN_NAME_PARTS, max(map(len, part_lists)) + 1):
        names = ["/".join(parts[-part_count:]) for parts in part_lists]
        if names[0] != names[1]:
            return names
    return ["/".join(parts[-_MIN_NAME_PARTS:]) for parts in part_lists]
