"""The steps of an export. Each takes a draft, and returns a new draft or a result."""

from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from muntin.config.resolver import Override
from muntin.data import Dataset
from muntin.evaluation.evaluation import Evaluation
from muntin.evaluation.results import Results
from muntin.evaluation.thresholds import choose_thresholds
from muntin.inference.training_record import TrainingRecord, write_training_record
from muntin.io.files import open_new_file
from muntin.model.run import Run
from muntin.onnx_export.draft import ExportDraft, TunedThresholds, create_draft, load_draft_model, serialise_draft
from muntin.onnx_export.layouts import DETECTOR_LAYOUT, Layout
from muntin.onnx_export.parity import NamedImages, Parity
from muntin.runs.history import get_image_keys
from muntin.runs.records import remove_record_if_orphaned
from muntin.structures.task import DEFAULT_THRESHOLD
from muntin.utils.console import log_message
from muntin.utils.formatting import format_name_list

_MIN_CLASS_OBJECTS = 5
_CARD_METRICS = ("images", "objects", "AP", "AP50", "precision", "recall", "point_error_px")


def load_draft(run: Run, overrides: Iterable[Override] = (), layout: Layout = DETECTOR_LAYOUT) -> ExportDraft:
    """Load the detector and the thresholds of `run`. Its validation metrics are kept only without `overrides`."""
    overrides = list(overrides)
    detector, pipeline = run.load_detector(overrides)
    return replace(
        create_draft(detector, pipeline, layout),
        thresholds=TunedThresholds(run.read_thresholds(), run.read_threshold_images()),
        validation_metrics=None if overrides else _select_card_metrics(run.read_validation_metrics()),
    )


def predict_dataset(draft: ExportDraft, dataset: Dataset) -> Results:
    """Run `draft` in onnxruntime on each image of `dataset`."""
    return Results.from_model(load_draft_model(draft), dataset)


def evaluate_results(draft: ExportDraft, results: Results) -> Evaluation:
    """Score `results` at the thresholds of `draft`, which are cross-fitted for the images that chose them."""
    return Evaluation(results, draft.metadata, threshold_images=draft.threshold_images)


def tune_thresholds(draft: ExportDraft, results: Results | None, *, keep_rare_classes: bool = False) -> ExportDraft:
    """Return `draft` with thresholds chosen on `results`, and log the precision and recall that they reach.

    Thresholds that the pipeline sets stay in effect.

    Args:
        results: The detections of `draft` on unseen images, or None if there are no such images.
        keep_rare_classes: Whether a class with few objects in `results` keeps its current threshold.
    """
    predict = draft.pipeline.predict
    classes = draft.detector.task.classes
    target = f"a precision of {predict.precision}" if predict.precision else f"a recall of {predict.recall}"
    if predict.min_score is not None:
        if predict.precision or predict.recall:
            log_message(f"No thresholds are chosen for {target}, because `predict.min_score` is set.")
        return draft
    if results is None:
        log_message(f"There is no unseen image to choose thresholds on, so the default is {DEFAULT_THRESHOLD}.")
        return draft

    thresholds, unreachable_labels = choose_thresholds(results.matching, predict.precision, predict.recall)
    image_keys = get_image_keys(results.data.images)
    kept_thresholds = _find_rare_class_thresholds(draft, results) if keep_rare_classes else {}
    if kept_thresholds:
        class_list = format_name_list(list(kept_thresholds))
        log_message(f"Classes with under {_MIN_CLASS_OBJECTS} objects keep their thresholds: {class_list}.")
        image_keys = list(dict.fromkeys(draft.thresholds.image_keys + image_keys))
    thresholds_by_class = dict(zip(classes, thresholds, strict=True)) | kept_thresholds
    # The copy of the detector shares its stages, and has thresholds of its own.
    tuned = replace(draft, detector=copy(draft.detector), thresholds=TunedThresholds(thresholds_by_class, image_keys))
    tuned.detector.thresholds = torch.tensor(tuned.metadata.thresholds)

    _log_thresholds(tuned, results)
    if unreachable_labels:
        class_list = ", ".join(classes[label] for label in unreachable_labels)
        log_message(f"No threshold gives {target} on these images for: {class_list}.")
    return tuned


def record_accuracy(draft: ExportDraft, results: Results) -> ExportDraft:
    """Return `draft` with the metrics of `results` for its model card. They must be its results on unseen images."""
    metrics = _select_card_metrics(evaluate_results(draft, results).metrics) if results.has_objects else None
    return replace(draft, validation_metrics=metrics)


def verify_draft(draft: ExportDraft, images: NamedImages, subject: str = "") -> Parity:
    """Compare `draft`, with its float network, to PyTorch on `images`, and log the result under the name `subject`."""
    content = serialise_draft(replace(draft, int8_network=None))
    parity = draft.layout.verify_model(draft.detector, draft.pipeline, content, subject or "the new file", images)
    parity.subject = subject
    log_message(str(parity))
    return parity


def write_draft(
    draft: ExportDraft, run: Run, path: Path, *, overwrite: bool = True, embed_record: bool = False
) -> None:
    """Write `draft` to `path`. If that is in the directory of `run`, also store the file's training record there.

    With `embed_record`, the file itself holds that record too.
    """
    stores_record = draft.layout.can_be_evaluated and path.parent.resolve() == run.directory.resolve()
    record = None
    if stores_record or embed_record:
        record = TrainingRecord(trained_on=str(run.read_image_history()), threshold_images=draft.threshold_images)
    content = serialise_draft(draft, record if embed_record else None)
    if record and stores_record:
        write_training_record(record, content, run.directory)
    with remove_record_if_orphaned(path), open_new_file(path, overwrite) as file:
        file.write(content)


def _find_rare_class_thresholds(draft: ExportDraft, results: Results) -> dict[str, float]:
    """Return the tuned thresholds of `draft` for the classes that have too few objects in `results` to choose again."""
    thresholds = draft.thresholds.by_class
    object_counts = zip(draft.detector.task.classes, results.matching.count_objects_by_class(), strict=True)
    rare_classes = [name for name, object_count in object_counts if object_count < _MIN_CLASS_OBJECTS]
    return {name: thresholds[name] for name in rare_classes if name in thresholds}


def _log_thresholds(draft: ExportDraft, results: Results) -> None:
    """Log the thresholds of `draft`, and the precision and recall that they reach on `results`."""
    class_thresholds = zip(draft.detector.task.classes, draft.metadata.thresholds, strict=True)
    threshold_list = ", ".join(f"{name} {threshold:g}" for name, threshold in class_thresholds)
    metrics = evaluate_results(draft, results).metrics
    log_message(
        f"Thresholds: {threshold_list}. Cross-fitted on the {len(results.detections)} unseen images that chose them, "
        f"precision is {metrics['precision'] or 0:.3f} and recall {metrics['recall'] or 0:.3f}."
    )


def _select_card_metrics(metrics: dict[str, Any]) -> dict[str, float] | None:
    """Return those of `metrics` that the model card shows, rounded, or None if there are none."""
    shape_errors = metrics.get("shape_errors", {})
    names = [*_CARD_METRICS, *(f"{name}_error_{summary['unit']}" for name, summary in shape_errors.items())]
    return {name: round(metrics[name], 4) for name in names if metrics.get(name) is not None} or None
