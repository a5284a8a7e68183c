"""The operations on `Detections` that cropping and tracking rely on."""

import json
from dataclasses import replace

import numpy as np
import pytest
import supervision
from PIL import Image

from muntin import Detections
from support.predictions import make_point_detections


def test_translate_moves_points_but_not_vectors_or_values():
    fields = {"spot": np.float32([[[10, 10, 0.5]]]), "arrow": np.float32([[3, 4]]), "size": np.float32([[1, 2, 3, 4]])}
    kinds = {"spot": "points", "arrow": "vector", "size": "value"}
    detections = Detections(np.float32([[0, 0, 20, 20]]), np.float32([1]), np.int64([0]), ("a",), fields, kinds=kinds)
    expected = {"box": [100, 50, 120, 70], "spot": [[110, 60, 0.5]], "arrow": [3, 4], "size": [1, 2, 3, 4]}
    assert detections.translate(100, 50).to_json() == [{"label": "a", "score": 1} | expected]


@pytest.mark.parametrize(("min_point_score", "expected_colour"), [(0.3, (255, 255, 255)), (0.5, (0, 0, 0))])
def test_skeleton_is_drawn_between_points_above_min_point_score(min_point_score, expected_colour):
    detections = replace(
        make_point_detections((50, 0.9)),
        fields={"landmarks": np.float32([[[20, 60, 0.9], [80, 60, 0.4]]])},
        skeleton=((0, 1),),
        min_point_score=min_point_score,
    )
    assert detections.draw(Image.new("RGB", (99, 99)), enlarge=False).getpixel((50, 60)) == expected_colour


def test_track_ids_and_landmarks_survive_a_supervision_round_trip():
    detections = replace(
        make_point_detections((30, 0.9), (90, 0.8)),
        labels=np.array([0, 1]),
        classes=("a", "鱼"),
        track_ids=np.array([1, 2]),
    )
    converted = detections.to_supervision()
    assert converted.tracker_id.tolist() == [1, 2]
    assert converted["class_name"].tolist() == ["a", "鱼"]
    assert json.dumps(Detections.from_supervision(converted[1:]).to_json()) == json.dumps(detections[1:].to_json())
    assert Detections.from_supervision(detections[:0].to_supervision()).landmarks.shape == (0, 1, 3)


def test_supervision_detections_are_sorted_by_score():
    boxes = np.array([[0, 0, 5, 5], [1, 1, 9, 9]])
    unsorted = supervision.Detections(boxes, confidence=np.array([0.2, 0.8]), class_id=np.arange(2))
    assert Detections.from_supervision(unsorted, ["a", "b"]).names == ["b", "a"]
