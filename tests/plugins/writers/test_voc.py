from xml.etree import ElementTree

import numpy as np
import pytest

import muntin
from muntin.data.reading.readers import read_labels
from support.label_sets import GENERATED_IMAGE, REGISTRY, make_coco_with_annotations, write_files


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, ["11.25", "11", "30.75", "40"]),
        ({"decimals": 0}, ["11", "11", "31", "40"]),
        ({"first_pixel": 0}, ["10.25", "10", "30.75", "40"]),
    ],
)
def test_coordinates_follow_settings_and_read_back(tmp_path, settings, expected):
    document = make_coco_with_annotations({"bbox": [10.25, 10, 20.5, 30]})
    source = write_files(tmp_path / "set", {"a.json": document, "a.jpg": GENERATED_IMAGE})
    output_directory = muntin.convert(source, to="voc", out=tmp_path / "out", set=settings)
    box_element = ElementTree.parse(output_directory / "Annotations/a.xml").find("object/bndbox")
    assert [child.text for child in box_element] == expected
    (image,) = read_labels(output_directory, REGISTRY).images
    np.testing.assert_allclose(image.objects.boxes, [[10.25, 10, 30.75, 40]], atol=0.3)
