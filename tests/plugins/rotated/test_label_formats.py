"""One rotated box, read from and written to each label format."""

import json
import math

import numpy as np
import pytest
from PIL import Image
from shapely import Point, Polygon, affinity

import muntin
from muntin import Detections, RotatedBox
from muntin.data.reading.readers import read_labels
from muntin.data.writer import convert_to_labelled_image
from muntin.inference.label_format import LabelFormat
from muntin_plugins.rotated import ROTATED_FIELDS
from support.label_sets import REGISTRY
from support.rotated_boxes import ROTATED_TASK, assert_same_shape, make_rectangle

IMAGE_SIZE = (160, 80)
CORNERS = make_rectangle(60, 40, 50, 10, 30)
PENTAGON = np.insert(CORNERS, 1, CORNERS[:2].mean(0), axis=0)
"""The same rectangle, with a fifth vertex in the middle of an edge."""


def make_yolo_files(vertices):
    return {"a.txt": "0 " + " ".join(map(str, (vertices / IMAGE_SIZE).ravel())), "classes.txt": "part"}


def make_dota_files():
    coordinates = " ".join(map(str, CORNERS.ravel()))
    return {"labelTxt/a.txt": f"\ufeffimagesource:GoogleEarth\r\ngsd:0.1\r\n{coordinates} part 0\r\n"}


def make_labelme_files(shape_type, vertices):
    shape = {"label": "part", "shape_type": shape_type, "points": vertices.tolist()}
    return {"a.json": {"imagePath": "a.png", "shapes": [shape]}}


def make_cvat_files(element):
    return {"a.xml": f'<annotations><image name="a.png" width="160" height="80">{element}</image></annotations>'}


def make_coco_files(**extra_keys):
    annotation = {"image_id": 1, "category_id": 1, "bbox": [35, 35, 50, 10], **extra_keys}
    images = [{"id": 1, "file_name": "a.png"}]
    return {"a.json": {"images": images, "categories": [{"id": 1, "name": "part"}], "annotations": [annotation]}}


def make_label_studio_files():
    origin = affinity.rotate(Point(35, 35), 30, origin=(60, 40))
    value = {"x": origin.x / 1.6, "y": origin.y / 0.8, "width": 50 / 1.6, "height": 10 / 0.8, "rotation": 30}
    region = {"type": "rectanglelabels", "original_width": 160, "original_height": 80, "value": value}
    return {"a.json": [{"data": {"image": "a.png"}, "annotations": [{"result": [region]}]}]}


ROTATED_FILES = {
    "yolo": make_yolo_files(CORNERS),
    "dota": make_dota_files(),
    "cvat": make_cvat_files('<box label="part" xtl="35" ytl="35" xbr="85" ybr="45" rotation="30"/>'),
    "label_studio": make_label_studio_files(),
    "labelme": make_labelme_files("oriented_rectangle", CORNERS),
    "rolabelimg": {
        "a.xml": "<annotation><filename>a.png</filename><object><name>part</name><robndbox><cx>60</cx><cy>40</cy>"
        f"<w>50</w><h>10</h><angle>{math.radians(30)}</angle></robndbox></object></annotation>"
    },
    "coco": make_coco_files(attributes={"rotation": 30}),
}
POLYGON_FILES = {
    "yolo": make_yolo_files(PENTAGON),
    "labelme": make_labelme_files("polygon", PENTAGON),
    "cvat": make_cvat_files(f'<polygon label="part" points="{";".join(f"{x},{y}" for x, y in PENTAGON)}"/>'),
    "coco": make_coco_files(segmentation=[PENTAGON.ravel().tolist()]),
}


def write_dataset(directory, files):
    """Write the image a.png and `files`, as text or JSON by relative path, into `directory`, and return that."""
    directory.mkdir(exist_ok=True)
    Image.new("RGB", IMAGE_SIZE).save(directory / "a.png")
    for name, content in files.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return directory


@pytest.mark.parametrize("format_name", ROTATED_FILES)
def test_reader_gives_corners_or_only_extent(tmp_path, format_name):
    write_dataset(tmp_path, ROTATED_FILES[format_name])
    dataset = read_labels(tmp_path, REGISTRY)
    assert not dataset.problems
    assert_same_shape(dataset.images[0].objects.fields["corners"][0], CORNERS)
    upright_dataset = read_labels(tmp_path, REGISTRY, None, {})
    assert upright_dataset.task.fields == upright_dataset.images[0].objects.fields == {}
    np.testing.assert_allclose(upright_dataset.images[0].objects.boxes[0], Polygon(CORNERS).bounds, atol=1e-3)


@pytest.mark.parametrize("format_name", POLYGON_FILES)
def test_polygon_gives_rectangle_only_if_required(tmp_path, format_name):
    write_dataset(tmp_path, POLYGON_FILES[format_name])
    assert not read_labels(tmp_path, REGISTRY).task.fields
    dataset = read_labels(tmp_path, REGISTRY, None, ROTATED_FIELDS)
    assert_same_shape(dataset.images[0].objects.fields["corners"][0], CORNERS)


@pytest.mark.parametrize(
    ("format_name", "output_name"),
    [("yolo", "out"), ("yolo_obb", "out"), ("coco", "out.json"), ("label_studio", "out.json")],
)
@pytest.mark.parametrize("winding", [1, -1])
def test_written_detections_read_back(tmp_path, format_name, output_name, winding):
    image_path = write_dataset(tmp_path / "images", {}) / "a.png"
    corners = np.float32([CORNERS[::winding]])
    detections = Detections(
        RotatedBox().extents(corners),
        np.ones(1, np.float32),
        np.zeros(1, np.int64),
        ROTATED_TASK.classes,
        {"corners": corners},
        image_size=IMAGE_SIZE,
        kinds=ROTATED_FIELDS,
    )
    writer = LabelFormat(format_name, None, predictions=True).create_writer(ROTATED_TASK, tmp_path / output_name, "")
    dataset = read_labels(writer.save([convert_to_labelled_image(image_path, detections)]), REGISTRY)
    assert_same_shape(dataset.images[0].objects.fields["corners"][0], CORNERS)


@pytest.mark.parametrize(("format_name", "column_count"), [("yolo", 5), ("yolo_obb", 9)])
def test_conversion_keeps_angles_only_in_obb_format(tmp_path, format_name, column_count):
    muntin.convert(write_dataset(tmp_path / "source", make_dota_files()), to=format_name, out=tmp_path / "out")
    assert len((tmp_path / "out/labels/train/a.txt").read_text().split()) == column_count
