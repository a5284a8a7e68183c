"""Points that labels from memory name in different orders are read back by name."""

import numpy as np
import pytest

from muntin import MuntinError
from muntin.data.reading.in_memory import save_labelled_images
from muntin.data.reading.readers import read_labels
from support.label_sets import REGISTRY, assert_contains, get_visible_points

POSITIONS = {"nose": [10, 11], "tail": [20, 21], "ear": [30, 31]}
POINT_ORDERS = (["nose", "tail"], ["tail", "nose"], ["ear", "nose"])


def make_labelled_image(point_names):
    landmarks = [[POSITIONS[name] for name in point_names]]
    labels = {"boxes": [[0, 0, 40, 40]], "labels": ["cat"], "points": point_names, "landmarks": landmarks}
    return np.zeros((50, 50, 3), np.uint8), labels


def test_points_are_joined_by_name(tmp_path):
    pairs = [make_labelled_image(point_names) for point_names in POINT_ORDERS]
    dataset = read_labels(save_labelled_images(pairs, tmp_path / "labels"), REGISTRY)
    for index, point_names in enumerate(POINT_ORDERS):
        assert get_visible_points(dataset, index) == [{name: POSITIONS[name] for name in point_names}]


def test_unnamed_points_are_rejected_if_orders_differ(tmp_path):
    pairs = [make_labelled_image(point_names) for point_names in POINT_ORDERS]
    del pairs[1][1]["points"]
    with pytest.raises(MuntinError) as caught:
        save_labelled_images(pairs, tmp_path / "labels")
    assert_contains(caught.value, "image 1", "`points`")
