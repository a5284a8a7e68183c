"""The labelled images on which an export chooses thresholds and measures accuracy."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from muntin.data import Dataset, Task
from muntin.data.reading.data_section import read_data_section, select_usable_images
from muntin.data.reading.joining import ignore_undeclared_classes, remap_classes
from muntin.data.reading.loading import log_notes_and_problems
from muntin.data.reading.readers import read_labels
from muntin.data.samples import has_objects
from muntin.data.splitting.sampling import limit_images, shuffle_images
from muntin.model.run import Run
from muntin.onnx_export.errors import NoValidationDataError
from muntin.utils.console import log_message
from muntin.utils.errors import MuntinError
from muntin.utils.types import PathLike

MAX_SAMPLED_PIXELS = 6e8
_MAX_MEASURED_IMAGES = 1000


class ExportData(NamedTuple):
    """Labelled images, divided by whether the run trained on them."""

    training: Dataset
    """Images that the run trained on, which serve only to calibrate INT8."""
    validation: Dataset
    """Images that it did not train on. They have objects, and none is a test image."""


def read_named_data(run: Run, task: Task, data: PathLike) -> ExportData:
    """Read the labels at `data` in the classes of `task`, without test images and model-labelled ones."""
    resolver = run.load_resolver()
    labels = read_labels(Path(data), resolver.registry, resolver.pipeline.data.format, task.fields)
    log_notes_and_problems(labels)
    declared_classes = {*labels.task.classes, *labels.declared_classes}
    remapped = remap_classes(labels, task)
    images = [ignore_undeclared_classes(image, declared_classes, task) for image in remapped.images]
    training, validation = run.read_image_history().select_tuning_images(replace(remapped, images=images))
    for note in validation.notes:
        log_message(f"{data}: {note}")
    log_message(
        f"{data}: has {len(validation.images)} unseen images, and {len(training.images)} that the run trained on."
    )
    if not has_objects(validation.images):
        raise NoValidationDataError(
            f"{data}: has no object in an image that the run did not train on, outside its test split and its "
            "model-labelled images."
        )
    return ExportData(training, validation)


def read_run_data(run: Run, task: Task, is_required: bool) -> ExportData | None:
    """Read the split of `run`. Without usable validation images, raise if `is_required` and else return None."""
    resolver = run.load_resolver()
    try:
        labels = read_data_section(resolver.pipeline.data, resolver.registry, task.fields)
        training, validation = run.read_split().find_images(select_usable_images(task, labels))
        if has_objects(validation.images):
            return ExportData(training, validation)
        reason = "The run has no validation image with an object."
    except MuntinError as error:
        reason = f"The run's labels cannot be read: {error}"
    if is_required:
        raise NoValidationDataError(
            f"{reason} This needs labelled images that it did not train on. Name them with --data."
        )
    log_message(f"{reason} To measure accuracy, name labelled images with --data.")
    return None


def select_measurement_images(validation: Dataset) -> Dataset:
    """Sample the images on which the accuracy bounds are checked, from those of `validation` that a person labelled."""
    eligible_images = [image for image in validation.images if not image.is_model_labelled]
    images = limit_images(shuffle_images(eligible_images), _MAX_MEASURED_IMAGES, MAX_SAMPLED_PIXELS)
    if not has_objects(images):
        raise NoValidationDataError(
            "Cannot measure the accuracy loss: no unseen image has an object that a person labelled. "
            "Pass other images with --data."
        )
    sample_text = f"{len(images)} of the " if len(images) < len(eligible_images) else ""
    log_message(f"Accuracy is measured on {sample_text}{len(eligible_images)} unseen images.")
    return replace(validation, images=images)
