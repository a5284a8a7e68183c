"""Joining several label sets, and mapping one to another task, by the names of their classes and points."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from muntin.data.errors import IncompatibleLabelsError
from muntin.data.samples import Dataset, LabelledImage, Objects, Split
from muntin.structures.task import LANDMARKS, Task, build_skeleton
from muntin.utils.errors import UnknownNameError
from muntin.utils.formatting import format_name_list


class _SourceImage(NamedTuple):
    image: LabelledImage
    declared_classes: set[str]
    """The classes that its label set declares."""


def join_datasets(datasets: dict[Path, Dataset]) -> Dataset:
    """Join `datasets`, keyed by their paths, into one with all their classes and points.

    An image is ignored for each class that its set never declares. Where sets share an image, the later set's labels
    take precedence, unless only they are model-labelled. So does the split `test` over `val`, and `val` over `train`.
    """
    parts = list(datasets.values())
    if len(parts) == 1:
        return parts[0]
    task = _join_tasks(datasets)
    notes = [note for part in parts for note in part.notes]
    sources: dict[object, _SourceImage] = {}
    for path, part in datasets.items():
        declared_classes = {*part.task.classes, *part.declared_classes}
        shared_count = 0
        for key, image in _index_by_content(part.images).items():
            objects = _convert_objects(image.objects, part.task, task)
            source = _SourceImage(replace(image, objects=objects), declared_classes)
            if key in sources:
                source = _merge_labels(sources[key], source, task)
                shared_count += 1
            sources[key] = source
        if shared_count:
            notes.append(
                f"{path}: has {shared_count} images of an earlier set, whose labels of its classes it replaces."
            )
        undeclared_classes = [name for name in task.classes if name not in declared_classes]
        if undeclared_classes:
            class_list = format_name_list(undeclared_classes)
            notes.append(f"{path}: never declares {class_list}, so its images do not teach that as background.")
    return Dataset(
        images=[ignore_undeclared_classes(image, classes, task) for image, classes in sources.values()],
        task=task,
        problems=[problem for part in parts for problem in part.problems],
        notes=notes,
        declared_classes=tuple(dict.fromkeys(name for part in parts for name in part.declared_classes)),
        unused_geometries=tuple(name for part in parts for name in part.unused_geometries),
    )


def ignore_undeclared_classes(image: LabelledImage, declared_classes: set[str], task: Task) -> LabelledImage:
    """Cover `image` with a class-only ignored region for each class of `task` that is not in `declared_classes`."""
    labels = np.isin(task.classes, list(declared_classes), invert=True).nonzero()[0]
    if not len(labels):
        return image
    assert image.size is not None
    image_boxes = np.array([(0, 0, *image.size)] * len(labels), np.float32)
    regions = Objects.from_ignored_regions(image_boxes, labels, image.objects, task)
    regions = replace(regions, class_only=np.ones(len(labels), bool))
    objects = Objects.concatenate([image.objects, regions])
    return replace(image, objects=objects, labelled_row_count=len(image.labelled_objects))


def remap_classes(data: Dataset, task: Task) -> Dataset:
    """Map the classes and points of `data` to those of `task` by name. Objects of other classes become background."""
    labels_by_name = {name: label for label, name in enumerate(task.classes)}
    label_map = np.array([labels_by_name.get(name, -1) for name in data.task.classes])
    if (label_map < 0).all():
        raise IncompatibleLabelsError(
            f"These labels ({', '.join(data.task.classes)}) share no class with "
            f"the training labels ({', '.join(task.classes)})."
        )
    point_indices = get_name_indices(task.points, data.task.points, "point in the validation labels")
    images = []
    for image in data.images:
        fields = {name: values for name, values in image.objects.fields.items() if name in task.fields}
        if point_indices:
            fields[LANDMARKS] = fields[LANDMARKS][:, point_indices]
        objects = replace(image.objects, labels=label_map[image.objects.labels], fields=fields)
        is_kept = objects.labels >= 0
        row_count = image.labelled_row_count
        if row_count is not None:
            row_count = int(is_kept[:row_count].sum())
        images.append(replace(image, objects=objects[is_kept], labelled_row_count=row_count))
    return replace(data, images=images, task=task, unusable_images=[])


def get_name_indices(names: Sequence[str], valid_names: Sequence[str], category: str) -> list[int]:
    """Return the index of each of `names` in `valid_names`, or raise an `UnknownNameError` that says `category`."""
    for name in names:
        if name not in valid_names:
            raise UnknownNameError(category, name, valid_names)
    return [valid_names.index(name) for name in names]


def _merge_labels(earlier: _SourceImage, later: _SourceImage, task: Task) -> _SourceImage:
    """Merge two sets' labels of one image: those of the preferred set, and the other's of the remaining classes."""
    preferred, fallback = later, earlier
    if later.image.is_model_labelled and not earlier.image.is_model_labelled:
        preferred, fallback = earlier, later
    is_preferred_class = np.isin(task.classes, list(preferred.declared_classes))
    fallback_objects = fallback.image.objects[~is_preferred_class[fallback.image.objects.labels]]
    uses_fallback = not fallback.declared_classes <= preferred.declared_classes
    merged_image = replace(
        preferred.image,
        objects=Objects.concatenate([fallback_objects, preferred.image.objects]),
        split=_merge_splits(earlier.image.split, later.image.split),
        labelled_row_count=None,
        is_model_labelled=preferred.image.is_model_labelled or (uses_fallback and fallback.image.is_model_labelled),
    )
    return _SourceImage(merged_image, fallback.declared_classes | preferred.declared_classes)


def _merge_splits(earlier_split: Split | None, later_split: Split | None) -> Split | None:
    """Return the split of an image that is in two sets: `test` if either says so, then `val`, then `later_split`."""
    if "test" in (earlier_split, later_split):
        return "test"
    if "val" in (earlier_split, later_split):
        return "val"
    return later_split or earlier_split


def _join_tasks(datasets: dict[Path, Dataset]) -> Task:
    """Return a task with the classes and points of all `datasets`. Each must have every other field."""
    tasks = [data.task for data in datasets.values()]
    fields = {name: kind for task in tasks for name, kind in task.fields.items()}
    for path, data in datasets.items():
        for name in fields.keys() - {LANDMARKS}:
            if data.task.fields.get(name) != fields[name]:
                raise IncompatibleLabelsError(
                    f"{path}: lacks the field `{name}` of the other labels, so it cannot join them.", path=path
                )
    classes = tuple(dict.fromkeys(name for task in tasks for name in task.classes))
    points = tuple(dict.fromkeys(name for task in tasks for name in task.points))
    class_ids = next((task.class_ids for task in tasks if task.class_ids.keys() == set(classes)), {})
    mirror_permutations = (task.mirrored_points for task in tasks if task.points == points and task.mirrored_points)
    skeleton_pairs = [(task.points[start], task.points[end]) for task in tasks for start, end in task.skeleton]
    return Task(
        classes=classes,
        class_ids=class_ids,
        points=points,
        mirrored_points=next(mirror_permutations, None),
        skeleton=build_skeleton(skeleton_pairs, points),
        fields=fields,
    )


def _index_by_content(images: list[LabelledImage]) -> dict[object, LabelledImage]:
    """Key `images` by content digest and orientation. A further copy is its own key, so one set's copies all stay."""
    images_by_key: dict[object, LabelledImage] = {}
    for image in images:
        orientation = image.record.orientation if image.record else None
        key = (image.identity.content_digest, orientation)
        images_by_key[image if key in images_by_key else key] = image
    return images_by_key


def _convert_objects(objects: Objects, source_task: Task, target_task: Task) -> Objects:
    """Renumber the classes and points of `objects` for `target_task`. Points not in `source_task` are unlabelled."""
    fields = dict(objects.fields)
    if target_task.points:
        point_indices = [target_task.points.index(name) for name in source_task.points]
        fields[LANDMARKS] = np.zeros((len(objects), len(target_task.points), 3), np.float32)
        fields[LANDMARKS][:, point_indices] = objects.fields.get(LANDMARKS, 0)
    label_map = np.array([target_task.classes.index(name) for name in source_task.classes], np.int64)
    return replace(objects, labels=label_map[objects.labels], fields=fields)
