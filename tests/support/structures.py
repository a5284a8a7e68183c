"""Building and comparing tasks, objects and detections."""

import numpy as np

from muntin.data import Objects, Task


def assert_same_detections(actual, expected, tolerance=0.01):
    """Assert that two lists of detections, in the JSON form of `muntin predict`, agree within `tolerance`."""
    assert [detection["label"] for detection in actual] == [detection["label"] for detection in expected]
    for actual_detection, expected_detection in zip(actual, expected, strict=True):
        assert actual_detection.keys() == expected_detection.keys()
        for key in actual_detection.keys() - {"label"}:
            np.testing.assert_allclose(actual_detection[key], expected_detection[key], atol=tolerance, rtol=0)


def make_task(class_count=1, point_count=0, **attributes):
    """Return a `Task` with the classes c0, c1, ..., the points p0, p1, ..., and any further `attributes`."""
    default_attributes = {"fields": {"landmarks": "points"} if point_count else {}}
    return Task(
        classes=tuple(f"c{index}" for index in range(class_count)),
        points=tuple(f"p{index}" for index in range(point_count)),
        **default_attributes | attributes,
    )


def make_objects(boxes, labels=None, ignored=None, **fields):
    """Return `Objects` from lists. By default each of `boxes` has label 0, and none is ignored."""
    return Objects(
        np.array(boxes, np.float32).reshape(-1, 4),
        np.array(labels or [0] * len(boxes), np.int64),
        np.array(ignored or [False] * len(boxes), bool),
        {name: np.array(values, np.float32) for name, values in fields.items()},
    )
