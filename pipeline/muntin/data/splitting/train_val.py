"""Choosing training and validation sets that share one task and no image."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from muntin.config.pipeline import DataSection
from muntin.data.checking.audit import audit_dataset
from muntin.data.checking.bit_depth import fit_pixel_mapping
from muntin.data.errors import UntrainableLabelsError
from muntin.data.image_index import BoolArray, ImageIndex
from muntin.data.reading.joining import get_name_indices, remap_classes
from muntin.data.reading.readers import check_trainable
from muntin.data.samples import Dataset, LabelledImage, get_identities, has_objects
from muntin.data.splitting.history import SplitHistory
from muntin.data.splitting.holdout import hold_out_images
from muntin.structures.task import Task, build_skeleton
from muntin.utils.errors import InvalidPipelineError

_TRAINING_COPIES_OF_TEST = "images leave training, because they are test images or copies of them"
_TRAINING_COPIES_OF_VALIDATION = "images leave training, because they are validation images or copies of them"
_VALIDATION_COPIES_OF_TEST = "validation images are left out, because they are test images or copies of them"
_VALIDATION_TRAINED = "validation images are left out, because the model trains or trained on them"
_VALIDATION_MODEL_LABELLED = "validation images are left out, because they are model-labelled"
_HELD_OUT_EARLIER = "images move from training to validation, because an earlier round held them out"
_HELD_OUT_MODEL_LABELLED = "model-labelled images leave training, because an earlier round held them out"
_NOTHING_HELD_OUT = (
    "No image can be held out: each is model-labelled, is needed to learn its class, or is a copy or a neighbour of "
    "a training image. Give other labelled images with --val."
)


class DatasetSplits(NamedTuple):
    training: Dataset
    """It carries the notes and problems of both sets."""
    validation: Dataset


def split_dataset(
    labels: Dataset, section: DataSection, seed: int, history: SplitHistory | None = None
) -> DatasetSplits:
    """Choose training and validation sets from `labels` that share no image or copy.

    Test images of any round, and their copies, are in neither set.

    Args:
        section: Gives the fraction to hold out if `labels` has no validation split, and the classes to learn.
        seed: Seeds the choice of images to hold out.
        history: The splits of earlier rounds, which their images keep.
    """
    check_trainable(labels)
    history = history or SplitHistory()
    notes: list[str] = []
    train_images, val_images = _select_disjoint_images(labels, history, notes)

    was_held_out = history.held_out.find_copies(get_identities(train_images)) & bool(section.val_share)
    was_held_out[was_held_out] = ~history.find_trained(list(compress(train_images, was_held_out)))
    is_excluded = was_held_out & np.array([image.is_model_labelled for image in train_images], bool)
    train_images = _exclude_images(train_images, is_excluded, _HELD_OUT_MODEL_LABELLED, notes)
    was_held_out = was_held_out[~is_excluded]

    task = _apply_task_settings(_fit_task(labels.task, train_images), section)
    train_images = remap_classes(replace(labels, images=train_images), task).images
    val_images = remap_classes(replace(labels, images=val_images), task).images
    if not val_images:
        remaining, held_out = hold_out_images(Dataset(train_images, task), section.val_share, seed, history)
        train_images, val_images = remaining.images, held_out.images
        if not val_images and round(section.val_share * len(train_images)):
            notes.append(_NOTHING_HELD_OUT)
    elif has_objects(compress(train_images, ~was_held_out)):
        val_images += compress(train_images, was_held_out)
        train_images = _exclude_images(train_images, was_held_out, _HELD_OUT_EARLIER, notes)
    # The search is approximate, and copies of copies need not match, so the reverse search verifies the result.
    val_images = _exclude_images(val_images, _find_copies(val_images, train_images), _VALIDATION_TRAINED, notes)

    training = replace(
        labels,
        images=train_images,
        task=fit_pixel_mapping(task, train_images, section.bands),
        notes=labels.notes + notes,
        problems=labels.problems + audit_dataset(labels),
        unusable_images=[],
    )
    return DatasetSplits(training, replace(training, images=val_images, notes=[], problems=[]))


def _select_disjoint_images(
    labels: Dataset, history: SplitHistory, notes: list[str]
) -> tuple[list[LabelledImage], list[LabelledImage]]:
    """Return the published training and validation images of `labels`, without those that leak between splits.

    Each kind of exclusion is counted in `notes`.
    """
    train_images = labels.select_split("train")
    is_test_copy = history.find_test_copies(train_images, labels)
    train_images = _exclude_images(train_images, is_test_copy, _TRAINING_COPIES_OF_TEST, notes)

    val_images = labels.select_split("val")
    is_test_copy = history.find_test_copies(val_images, labels)
    val_images = _exclude_images(val_images, is_test_copy, _VALIDATION_COPIES_OF_TEST, notes)
    val_images = _exclude_images(val_images, history.find_trained(val_images), _VALIDATION_TRAINED, notes)
    is_model_labelled = [image.is_model_labelled for image in val_images]
    val_images = _exclude_images(val_images, is_model_labelled, _VALIDATION_MODEL_LABELLED, notes)

    val_paths = {image.path for image in labels.select_split("val")}
    is_val_image = [image.path in val_paths for image in train_images]
    train_images = _exclude_images(train_images, is_val_image, _TRAINING_COPIES_OF_VALIDATION, notes)
    is_val_copy = _find_copies(train_images, val_images)
    if has_objects(compress(train_images, ~is_val_copy)):
        train_images = _exclude_images(train_images, is_val_copy, _TRAINING_COPIES_OF_VALIDATION, notes)
    return train_images, val_images


def _find_copies(images: list[LabelledImage], originals: list[LabelledImage]) -> BoolArray:
    """Return, for each of `images`, whether it is a copy of one of `originals`."""
    return ImageIndex(get_identities(originals)).find_copies(get_identities(images))


def _exclude_images(
    images: list[LabelledImage], is_excluded: Iterable[object], description: str, notes: list[str]
) -> list[LabelledImage]:
    """Return `images` without those where `is_excluded`. Append their count, followed by `description`, to `notes`."""
    kept_images = [image for image, excluded in zip(images, is_excluded, strict=True) if not excluded]
    if len(kept_images) < len(images):
        notes.append(f"{len(images) - len(kept_images)} {description}.")
    return kept_images


def _fit_task(task: Task, train_images: list[LabelledImage]) -> Task:
    """Return `task` with only the classes that occur in `train_images`, and with their largest object count."""
    if not has_objects(train_images):
        raise UntrainableLabelsError(
            "Every image with an object is also in the validation or test split. None is left to train on."
        )
    used_labels = {label for image in train_images for label in image.labelled_objects.labels.tolist()}
    classes = tuple(name for label, name in enumerate(task.classes) if label in used_labels)
    max_object_count = max(len(image.labelled_objects) for image in train_images)
    return task.model_copy(update={"classes": classes, "most_objects": max_object_count})


def _apply_task_settings(task: Task, section: DataSection) -> Task:
    """Return `task` with the `classes`, `skeleton` and `flip_pairs` that `section` sets."""
    if section.classes is not None:
        get_name_indices(section.classes, task.classes, "class in `data.classes`")
        task = task.model_copy(update={"classes": tuple(dict.fromkeys(section.classes))})
    if section.skeleton is not None:
        skeleton_points = [name for pair in section.skeleton for name in pair]
        get_name_indices(skeleton_points, task.points, "point in `data.skeleton`")
        task = task.model_copy(update={"skeleton": build_skeleton(section.skeleton, task.points)})
    if section.flip_pairs is not None:
        task = task.model_copy(update={"mirrored_points": _build_mirror_permutation(section.flip_pairs, task.points)})
    return task


def _build_mirror_permutation(flip_pairs: Iterable[Sequence[str]], points: Sequence[str]) -> tuple[int, ...]:
    """Return, for each of `points`, the index of its partner in `flip_pairs`, or else its own."""
    permutation = list(range(len(points)))
    for pair in flip_pairs:
        left, right = get_name_indices(pair, points, "point in `data.flip_pairs`")
        if permutation[left] != left or permutation[right] != right:
            raise InvalidPipelineError(
                f"`data.flip_pairs`: a point of {list(pair)} is in two pairs.", key="data.flip_pairs"
            )
        permutation[left], permutation[right] = right, left
    return tuple(permutation)
