"""Conversion of `Detections` to and from supervision's.

supervision translates only its native keys of `data`, and merges only equal `metadata`. So fields are also stored under
any native keys, which take precedence on the way back, and whatever depends on the image is stored for each row.
"""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

import muntin
from muntin.structures.field_type import Array, FieldType
from muntin.structures.geometry import find_geometry
from muntin.structures.task import LANDMARKS, FieldKind, get_field_type, get_field_types
from muntin.utils.errors import InvalidArgumentError, report_missing_extra

if TYPE_CHECKING:
    import supervision

    from muntin.structures.detections import Detections

_CLASS_NAMES_KEY = "class_name"
_POINTS_KEY = "keypoints_xy"
_POINT_SCORES_KEY = "keypoints_confidence"
_ORIGIN_KEY = "muntin_origin"
"""[n, 6]: each row's box at the time of conversion, and the width and height of its image, or zeros."""
_METADATA_KEY = "muntin"
_TOLERANCE_PIXELS = 0.01


def convert_to_supervision(detections: Detections) -> supervision.Detections:
    """Return `detections` as supervision's type, with what `parse_supervision` needs to restore them."""
    with report_missing_extra("to_supervision"):
        import supervision

    image_sizes = np.tile(np.array(detections.image_size or (0, 0), np.float32), (len(detections), 1))
    data: dict[str, Any] = dict(detections.fields)
    data[_CLASS_NAMES_KEY] = np.array(detections.names, str)
    data[_ORIGIN_KEY] = np.hstack([detections.boxes, image_sizes])
    if detections.landmarks is not None:
        data[_POINTS_KEY] = detections.landmarks[..., :2]
        data[_POINT_SCORES_KEY] = detections.landmarks[..., 2]
    attributes = {name: getattr(detections, name) for name in ("classes", "kinds", "skeleton", "min_point_score")}
    if not len(detections):  # `merge` skips empty detections, so this cannot conflict.
        attributes["image_size"] = detections.image_size
    converted = supervision.Detections(
        xyxy=detections.boxes,
        confidence=detections.scores,
        class_id=detections.labels,
        tracker_id=detections.track_ids,
        data=data,
        metadata={_METADATA_KEY: attributes},
    )
    for name, field_type in detections.field_types.items():
        field_type.to_supervision(name, detections, converted)
    return converted


def parse_supervision(detections: supervision.Detections, classes: Sequence[str]) -> dict[str, Any]:
    """Return the constructor arguments of `Detections` for supervision's `detections`, with the rows in their order.

    Non-empty `classes` replace the class names that the detections carry.
    """
    row_count = len(detections)
    attributes = dict(detections.metadata.get(_METADATA_KEY, {}))
    boxes = detections.xyxy.astype(np.float32)
    labels = np.zeros(row_count, np.int64) if detections.class_id is None else detections.class_id.astype(np.int64)
    scores = np.ones(row_count) if detections.confidence is None else detections.confidence
    kinds: dict[str, FieldKind] = dict(attributes.get("kinds", {LANDMARKS: "points"}))
    fields = _collect_numeric_data(detections)
    origins = fields.pop(_ORIGIN_KEY, None)
    native_fields = _pop_landmarks(fields, kinds) | _pop_native_fields(detections, fields, kinds)
    if origins is not None and row_count:
        offsets = boxes - origins[:, :4]
        for name in fields:
            if name in kinds and name not in native_fields:
                fields[name] = _translate_with_boxes(name, fields[name], get_field_type(kinds[name]), offsets)
        attributes["image_size"] = _restore_image_size(origins[:, 4:], offsets)
    return attributes | {
        "boxes": boxes,
        "scores": scores.astype(np.float32),
        "labels": labels,
        "classes": tuple(classes or attributes.get("classes") or _infer_classes(detections, labels)),
        "fields": fields | native_fields,
        "kinds": kinds,
        "track_ids": None if detections.tracker_id is None else detections.tracker_id.astype(np.int64),
    }


def _collect_numeric_data(detections: supervision.Detections) -> dict[str, Array]:
    """Return the numeric entries of `detections.data` as float32, other than the class names."""
    arrays = {name: np.asarray(values) for name, values in detections.data.items() if name != _CLASS_NAMES_KEY}
    return {name: values.astype(np.float32) for name, values in arrays.items() if values.dtype.kind in "fiu"}


def _infer_classes(detections: supervision.Detections, labels: Array) -> list[str]:
    """Return a name for each id up to the largest of `labels`: the one in `detections.data`, or else the id."""
    names_by_label = dict(zip(labels.tolist(), detections.data.get(_CLASS_NAMES_KEY, ()), strict=False))
    return [str(names_by_label.get(label, label)) for label in range(labels.max(initial=-1) + 1)]


def _pop_landmarks(fields: dict[str, Array], kinds: dict[str, FieldKind]) -> dict[str, Array]:
    """Remove supervision's keypoints from `fields`, declare them in `kinds`, and return them as the landmarks."""
    points = fields.pop(_POINTS_KEY, None)
    if points is None or points.ndim != 3:
        return {}
    point_scores = fields.pop(_POINT_SCORES_KEY, points.any(axis=-1))  # supervision's missing point is (0, 0).
    kinds[LANDMARKS] = "points"
    return {LANDMARKS: np.dstack([points, point_scores]).astype(np.float32)}


def _pop_native_fields(
    detections: supervision.Detections, fields: dict[str, Array], kinds: dict[str, FieldKind]
) -> dict[str, Array]:
    """Return the fields that `detections` hold in a native form, remove its keys from `fields`, and update `kinds`.

    The detections of another library declare no kinds, so the installed plugins' types are asked too.
    """
    native_fields: dict[str, Array] = {}
    for field_type in dict.fromkeys([*get_field_types(kinds).values(), *_load_installed_field_types()]):
        for key in field_type.supervision_keys:
            fields.pop(key, None)
        shape_field = find_geometry(kinds)
        if field_type.is_geometry and shape_field and shape_field[1] != field_type:
            continue  # Objects have only one shape.
        for name, values in field_type.from_supervision(detections).items():
            native_fields[name] = values.astype(np.float32)
            kinds[name] = field_type
    return native_fields


@cache
def _load_installed_field_types() -> tuple[FieldType, ...]:
    """Return the installed plugins' field types. They are cached, because `from_supervision` runs on every frame."""
    return tuple(muntin.load_field_types())


def _translate_with_boxes(name: str, values: Array, field_type: FieldType, offsets: Array) -> Array:
    """Translate the `values` of the field `name`, which supervision leaves as they are, by the [n, 4] box `offsets`."""
    if not field_type.has_position or not offsets.any():
        return values
    if not _is_translation(offsets).all():
        raise InvalidArgumentError(
            f"from_supervision: the boxes were resized or merged, and supervision does not update `{name}`. "
            f"Delete data['{name}'], or for slices use overlap_filter=NON_MAX_SUPPRESSION.",
            parameter="detections",
        )
    rows = [field_type.translate(row[None], x, y) for row, (x, y) in zip(values, offsets[:, :2], strict=True)]
    return np.concatenate(rows)


def _restore_image_size(image_sizes: Array, offsets: Array) -> tuple[int, int] | None:
    """Return the size that all [n, 2] `image_sizes` share, or None if they differ or no longer apply."""
    # A translated box has left the image whose size was stored, such as a slice.
    is_translated = _is_translation(offsets) & (abs(offsets) > _TOLERANCE_PIXELS).any(axis=1)
    unique_sizes = np.unique(image_sizes, axis=0)
    if len(unique_sizes) > 1 or not unique_sizes.all() or is_translated.any():
        return None
    width, height = unique_sizes[0].astype(int).tolist()
    return width, height


def _is_translation(offsets: Array) -> Array:
    """Return [n] flags for whether both corners of a box moved alike, given their [n, 4] `offsets`."""
    return np.asarray((abs(offsets[:, :2] - offsets[:, 2:]) <= _TOLERANCE_PIXELS).all(axis=1))
