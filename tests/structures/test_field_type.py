"""The built-in field types, the defaults of the base classes, and the verdicts on a field's error."""

from dataclasses import replace

import numpy as np
import pytest

from muntin import Detections, MissingPluginError
from muntin.evaluation.changes import compare_evaluations
from muntin.evaluation.field_errors import compute_field_metrics
from muntin.evaluation.readiness import assess_readiness
from muntin.onnx_export.bounds import AccuracyBounds
from muntin.structures import BUILT_IN_FIELD_TYPES, Geometry, Task, get_field_type
from muntin.testing import LawError, laws
from support.evaluations import build_results, make_detections, make_evaluation
from support.structures import make_objects, make_task

DETECTIONS = Detections(
    np.float32([[10, 10, 30, 20]]),
    np.float32([0.8]),
    np.zeros(1, np.int64),
    ("part",),
    {
        "handle": np.float32([[11, 12, 15, 16]]),
        "tip": np.float32([[[12, 14, 0.5]]]),
        "heading": np.float32([[1, 2]]),
        "age": np.float32([7]),
    },
    kinds={"handle": "box", "tip": "points", "heading": "vector"},
)


class Triangle(Geometry):
    name = "triangle"

    def from_boxes(self, boxes):
        return boxes[:, [[0, 1], [2, 1], [0, 3]]]

    def move(self, values, matrix):
        return values @ matrix[:, :2].T + matrix[:, 2]

    def overlaps(self, first, second):
        return (first == second).all((1, 2)).astype(float)

    def outlines(self, values):
        return values


def test_task_stores_types_by_name():
    task = make_task(fields={"heading": "vector", "outline": Triangle()})
    assert task.fields == task.field_types == {"heading": "vector", "outline": "triangle"}
    assert Task.model_validate_json(task.model_dump_json()).fields == {"heading": "vector", "outline": "triangle"}


@pytest.mark.parametrize("name", BUILT_IN_FIELD_TYPES)
def test_built_in_type_conforms(name):
    for law in laws(type(get_field_type(name))):
        law()


def test_conformance_check_finds_transform_that_ignores_has_position():
    class ShiftingValue(type(get_field_type("value"))):
        def transform(self, values, matrix):
            return values + matrix[0, 2]

    with pytest.raises(LawError) as caught:
        laws(ShiftingValue)[0]()
    assert caught.value.law_name == "transforms_compose"


def test_translation_moves_only_fields_with_position():
    (record,) = DETECTIONS.translate(100, 200).to_json()
    assert record == {
        "label": "part",
        "score": 0.8,
        "box": [110, 210, 130, 220],
        "handle": [111, 212, 115, 216],
        "tip": [[112, 214, 0.5]],
        "heading": [1, 2],
        "age": 7,
    }


def test_columns_name_each_coordinate():
    columns = {}
    for name, field_type in DETECTIONS.field_types.items():
        columns |= field_type.to_columns(name, DETECTIONS)
    assert columns == {
        "handle.x1": [11],
        "handle.y1": [12],
        "handle.x2": [15],
        "handle.y2": [16],
        "tip.0.x": [12],
        "tip.0.y": [14],
        "tip.0.score": [0.5],
        "heading.x": [1],
        "heading.y": [2],
        "age": [7],
    }
    named_columns = get_field_type("points").to_columns("tip", DETECTIONS[:0], ["nose"])
    assert named_columns == {"nose.x": [], "nose.y": [], "nose.score": []}


def test_unresolved_type_serialises_but_does_not_translate():
    detections = replace(DETECTIONS, kinds={"heading": "compass"})
    assert detections.to_json() == DETECTIONS.to_json()
    with pytest.raises(MissingPluginError) as caught:
        detections.translate(1, 1)
    assert caught.value.name == "compass"


def test_geometry_defaults_follow_outlines():
    geometry = Triangle()
    start = geometry.from_boxes(np.float32([[0, 0, 10, 4]]))
    end = geometry.from_boxes(np.float32([[20, 0, 50, 8]]))
    assert geometry.compute_areas(start).tolist() == [20]
    np.testing.assert_allclose(geometry.interpolate(start, end, 0.5), [[[10, 0], [30, 0], [10, 6]]], atol=1e-5)
    assert geometry.crop(start, (5, 0, 99, 99))[1].tolist() == [0.5]


@pytest.mark.parametrize(
    ("kind", "labelled", "predicted", "expected"),
    [
        ("vector", [3, 0], [0, -4], {"error_px": 5, "error_degrees": 90}),
        ("vector", [-1, 1], [-1, -1], {"error_px": 2, "error_degrees": 90}),
        ("value", [1, 2], [2, 0], {"error": 1.5}),
        ("value", 7, [5], {"error": 2}),
        ("box", [0, 0, 9, 9], [3, 4, 9, 10], {"error_px": 3}),
        ("points", [[0, 0, 1], [0, 0, 0]], [[6, 8, 0.1], [50, 50, 1]], {"error_px": 10}),
    ],
)
def test_metrics_use_error_of_field_type(kind, labelled, predicted, expected):
    task = make_task(fields={"extra": kind})
    objects = make_objects([[0, 0, 20, 20]], extra=[labelled])
    # The second detection matches no object, so its field must not count.
    detections = make_detections(
        task, [[0, 0, 20, 20], [100, 0, 120, 20]], extra=[predicted, np.multiply(predicted, 9)]
    )
    assert compute_field_metrics(build_results(task, [objects], [detections])) == {"extra": pytest.approx(expected)}


def evaluate_field(kind, labelled, error):
    """Evaluate forty exact boxes, with the last number of each one's field off by `error`."""
    task = make_task(fields={"extra": kind})
    boxes = [[0, 0, 20, 20]]
    values = [np.multiply(labelled, factor) for factor in np.linspace(1, 2, 40)]
    objects = [make_objects(boxes, extra=[value]) for value in values]
    detections = [make_detections(task, boxes, extra=[[*value[:-1], value[-1] + error]]) for value in values]
    return make_evaluation(build_results(task, objects, detections))


@pytest.mark.parametrize(
    ("kind", "labelled", "expected"),
    [
        ("vector", [10, 0], ["extra_error_px", "extra_error_degrees"]),
        ("value", [10], ["extra_error"]),
        ("box", [0, 0, 5, 5], ["extra_error_px"]),
    ],
)
def test_verdicts_cover_field_error(kind, labelled, expected):
    baseline = evaluate_field(kind, labelled, 0.5)

    def list_violations(error):
        changes = compare_evaluations(baseline, evaluate_field(kind, labelled, error))
        return [change.name for change in AccuracyBounds(0.01, 0.05).find_violations(changes)]

    assert list_violations(0.51) == []
    assert list_violations(0.55) == expected
    assert assess_readiness(baseline).grade == "good"
    assert assess_readiness(evaluate_field(kind, labelled, 5)).grade == "poor"
