import pytest

from muntin_plugins.coco_classes import COCO_CLASSES, find_coco_index


def test_coco_has_80_classes():
    assert len(COCO_CLASSES) == 80


@pytest.mark.parametrize(
    ("name", "expected_index"),
    [("Buses", 5), ("traffic_light", 9), ("motorbike", 3), ("skis", 30), ("mouse", None), ("platelet", None)],
)
def test_find_coco_index_ignores_spelling_and_skips_ambiguous_names(name, expected_index):
    assert find_coco_index(name) == expected_index
