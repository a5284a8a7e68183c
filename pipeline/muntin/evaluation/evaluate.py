"""Selecting the images, classes and fields that models are evaluated on, and running the models on them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from muntin.data import Dataset
from muntin.data.reading.joining import remap_classes
from muntin.data.samples import has_objects
from muntin.evaluation.caveats import Caveats
from muntin.evaluation.errors import NoScorableObjectError, NoSharedClassError, NoUnseenImageError
from muntin.evaluation.evaluation import Evaluation
from muntin.evaluation.results import Results
from muntin.inference.arguments import check_min_score
from muntin.inference.metadata import Metadata
from muntin.inference.model import Model, ParallelModel
from muntin.runs.history import ImageHistory
from muntin.structures import BOXES, LANDMARKS, VISIBLE, Task
from muntin.structures.task import build_skeleton, list_unresolved_kinds
from muntin.utils.console import log_message
from muntin.utils.errors import MissingPluginError, UnknownNameError
from muntin.utils.formatting import format_name_list
from muntin.utils.types import PathLike


class SplitEvaluations(NamedTuple):
    """The `evaluations` of several models on the same images of a `split`, and its number of unusable images."""

    evaluations: list[Evaluation]
    split: str
    unusable_image_count: int


def evaluate_models(
    models: Sequence[ParallelModel],
    labels: Dataset,
    split: str | None,
    labels_path: PathLike,
    classes: Sequence[str] = (),
    min_score: float | None = None,
) -> SplitEvaluations:
    """Evaluate each of `models` on the images of `labels` that none of them was trained on.

    Args:
        split: "train", "val", "test" or "all". By default the first of "test", "val" and "all" that has objects.
        labels_path: Names `labels` in errors.
        classes: The classes to score. By default, those that every model has and that `labels` declares.
        min_score: Replaces the stored threshold of every class.
    """
    if min_score is not None:
        check_min_score(min_score)
    metadatas = [model.metadata for model, _ in models]
    scored_split, labels = _select_split(labels, split)
    # COCO ranks detections of equal score by their image's id.
    labels = replace(labels, images=sorted(labels.images, key=lambda image: image.id or 0))
    scored_classes, caveats = _select_classes(metadatas, labels, classes, labels_path)
    task = _build_shared_task(metadatas, labels.task, scored_classes)
    data = remap_classes(labels, task)
    data, caveats = _exclude_training_images(data, [model for model, _ in models], split, caveats)
    data, caveats = exclude_model_labelled_images(data, caveats)
    if not has_objects(data.images):
        raise NoScorableObjectError(
            f"{labels_path}: has no object of the model's classes ({format_name_list(scored_classes)}) in a usable "
            "image, so AP is undefined."
        )
    caveats = replace(caveats, unscored_outputs=list_unscored_outputs(metadatas, data))
    evaluations = []
    for model, worker_count in models:
        results = Results.from_model(model, data, worker_count)
        metadata = _restrict_metadata(model.metadata, task, min_score)
        threshold_images = model.training_record.threshold_images if model.training_record else ()
        evaluations.append(Evaluation(results, metadata, caveats, threshold_images))
    return SplitEvaluations(evaluations, scored_split, len(labels.unusable_images))


def list_outputs(metadata: Metadata) -> list[str]:
    """Return the names of a model's points, and of its fields other than the boxes and the landmarks."""
    return [*metadata.points, *(name for name in metadata.fields if name not in (BOXES, LANDMARKS))]


def list_unscored_outputs(metadatas: Sequence[Metadata], data: Dataset) -> list[str]:
    """Return the points and fields that every model in `metadatas` outputs, and of which `data` has no label."""
    labelled_names = set(data.task.fields)
    if data.task.points:
        for image in data.images:
            states = image.objects.fields[LANDMARKS][~image.objects.ignored, :, 2]
            point_indices = (states == VISIBLE).any(0).nonzero()[0]
            labelled_names.update(data.task.points[index] for index in point_indices)
    shared_outputs = _intersect_names([list_outputs(metadata) for metadata in metadatas])
    return [name for name in shared_outputs if name not in labelled_names]


def exclude_model_labelled_images(data: Dataset, caveats: Caveats) -> tuple[Dataset, Caveats]:
    """Remove the model-labelled images from `data`, unless no other has an object, and record which in `caveats`."""
    images = [image for image in data.images if not image.is_model_labelled]
    if not has_objects(images):
        return data, replace(caveats, model_labelled=data.has_model_labels)
    return replace(data, images=images), replace(caveats, model_labelled_images=len(data.images) - len(images))


def _select_split(labels: Dataset, split: str | None) -> tuple[str, Dataset]:
    """Return the name of `split`, or of the default one, and its part of `labels`."""
    available_splits = {image.split_name for image in labels.images if len(image.objects)} | {"all"}
    split = split or next(name for name in ("test", "val", "all") if name in available_splits)
    if split not in available_splits:
        raise UnknownNameError("split with objects", split, available_splits)
    if split == "all":
        return split, labels
    log_message(f"Scoring the {split} split.")
    images = [image for image in labels.images if image.split_name == split]
    unusable_images = [image for image in labels.unusable_images if image.split_name == split]
    return split, replace(labels, images=images, unusable_images=unusable_images)


def _select_classes(
    metadatas: list[Metadata], labels: Dataset, requested_classes: Sequence[str], labels_path: PathLike
) -> tuple[list[str], Caveats]:
    """Return the classes to score, and unless they were requested, caveats that name the others."""
    shared_classes = _intersect_names([metadata.classes for metadata in metadatas])
    for name in requested_classes:
        if name not in shared_classes:
            raise UnknownNameError("class", name, shared_classes)
    if requested_classes:
        return list(dict.fromkeys(requested_classes)), Caveats()
    declared_classes = {*labels.task.classes, *labels.declared_classes}
    if declared_classes.isdisjoint(shared_classes):
        raise NoSharedClassError(
            f"{labels_path}: these labels ({format_name_list(labels.task.classes)}) share no class with the model "
            f"({format_name_list(shared_classes)})."
        )
    model_classes = {name for metadata in metadatas for name in metadata.classes}
    caveats = Caveats(
        unknown_classes=[name for name in labels.task.classes if name not in model_classes],
        undeclared_classes=[name for name in shared_classes if name not in declared_classes],
    )
    return [name for name in shared_classes if name in declared_classes], caveats


def _build_shared_task(metadatas: list[Metadata], label_task: Task, classes: list[str]) -> Task:
    """Return a task of `classes`, with the points and fields of `label_task` that every model predicts."""
    first_model = metadatas[0]
    unlabelled_fields = {name: kind for name, kind in first_model.fields.items() if name not in label_task.fields}
    for kind_name in list_unresolved_kinds(unlabelled_fields):
        raise MissingPluginError(
            f"Scoring this model needs the plugin of its field type '{kind_name}'. Install it, or pass -p.",
            name=kind_name,
        )
    points = _intersect_names([*(metadata.points for metadata in metadatas), label_task.points])
    fields = {}
    for name, kind in label_task.fields.items():
        is_predicted = all(metadata.fields.get(name) == kind for metadata in metadatas)
        if is_predicted and (points or name != LANDMARKS):
            fields[name] = kind
    bones = [(first_model.points[start], first_model.points[end]) for start, end in first_model.skeleton]
    return Task(classes=tuple(classes), points=tuple(points), skeleton=build_skeleton(bones, points), fields=fields)


def _exclude_training_images(
    data: Dataset, models: list[Model], requested_split: str | None, caveats: Caveats
) -> tuple[Dataset, Caveats]:
    """Remove from `data` the images that any of `models` was trained on, and count them in `caveats`.

    A single model keeps them if `requested_split` is "train", or if no other image has an object.
    """
    records = [model.training_record.trained_on if model.training_record else None for model in models]
    unseen = data
    for record in filter(None, records):
        _, unseen = ImageHistory.parse(record).partition_trained(unseen)
    seen_count = len(data.images) - len(unseen.images)
    caveats = replace(caveats, images_seen_in_training=None if None in records else seen_count)
    if seen_count and len(models) > 1 and not has_objects(unseen.images):
        raise NoUnseenImageError(
            f"One model or the other trained on every image with an object ({seen_count} of {len(data.images)} images "
            "in all). Give labels of other images."
        )
    if seen_count and len(models) == 1 and (requested_split == "train" or not has_objects(unseen.images)):
        log_message(f"Scoring {seen_count} images that the model trained on.")
        return data, replace(caveats, scored_on_training_images=True)
    return unseen, caveats


def _restrict_metadata(metadata: Metadata, task: Task, min_score: float | None) -> Metadata:
    """Return a copy of `metadata` with the classes and points of `task`, and with `min_score` if that is given."""
    changes: dict[str, Any] = {"classes": task.classes, "points": task.points, "skeleton": task.skeleton}
    if min_score is not None:
        changes["predict"] = metadata.predict | {"min_score": min_score}
    return metadata.model_copy(update=changes)


def _intersect_names(name_lists: Sequence[Sequence[str]]) -> list[str]:
    """Return the names that are in each of `name_lists`, in the order of the first."""
    shared_names = set(name_lists[0]).intersection(*name_lists[1:])
    return [name for name in name_lists[0] if name in shared_names]
