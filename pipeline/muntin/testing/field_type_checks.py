"""The conformance checks of field types and geometries. No torch."""

import json

import numpy as np

from muntin.config.settings import construct_stage
from muntin.data import Objects, build_affine_matrix
from muntin.structures import Array, Detections, FieldType, Geometry
from muntin.testing.case import StageCase, require_condition
from muntin.testing.scenes import SCENE_SIDE, create_scene_task, generate_scene

_FIELD_NAME = "field"
_EXAMPLE_COUNT = 4
_PAIR_COUNT = 50
_TOLERANCE = 1e-3
_OUTLINE_TOLERANCE_PIXELS = 0.5
_MIRRORING = build_affine_matrix(scale=(-1, 1), shift=(100, 0))
_RESIZE = build_affine_matrix(scale=2.5, shift=(7, -9))
_MATRICES = {"mirroring": _MIRRORING, "rotation": build_affine_matrix(degrees=33), "resize": _RESIZE}


def check_transforms_compose(case: StageCase) -> None:
    """Check that the field type of `case` keeps its input, and that two transforms in turn equal their product."""
    field_type, objects = _generate_examples(case)
    values = objects.fields[_FIELD_NAME]
    original_values = values.copy()
    resized = field_type.transform(values, _RESIZE)
    require_condition(np.array_equal(values, original_values), "`transform` modified `values`. Work on a copy.")
    require_condition(
        resized.shape == values.shape,
        f"`transform` must keep the shape {list(values.shape)}, got {list(resized.shape)}.",
    )
    require_condition(
        _are_close(field_type.transform(values, build_affine_matrix()), values),
        "`transform` must not change the values under the identity matrix.",
    )
    product = _MIRRORING @ np.vstack([_RESIZE, [0, 0, 1]])
    require_condition(
        _are_close(field_type.transform(resized, _MIRRORING), field_type.transform(values, product)),
        "`transform` by a resize and then a mirroring must equal `transform` by the product of their matrices.",
    )
    require_condition(
        _are_close(field_type.translate(values, 7, -9), field_type.transform(values, build_affine_matrix(1, (7, -9)))),
        "`translate` must equal `transform` by a translation. Check `has_position`.",
    )


def check_scoring_and_serialisation(case: StageCase) -> None:
    """Check that the field type of `case` finds no error in exact values, and gives one entry for each detection."""
    field_type, objects = _generate_examples(case)
    values = objects.fields[_FIELD_NAME]
    errors, is_correct, object_indices = field_type.compute_error(values, values, objects.boxes)
    require_condition(
        all(array.shape == (len(object_indices),) for array in [*errors.values(), is_correct]),
        "`compute_error` must give flat arrays of one length.",
    )
    require_condition(
        is_correct.all() and all(_are_close(error, np.zeros_like(error)) for error in errors.values()),
        "`compute_error` must find no error between a label and itself.",
    )
    scores = np.ones(len(objects), np.float32)
    all_detections = Detections(
        objects.boxes,
        scores,
        objects.labels,
        case.task.classes,
        {_FIELD_NAME: values},
        image_size=(SCENE_SIDE, SCENE_SIDE),
        kinds={_FIELD_NAME: field_type},
    )
    for detections in (all_detections, all_detections[:0]):
        for serialise in (field_type.to_json, field_type.to_columns):
            columns = serialise(_FIELD_NAME, detections)
            require_condition(
                all(len(column) == len(detections) for column in columns.values()),
                f"`{serialise.__name__}` must give one entry for each of {len(detections)} detections under each key.",
            )
            json.dumps(columns)  # It raises TypeError on an array.
        detections.draw()


def check_overlaps_are_ious(case: StageCase) -> None:
    """Check that the overlaps of the geometry of `case` are symmetric, 1 for equal shapes and 0 for distant ones."""
    geometry, first, second = _generate_shape_pairs(case)
    ious = geometry.overlaps(first, second)
    distant = geometry.move(first, build_affine_matrix(shift=1000))
    is_in_range = ((ious >= 0) & (ious <= 1)).all()
    require_condition(ious.shape == (len(first),) and is_in_range, "`overlaps` must give [n] in 0..1.")
    require_condition(_are_close(ious, geometry.overlaps(second, first)), "`overlaps` must be symmetric.")
    require_condition(_are_close(geometry.overlaps(first, first), 1), "a shape must overlap itself by 1.")
    require_condition(_are_close(geometry.overlaps(first, distant), 0), "shapes that are apart must overlap by 0.")


def check_geometry_equivariance(case: StageCase) -> None:
    """Check that a flip, a rotation and a resize keep the overlaps of the geometry of `case`, and move its outlines."""
    geometry, first, second = _generate_shape_pairs(case)
    ious = geometry.overlaps(first, second)
    for name, matrix in _MATRICES.items():
        moved = geometry.move(first, matrix)
        moved_ious = geometry.overlaps(moved, geometry.move(second, matrix))
        require_condition(_are_close(moved_ious, ious), f"a {name} changes the overlaps.")
        expected_centres = geometry.outlines(first).mean(1) @ matrix[:, :2].T + matrix[:, 2]
        require_condition(
            np.allclose(geometry.outlines(moved).mean(1), expected_centres, atol=_OUTLINE_TOLERANCE_PIXELS),
            f"its outlines do not follow a {name}.",
        )


def _generate_examples(case: StageCase) -> tuple[FieldType, Objects]:
    """Return the field type of `case`, and four objects that have a field of that type."""
    field_type: FieldType = construct_stage(case.stage, case.settings, {})
    task = create_scene_task(len(case.task.classes), {_FIELD_NAME: field_type})
    return field_type, Objects.concatenate([generate_scene(task, index).objects for index in range(_EXAMPLE_COUNT)])


def _generate_shape_pairs(case: StageCase) -> tuple[Geometry, Array, Array]:
    """Return the geometry of `case`, 50 random upright shapes, and 50 slightly rotated ones near them."""
    geometry: Geometry = construct_stage(case.stage, case.settings, {})
    origins, sizes = np.random.default_rng(0).uniform(10, 40, (2, 2, _PAIR_COUNT, 2))
    first, second = map(geometry.from_boxes, np.concatenate([origins, origins + sizes], -1))
    return geometry, first, geometry.move(second, build_affine_matrix(degrees=10))


def _are_close(actual: Array, expected: Array | float) -> bool:
    return np.allclose(actual, expected, atol=_TOLERANCE)
