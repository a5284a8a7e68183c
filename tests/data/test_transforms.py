"""Geometric transforms of labels."""

from muntin.data import build_affine_matrix, crop_objects, transform_objects
from muntin.structures import ABSENT, UNLABELLED, VISIBLE
from support.structures import make_objects, make_task


def test_transform_follows_each_field_type():
    task = make_task(fields={"part": "box", "tip": "points", "heading": "vector", "age": "value"})
    objects = make_objects([[0, 0, 4, 4]], part=[[1, 1, 2, 3]], tip=[[[1, 2, 1]]], heading=[[3, 4]], age=[[7]])
    fields = transform_objects(objects, build_affine_matrix(scale=(-2, 2), shift=(512, 0)), task).fields
    assert {name: values[0].tolist() for name, values in fields.items()} == {
        "part": [508, 2, 510, 6],
        "tip": [[510, 4, 1]],
        "heading": [-6, 8],
        "age": [7],
    }


def test_crop_clips_boxes_ignores_small_remainders_and_marks_points_absent():
    points = [[[-5, 5, VISIBLE], [-5, 5, UNLABELLED]]] * 3
    objects = make_objects([[-10, 0, 10, 9], [-19, 0, 1, 9], [-9, 0, -1, 9]], landmarks=points)
    cropped = crop_objects(objects, (0, 0, 50, 50), make_task(point_count=2))
    assert cropped.boxes.tolist() == [[0, 0, 10, 9], [0, 0, 1, 9]]
    assert cropped.ignored.tolist() == [False, True]
    assert cropped.fields["landmarks"][0, :, 2].tolist() == [ABSENT, UNLABELLED]
