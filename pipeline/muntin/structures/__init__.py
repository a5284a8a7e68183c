"""Detections, tasks and field types. No torch."""

from muntin.structures.builtin_types import (
    ABSENT,
    BUILT_IN_FIELD_TYPES,
    UNLABELLED,
    VISIBLE,
    BoxType,
    PointsType,
    ValueType,
    VectorType,
)
from muntin.structures.detections import Detections
from muntin.structures.drawing import Overlay
from muntin.structures.field_type import Array, ElementErrors, FieldType, Region, pad_and_stack
from muntin.structures.geometry import BOX_CORNER_INDICES, Geometry, ShapeError, find_geometry, fit_affine_matrix
from muntin.structures.task import BOXES, LANDMARKS, FieldKind, Task, get_field_type, get_field_types

__all__ = [
    "ABSENT",
    "BOXES",
    "BOX_CORNER_INDICES",
    "BUILT_IN_FIELD_TYPES",
    "LANDMARKS",
    "UNLABELLED",
    "VISIBLE",
    "Array",
    "BoxType",
    "Detections",
    "ElementErrors",
    "FieldKind",
    "FieldType",
    "Geometry",
    "Overlay",
    "PointsType",
    "Region",
    "ShapeError",
    "Task",
    "ValueType",
    "VectorType",
    "find_geometry",
    "fit_affine_matrix",
    "get_field_type",
    "get_field_types",
    "pad_and_stack",
]
