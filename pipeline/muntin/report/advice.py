"""The report's advice. Each piece follows from a measurement, and names it.

A change to a stage's settings comes from that stage, as one of the `remedies` in the model's metadata.
"""

from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

import numpy as np

from muntin.data import Dataset, Objects, Remedy
from muntin.evaluation.evaluation import Evaluation
from muntin.evaluation.operating_point import compute_precision_and_recall, count_errors_by_type
from muntin.evaluation.readiness import GOOD_SCORE, MIN_RELIABLE_OBJECTS, find_undetected_classes, find_weak_points
from muntin.evaluation.thresholds import THRESHOLD_GRID
from muntin.report.commands import CommandBuilder
from muntin.report.context import ReportContext, TrainingSummary
from muntin.report.verdict import (
    describe_operating_point,
    describe_point_errors,
    describe_shape_and_field_errors,
    describe_undetected_classes,
    format_count,
)
from muntin.utils.formatting import format_name_list

SMALL_OBJECT_SIDE = 10
"""In pixels of the network input."""
MIN_COVERED_IOU = 0.5
"""The IoU with an anchor shape from which an object counts as covered."""

_MAX_AFFECTED_FRACTION = 0.1  # Of the objects that may be small, or uncovered by anchors, without advice.
_OVERFITTING_AP_GAP = 0.15  # Between training and validation images.
_CONVERGED_LOSS_RATIO = 0.97
_MIN_LOG_RECORDS = 10
_MAX_INPUT_SIZE = 1024
_MIN_F1_GAIN = 0.03
_MIN_ERRORS_PER_OBJECT = 0.03
_MAX_INTERVAL_WIDTH = 0.1
_ADVISED_VALIDATION_FRACTION = 0.2

_TITLES_AND_ACTIONS_BY_ERROR = {
    "background": (
        "It reports objects where none is labelled",
        "Check the likely label mistakes, and add images of empty background.",
    ),
    "wrong_class": (
        "It confuses classes",
        "Check the pairs in the confusion matrix, and merge those that people confuse too.",
    ),
    "badly_placed": ("Its boxes are loose", "Check that the labelled boxes are tight."),
    "duplicate": ("It reports objects twice", "Check that no object is labelled twice."),
    "missed": ("It overlooks objects", "Label more objects like those that it missed."),
}


class Advice(NamedTuple):
    """A problem, the measurement that shows it, and the action to take.

    Attributes:
        command: Performs or follows the action, or is empty. It keeps the model's task, and overwrites nothing.
    """

    title: str
    evidence: str
    action: str
    command: str


def build_advice(context: ReportContext, commands: CommandBuilder) -> list[Advice]:
    """Return all advice that applies to `context`, in the order in which the report shows it."""
    advice = [*_advise_on_thresholds(context, commands), *_advise_on_undetected_classes(context, commands)]
    if context.training:
        advice += _advise_on_fit(context.evaluation, context.training, commands)
        advice += _advise_on_training_objects(context.training, commands)
    advice += _advise_on_points(context, commands)
    advice += _advise_on_shapes_and_fields(context, commands)
    advice += _advise_on_label_issues(context, commands)
    advice += _advise_on_object_sizes(context, commands)
    advice += _advise_on_commonest_error(context, commands)
    advice += _advise_on_sample_size(context, commands)
    if context.training:
        advice += _advise_on_model_size(context.evaluation, context.training, commands)
    return advice


def _advise_on_thresholds(context: ReportContext, commands: CommandBuilder) -> Iterator[Advice]:
    """Propose one threshold for all classes if it raises F1, unless a precision or a recall was requested."""
    evaluation = context.evaluation
    predict = evaluation.metadata.predict
    if predict.get("min_score") is None and (predict.get("precision") or predict.get("recall")):
        return
    matching = evaluation.results.matching
    true_positives_by_class, false_positives_by_class = matching.count_detections_above(THRESHOLD_GRID)
    true_positive_counts = true_positives_by_class.sum(0)
    false_positive_counts = false_positives_by_class.sum(0)
    f1s = 2 * true_positive_counts / (true_positive_counts + false_positive_counts + matching.object_count)
    best_indices = (f1s == f1s.max()).nonzero()[0]
    best_index = best_indices[len(best_indices) // 2]
    stored_f1 = compute_precision_and_recall(matching, evaluation.thresholds)["F1"] or 0
    if f1s[best_index] - stored_f1 <= _MIN_F1_GAIN:
        return
    best_threshold = float(THRESHOLD_GRID[best_index])
    missed_count = matching.object_count - true_positive_counts[best_index]
    is_too_high = missed_count < matching.is_missed(evaluation.thresholds).sum()
    yield Advice(
        f"Its threshold is too {'high' if is_too_high else 'low'} for these images",
        f"{describe_operating_point(evaluation)} At {best_threshold:g} it would miss {missed_count}, "
        f"and make {false_positive_counts[best_index]}.",
        "Change the threshold, and then measure it on other images than these.",
        commands.build_export({"predict.min_score": best_threshold}),
    )


def _advise_on_undetected_classes(context: ReportContext, commands: CommandBuilder) -> Iterator[Advice]:
    """Name the classes without a true positive, and their numbers of training objects if those are known."""
    metrics = context.evaluation.metrics
    undetected_classes = find_undetected_classes(metrics)
    if not undetected_classes:
        return
    evidence = describe_undetected_classes(metrics)
    if context.training:
        object_counts = _count_objects_by_class(context.training.data)
        descriptions = [f"{object_counts.get(name, 0)} of {name}" for name in undetected_classes]
        evidence += f" Objects to learn from: {format_name_list(descriptions)}."
    action = "Label more of them, and check that the training images label every one. Then train again."
    yield Advice("A class is never found", evidence, action, commands.build_fine_tune())


def _advise_on_fit(evaluation: Evaluation, training: TrainingSummary, commands: CommandBuilder) -> Iterator[Advice]:
    """Propose another preset, more images or a longer training, from the AP on training and validation images."""
    training_ap = _get_ap(training.evaluation)
    validation_ap = _get_ap(evaluation)
    if training.better_preset and validation_ap < GOOD_SCORE:
        preset, reason = training.better_preset
        command = commands.build_preset_train(preset, training.pipeline.data)
        yield Advice("Another preset is likely to do much better", reason, f"Train with the preset {preset}.", command)
    if training_ap - validation_ap > _OVERFITTING_AP_GAP:
        yield Advice(
            "It overfits: it has learned its training images better than the task",
            f"Its AP of {validation_ap:.2f} is more than {_OVERFITTING_AP_GAP} below what it reaches on images that it "
            "trained on.",
            "Add more, and more varied, images to your labels. Then train again.",
            commands.build_fine_tune(),
        )
    elif training_ap < GOOD_SCORE and training.history:
        yield from _advise_on_duration(training.history, commands)


def _advise_on_duration(history: list[dict[str, float]], commands: CommandBuilder) -> Iterator[Advice]:
    """Propose three times the training time if the loss in `history` was still falling, or if that is very short."""
    window_length = max(1, len(history) // 5)
    previous_window = history[-2 * window_length : -window_length] or history
    previous_loss = fmean(record["loss"] for record in previous_window)
    final_loss = fmean(record["loss"] for record in history[-window_length:])
    if final_loss < _CONVERGED_LOSS_RATIO * previous_loss:
        evidence = f"The loss fell by {1 - final_loss / previous_loss:.0%} in the last fifth of the training."
    elif len(history) < _MIN_LOG_RECORDS:
        evidence = "It took under a hundred steps."
    else:
        return
    minutes = max(2, round(3 * history[-1]["seconds"] / 60))
    command = commands.build_fine_tune("--minutes", str(minutes))
    yield Advice("It was still improving when time ran out", evidence, "Train for longer.", command)


def _advise_on_training_objects(training: TrainingSummary, commands: CommandBuilder) -> Iterator[Advice]:
    """Report the classes with few training objects, and anchors that cover too few of the objects."""
    object_counts = _count_objects_by_class(training.data)
    rare_classes = [f"{name} ({count})" for name, count in object_counts.items() if count < MIN_RELIABLE_OBJECTS]
    if rare_classes:
        evidence = f"Objects to learn from: {format_name_list(rare_classes)}."
        action = f"Label at least {MIN_RELIABLE_OBJECTS} of each. Then train again."
        yield Advice("A class has too few examples", evidence, action, commands.build_fine_tune())
    label_paths = training.pipeline.data.train_paths
    uncovered_fraction = (training.coverage < MIN_COVERED_IOU).mean()
    if label_paths and training.can_fit_anchors and uncovered_fraction > _MAX_AFFECTED_FRACTION:
        evidence = f"{uncovered_fraction:.0%} of the objects reach an IoU of {MIN_COVERED_IOU} with no anchor shape."
        action = "Fit the anchors, and paste them into your pipeline."
        yield Advice("The anchors do not fit the objects", evidence, action, commands.build_anchor_fit(label_paths[0]))


def _advise_on_points(context: ReportContext, commands: CommandBuilder) -> Iterator[Advice]:
    """Report a low PCK, of all points together or of any one."""
    metrics = context.evaluation.metrics
    if find_weak_points(metrics) or ("points" in metrics and metrics["PCK"] < GOOD_SCORE):
        action = "Check that their labels are placed consistently, and label them on more objects. Then train again."
        yield Advice("Points are placed poorly", describe_point_errors(metrics), action, commands.build_fine_tune())


def _advise_on_shapes_and_fields(context: ReportContext, commands: CommandBuilder) -> Iterator[Advice]:
    """Report each error of the geometry, and each field, whose accuracy is low."""
    metrics = context.evaluation.metrics
    for name, evidence in describe_shape_and_field_errors(metrics).items():
        accuracies = [metrics.get(f"{name}_accuracy"), metrics.get(f"non_upright_{name}_accuracy")]
        if any(accuracy is not None and accuracy < GOOD_SCORE for accuracy in accuracies):
            action = f"Label more objects that vary in their {name}. Then train again."
            yield Advice(f"Its {name} is often wrong", evidence, action, commands.build_fine_tune())


def _advise_on_label_issues(context: ReportContext, commands: CommandBuilder) -> Iterator[Advice]:
    """Point to the report's list of likely label mistakes, if it has any."""
    if context.label_issues:
        evidence = f"In {format_count(len(context.label_issues), 'place')} the model is sure, and the labels disagree."
        action = "Go through the list under Likely label mistakes, and fix the labels that are wrong. Then train again."
        yield Advice("Some labels may be wrong", evidence, action, commands.build_fine_tune())


def _advise_on_object_sizes(context: ReportContext, commands: CommandBuilder) -> Iterator[Advice]:
    """Propose a larger input if many objects are small. Where that cannot help, propose the window's remedy."""
    metadata = context.model.metadata
    is_tiled = metadata.resizing.tiled
    small_fraction = (context.object_sides < SMALL_OBJECT_SIDE).mean()
    if small_fraction <= _MAX_AFFECTED_FRACTION or (is_tiled and context.evaluation.metrics["AP50"] >= GOOD_SCORE):
        return
    factor = min(2, 1.5 * SMALL_OBJECT_SIDE / np.quantile(context.object_sides, _MAX_AFFECTED_FRACTION))
    input_size = 32 * round(metadata.model["size"] * factor / 32)
    remedy = Remedy("Train at a larger input size.", {"model.size": input_size, "model.scale": "auto"})
    if is_tiled or input_size > _MAX_INPUT_SIZE:
        remedy = metadata.remedies.get("small_objects", remedy)
    evidence = f"{small_fraction:.0%} of them are under {SMALL_OBJECT_SIDE} pixels in the network input."
    command = commands.build_retrain(remedy.settings)
    yield Advice("Objects are too small for this input", evidence, remedy.action, command)


def _advise_on_commonest_error(context: ReportContext, commands: CommandBuilder) -> Iterator[Advice]:
    """Address the commonest error at the thresholds. Costs in AP50 would also count detections below them."""
    evaluation = context.evaluation
    error_counts = count_errors_by_type(evaluation.results.matching, evaluation.image_thresholds)
    error_type = max(error_counts, key=error_counts.__getitem__)
    if error_counts[error_type] <= _MIN_ERRORS_PER_OBJECT * evaluation.metrics["objects"]:
        return
    evidence = (
        f"{describe_operating_point(evaluation)} "
        f"This is its commonest kind of error, with {format_count(error_counts[error_type], 'case')}."
    )
    title, action = _TITLES_AND_ACTIONS_BY_ERROR[error_type]
    remedy = context.model.metadata.remedies.get(error_type)
    if remedy is None:
        yield Advice(title, evidence, f"{action} Then train again.", commands.build_fine_tune())
    elif all(key.startswith("predict.") for key in remedy.settings):
        yield Advice(title, evidence, remedy.action, commands.build_export(remedy.settings))
    else:
        yield Advice(title, evidence, f"{action} {remedy.action}", commands.build_retrain(remedy.settings))


def _advise_on_sample_size(context: ReportContext, commands: CommandBuilder) -> Iterator[Advice]:
    """Ask for more scored images if there are few objects, or if the interval of the AP is wide."""
    metrics = context.evaluation.metrics
    interval = metrics["AP_interval"]
    if metrics["objects"] < MIN_RELIABLE_OBJECTS or interval is None:
        evidence = f"They rest on {metrics['objects']} objects in {metrics['images']} images."
    elif (width := interval[1] - interval[0]) > _MAX_INTERVAL_WIDTH:
        evidence = f"With {metrics['images']} images, AP could be {width / 2:.2f} higher or lower on others like them."
    else:
        return
    title = "The metrics are uncertain"
    training = context.training
    is_published_split = context.evaluation.results.data.images[0].split == "val"
    if training and not is_published_split and training.pipeline.data.val_share < _ADVISED_VALIDATION_FRACTION:
        command = commands.build_retrain({"data.val_share": _ADVISED_VALIDATION_FRACTION})
        yield Advice(title, evidence, "Hold out more images.", command)
    else:
        yield Advice(title, evidence, "Label more images to score it on.", "")


def _advise_on_model_size(
    evaluation: Evaluation, training: TrainingSummary, commands: CommandBuilder
) -> Iterator[Advice]:
    """Propose the faster preset of `training`, if it has one."""
    if training.faster_preset:
        preset, trade_off = training.faster_preset
        evidence = f"Its AP50 is {evaluation.metrics['AP50']:.2f}, so the task is easy. {trade_off}"
        action = f"If speed matters, train with the preset {preset}, and compare the two models."
        command = commands.build_preset_train(preset, training.pipeline.data)
        yield Advice("A smaller model may be enough", evidence, action, command)


def _get_ap(evaluation: Evaluation) -> float:
    """Return the AP of `evaluation`, uncapped if its images are crowded."""
    return evaluation.main_metrics.get("AP_uncapped", evaluation.main_metrics["AP"])


def _count_objects_by_class(data: Dataset) -> dict[str, int]:
    """Return the number of unignored objects in `data`, by class name."""
    objects = Objects.concatenate([image.objects for image in data.images])
    counts = np.bincount(objects.labels[~objects.ignored], minlength=len(data.task.classes))
    return dict(zip(data.task.classes, counts.tolist(), strict=True))
