"""Converting a `Sheet`, whose objects have names, into a `LabelledImage` of arrays."""

from collections.abc import Iterable

import numpy as np

from muntin.data.errors import LabelFileError
from muntin.data.reading.sheets import Sheet
from muntin.data.samples import LabelledImage, Objects
from muntin.structures import LANDMARKS, VISIBLE, FieldType
from muntin.structures.detections import FloatArray

FieldShapes = dict[str, tuple[int, ...]]
"""The shape of one object's value of each field, by the field's name."""


def infer_field_shapes(sheets: Iterable[Sheet], field_count: int) -> FieldShapes:
    """Return the shape of each field in the first object of `sheets` that has it. Stop after `field_count` fields."""
    shapes: FieldShapes = {}
    for sheet in sheets:
        for parsed_object in sheet.objects:
            if not parsed_object.fields:
                continue
            for name, values in parsed_object.fields.items():
                shapes.setdefault(name, np.shape(values))
            if len(shapes) >= field_count:
                return shapes
    return shapes


def convert_sheet(
    sheet: Sheet,
    class_indices: dict[str, int],
    point_indices: dict[str, int],
    field_types: dict[str, FieldType],
    field_shapes: FieldShapes,
) -> LabelledImage:
    """Convert `sheet` into an image that is not yet checked.

    Args:
        class_indices: The index of each class name, as the labels spell it.
        point_indices: The index of each point name.
        field_types: The type of each field other than the landmarks.
        field_shapes: The shape of each field that any object has.
    """
    fields = {}
    if point_indices:
        fields[LANDMARKS] = _stack_points(sheet, point_indices)
    for name, field_type in field_types.items():
        fields[name] = _stack_field(sheet, name, field_type, field_shapes.get(name, ()))
    objects = Objects(
        boxes=np.array([parsed_object.box for parsed_object in sheet.objects], np.float32).reshape(-1, 4),
        labels=np.array([class_indices[parsed_object.name] for parsed_object in sheet.objects], np.int64),
        ignored=np.array([parsed_object.ignored for parsed_object in sheet.objects], bool),
        fields=fields,
    )
    return LabelledImage(
        path=sheet.image_path,
        size=sheet.size if sheet.size and min(sheet.size) > 0 else None,  # Some tools write 0 for an unknown size.
        objects=objects,
        split=sheet.split,
        is_normalised=sheet.is_normalised,
        has_label_file=sheet.has_label_file,
        id=sheet.id,
        exif_convention=sheet.exif_convention,
        ignored_regions=np.array(sheet.ignored_regions, np.float32) if sheet.ignored_regions else None,
    )


def _stack_points(sheet: Sheet, point_indices: dict[str, int]) -> FloatArray:
    """Return [n, K, 3]: x, y and state of each point of `sheet`'s objects. Points that are not given are unlabelled."""
    points = np.zeros((len(sheet.objects), len(point_indices), 3), np.float32)
    for row, parsed_object in enumerate(sheet.objects):
        if parsed_object.points:
            columns = [point_indices[name] for name in parsed_object.points]
            points[row, columns] = [(x, y, VISIBLE) for x, y in parsed_object.points.values()]
    return points


def _stack_field(sheet: Sheet, name: str, field_type: FieldType, value_shape: tuple[int, ...]) -> FloatArray:
    """Return the [n, ...] values of the field `name` in `sheet`. Only a geometry or an ignored object may omit it."""
    boxes = np.array([parsed_object.box for parsed_object in sheet.objects]).reshape(-1, 4)
    values = field_type.create_default_values(boxes, value_shape)
    expected_shape = values.shape[1:]
    for row, parsed_object in enumerate(sheet.objects):
        object_fields = parsed_object.fields or {}
        if name not in object_fields and (field_type.is_geometry or parsed_object.ignored):
            continue
        value = np.asarray(object_fields.get(name, np.nan), np.float32)
        if value.shape != expected_shape or not np.isfinite(value).all():
            reason = f"object {row + 1} needs finite numbers as `{name}`, shaped {list(expected_shape)}."
            raise LabelFileError(sheet.file, reason)
        values[row] = value
    return values
