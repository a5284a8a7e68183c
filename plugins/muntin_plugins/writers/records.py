"""Conversions of one image's labels that several writers share."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from muntin import Detections
from muntin.data import LabelledImage, Task, compute_label_checksum
from muntin_plugins.rotated import CORNERS, RotatedBox


def is_model_labelled(image: LabelledImage) -> bool:
    """Return whether the labels of `image` are a model's: fresh predictions, or stored ones that are uncorrected."""
    return image.is_model_labelled or image.detections is not None


def drop_ignored(image: LabelledImage) -> LabelledImage:
    """Return `image` without its ignored objects, which a format without that flag would turn into real ones."""
    return replace(image, objects=image.objects[~image.objects.ignored])


def replace_field(image: LabelledImage, name: str, values: NDArray[Any]) -> LabelledImage:
    """Return a copy of `image` whose objects have the [n, ...] `values` as the field `name`."""
    fields = image.objects.fields | {name: values}
    return replace(image, objects=replace(image.objects, fields=fields))


def get_detections(image: LabelledImage, task: Task) -> Detections:
    """Return the model's detections of `image`, or else its labels with a score of 1. An unlabelled point scores 0."""
    if image.detections is not None:
        return image.detections
    objects = image.objects
    scores = np.ones(len(objects), np.float32)
    return Detections(
        objects.boxes, scores, objects.labels, task.classes, objects.fields, image.size, kinds=task.fields
    )


def get_absolute_path(image: LabelledImage) -> Path:
    """Return the path of `image` with its directory resolved. The file keeps its name even if it is a symlink."""
    return image.path.parent.resolve() / image.path.name


def compute_shape_checksum(image: LabelledImage, task: Task, stem: str | None = None) -> str:
    """Return the label checksum of `image` for a format whose reader derives a rotated object's box from its corners.

    `stem` is that of the image's copy, if the writer renames it.
    """
    if CORNERS in image.objects.fields:
        boxes = RotatedBox().extents(image.objects.fields[CORNERS])
        image = replace(image, objects=replace(image.objects, boxes=boxes))
    return compute_label_checksum(image, task, stem)


def format_number(value: float, decimals: int = 3) -> str:
    """Format `value` with at most `decimals` places. A whole number has no decimal point, for parsers of integers."""
    rounded = round(float(value), decimals) + 0.0  # Adding zero turns -0.0 into 0.0.
    return np.format_float_positional(rounded, trim="-")
