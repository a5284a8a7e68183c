"""Reading the labels that the `data` section of a pipeline names."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from muntin.config.pipeline import DataSection
from muntin.config.registry import Registry
from muntin.data.errors import IncompatibleLabelsError, InvalidValidationSetError, UntrainableLabelsError
from muntin.data.image_index import ImageIndex
from muntin.data.reading.joining import ignore_undeclared_classes, join_datasets, remap_classes
from muntin.data.reading.readers import append_problems, check_trainable, read_labels
from muntin.data.samples import Dataset, LabelledImage, get_identities, has_objects
from muntin.structures.task import FieldKind, Task
from muntin.utils.errors import InvalidPipelineError
from muntin.utils.formatting import format_name_list


def read_data_section(
    section: DataSection, registry: Registry, needs: Mapping[str, FieldKind] | None = None
) -> Dataset:
    """Read and join the labels of `section.train` and `section.val`. `needs` has the fields that the stages require."""
    if not section.train_paths:
        raise InvalidPipelineError(
            "Name the labels to train on: `muntin train DATA`, or `data.train` in the pipeline file.", key="data.train"
        )
    datasets = {path: read_labels(path, registry, section.format, needs or {}) for path in section.train_paths}
    return add_validation_labels(join_datasets(datasets), section, registry)


def add_validation_labels(labels: Dataset, section: DataSection, registry: Registry) -> Dataset:
    """Replace the validation split of `labels` by that of `section.val`, or by all of `section.val` if it has none."""
    val_path = section.val
    if val_path is None:
        return labels
    check_trainable(labels)
    val_labels = read_labels(val_path, registry, section.format, labels.task.fields)
    val_images = val_labels.select_split("val") or [image for image in val_labels.images if image.split != "test"]
    _check_validation_images(val_images, val_labels, labels, val_path)

    classes = tuple(dict.fromkeys(labels.task.classes + val_labels.task.classes))
    task = labels.task.model_copy(update={"classes": classes})
    declared_classes = {*val_labels.task.classes, *val_labels.declared_classes}
    added_images = [replace(image, split="val") for image in val_images] + val_labels.select_split("test")
    added_images = remap_classes(replace(val_labels, images=added_images), task).images
    added_images = [ignore_undeclared_classes(image, declared_classes, task) for image in added_images]

    val_image_paths = {image.path.resolve() for image in val_images}
    candidates = [image for image in labels.images if image.split != "val"]
    kept_images = [
        image for image in candidates if image.split == "test" or image.path.resolve() not in val_image_paths
    ]
    if not has_objects(image for image in kept_images if image.split_name == "train"):
        raise UntrainableLabelsError(
            f"{val_path}: lists every image with an object, which leaves none to train on.", path=val_path
        )

    notes = labels.notes + val_labels.notes
    if len(kept_images) < len(candidates):
        removed_count = len(candidates) - len(kept_images)
        notes.append(f"{val_path}: lists {removed_count} images of the data, which leave training.")
    undeclared_classes = [name for name in classes if name not in declared_classes]
    if undeclared_classes:
        class_list = format_name_list(undeclared_classes)
        notes.append(f"{val_path}: never declares {class_list}, so that is not scored in its images.")
    return replace(
        labels,
        images=kept_images + added_images,
        task=task,
        problems=labels.problems + val_labels.problems,
        notes=notes,
        unusable_images=[],
    )


def list_usable_images(labels: Dataset) -> list[LabelledImage]:
    """Return the images of `labels` that a run may train or validate on, each once."""
    evaluation_paths = {image.path for image in labels.images if image.split in ("val", "test")}
    train_images = [image for image in labels.select_split("train") if image.path not in evaluation_paths]
    return train_images + labels.select_split("val")


def select_usable_images(task: Task, labels: Dataset) -> Dataset:
    """Return the images of `labels` that a run may train or validate on, with the classes and points of `task`."""
    return remap_classes(replace(labels, images=list_usable_images(labels)), task)


def _check_validation_images(
    val_images: list[LabelledImage], val_labels: Dataset, train_labels: Dataset, val_path: Path
) -> None:
    """Raise an error if `val_images` of `val_labels`, read from `val_path`, cannot validate `train_labels`."""
    if not val_images:
        message = append_problems(f"{val_path}: holds no usable image to validate on.", val_labels)
        raise InvalidValidationSetError(message, path=val_path)
    if set(val_labels.task.classes).isdisjoint(train_labels.task.classes):
        raise IncompatibleLabelsError(f"{val_path}: its labels share no class with the training labels.", path=val_path)
    test_images = train_labels.select_split("test") + val_labels.select_split("test")
    if ImageIndex(get_identities(test_images)).find_copies(get_identities(val_images)).all():
        raise InvalidValidationSetError(
            f"{val_path}: holds only images of the test split, which must not choose thresholds or stop training. "
            "Omit --val to hold out some of the training images.",
            path=val_path,
        )
