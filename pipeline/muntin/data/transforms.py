"""Geometric transforms of labels, which keep them aligned with their pixels."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from muntin.data.samples import Objects, Sample
from muntin.structures import ABSENT, LANDMARKS, BoxType, Region, Task, find_geometry, get_field_type
from muntin.structures.detections import FloatArray

AffineMatrix = NDArray[np.floating[Any]]
"""[2, 3]: maps (x, y, 1) to the new (x, y)."""

_MIN_VISIBLE_FRACTION = 0.25


def build_affine_matrix(scale: ArrayLike = 1, shift: ArrayLike = 0, degrees: float = 0) -> AffineMatrix:
    """Return the matrix that scales by `scale`, rotates clockwise by `degrees` about the origin, and adds `shift`.

    `scale` and `shift` are each one number, or one for x and one for y.
    """
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    linear = np.array([[cos, -sin], [sin, cos]]) * np.asarray(scale)
    return np.column_stack([linear, np.broadcast_to(shift, 2)])


def transform_objects(objects: Objects, matrix: AffineMatrix, task: Task) -> Objects:
    """Apply `matrix` to the boxes of `objects`, and to each field by its type in `task`.

    A mirroring matrix also swaps the left and right landmarks.
    """
    fields = {}
    for name, values in objects.fields.items():
        fields[name] = get_field_type(task.fields[name]).transform(values, matrix).astype(np.float32)
    if task.mirrored_points and np.linalg.det(matrix[:, :2]) < 0:
        fields[LANDMARKS] = fields[LANDMARKS][:, task.mirrored_points]
    # After a rotation by other than quarter turns, only the shape determines the new box.
    is_oblique = matrix[0, :2].all()
    shape_field = find_geometry(task.fields)
    if is_oblique and shape_field:
        name, geometry = shape_field
        boxes = geometry.extents(fields[name])
    else:
        boxes = transform_boxes(objects.boxes, matrix)
    return replace(objects, boxes=boxes, fields=fields)


def transform_boxes(boxes: FloatArray, matrix: AffineMatrix) -> FloatArray:
    """Apply `matrix` to the [n, 4] `boxes`, as `BoxType.transform` does."""
    return BoxType().transform(boxes, matrix).astype(np.float32)


def resize_sample(sample: Sample, size: tuple[int, int], task: Task) -> Sample:
    """Resize `sample` to `size`, a width and a height, with the antialiased filter that an exported model uses."""
    pixels = np.asarray(Image.fromarray(sample.pixels).resize(size, Image.Resampling.BILINEAR))
    matrix = build_affine_matrix(np.divide(size, sample.size))
    return Sample(pixels, transform_objects(sample.objects, matrix, task))


def crop_objects(objects: Objects, region: Region, task: Task) -> Objects:
    """Clip `objects` to `region`, without translating them, and drop those outside it.

    An object of which less than a quarter remains becomes ignored, and points outside the region become absent.
    """
    shape_field = find_geometry(task.fields)
    if shape_field:
        name, geometry = shape_field
        shapes, visible_fractions = geometry.crop(objects.fields[name], region)
        boxes = clip_boxes(geometry.extents(shapes), region)
        cropped = replace(objects, boxes=boxes, fields=objects.fields | {name: shapes.astype(np.float32)})
    else:
        cropped = replace(objects, boxes=clip_boxes(objects.boxes, region))
        visible_fractions = cropped.sizes.prod(1) / objects.sizes.prod(1).clip(min=1e-9)
    cropped = mark_points_outside(cropped, region, task, ABSENT)
    is_ignored = objects.ignored | (visible_fractions < _MIN_VISIBLE_FRACTION)
    return replace(cropped, ignored=is_ignored)[visible_fractions > 0]


def clip_boxes(boxes: FloatArray, region: Region) -> FloatArray:
    """Clip the [n, 4] `boxes` to `region`."""
    return boxes.clip(region[:2] * 2, region[2:] * 2).astype(np.float32)


def mark_points_outside(objects: Objects, region: Region, task: Task, state: float) -> Objects:
    """Return `objects` with their visible points outside `region` set to `state`, in every field of `task`."""
    fields = dict(objects.fields)
    for name, field_type in task.field_types.items():
        if name in fields:
            fields[name] = field_type.mark_outside(fields[name], region, state)
    return replace(objects, fields=fields)
