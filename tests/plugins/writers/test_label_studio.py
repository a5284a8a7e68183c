import json
import re
import shutil
from pathlib import Path
from urllib.parse import parse_qs, urlsplit
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
from PIL import Image

import muntin
from muntin.data import LabelledImage
from muntin.data.reading.readers import read_labels
from muntin_plugins.rotated import ROTATED_FIELDS
from muntin_plugins.writers.label_studio import LabelStudioWriter
from support.blobs import BLOB_POINTS
from support.label_sets import REGISTRY, assert_contains
from support.model_files import copy_with_metadata
from support.structures import make_objects, make_task

PORTRAIT_SIZE = (100, 300)
PERCENT_KEYS = ("x", "y", "width", "height")


def test_tasks_come_with_config_and_import_instructions(trained, image_file, tmp_path, cli):
    class_names = ["two\nlines", 'a "b", <c> & d']
    model = copy_with_metadata(trained.model, tmp_path / "renamed.onnx", classes=class_names)
    existing_file = tmp_path / "tasks.label_config.xml"
    existing_file.write_text("existing")
    Image.open(image_file).save(image_file.with_suffix(".tif"))

    _, _, stderr = cli(
        "predict", model, image_file.parent, "--format", "label_studio", "--out", tmp_path / "tasks.json"
    )

    config = (tmp_path / "tasks.label_config-2.xml").read_text()
    labels_by_tag = {tag.get("name"): [label.get("value") for label in tag] for tag in ElementTree.fromstring(config)}
    assert labels_by_tag == {"image": [], "label": class_names, "points": BLOB_POINTS}
    assert existing_file.read_text() == "existing"
    assert_contains(stderr, "SERVING_ENABLED=true", f" {image_file.parent}.", "config-2.xml", "img0.tif")
    _, _, stderr = cli("predict", model, image_file, "--format", "label_studio")
    assert config in stderr


def test_document_root_is_common_parent_of_image_directories(trained, image_file, tmp_path, cli):
    second_file = shutil.copytree(image_file.parent, image_file.parent.with_name("video 2")) / image_file.name
    _, stdout, stderr = cli("predict", trained.model, image_file, second_file, "--format", "label_studio")
    document_root = Path(re.search("DOCUMENT_ROOT=(.*)", stderr)[1])
    relative_paths = [parse_qs(urlsplit(task["data"]["image"]).query)["d"][0] for task in json.loads(stdout)]
    assert document_root == tmp_path / "labeled-data"
    assert [document_root / path for path in relative_paths] == [image_file, second_file]
    assert f" {image_file.parent} and {second_file.parent}." in stderr


def test_document_root_is_never_file_system_root(capsys):
    objects = make_objects([[1, 1, 4, 4]])
    images = [LabelledImage(Path(name), (8, 8), objects) for name in ("/camera-a/1.png", "/camera-b/day/1.png")]
    LabelStudioWriter(make_task(), None, "").save(images)
    assert_contains(capsys.readouterr().err, "DOCUMENT_ROOT=ROOT\n", "ROOT/camera-a and ROOT/camera-b/day")


def test_tasks_in_unrelated_directory_find_their_images(trained, image_file, tmp_path_factory):
    output_file = tmp_path_factory.mktemp("unrelated") / "a/b/tasks.json"
    muntin.label(trained.model, image_file, format="label_studio", out=output_file)
    assert [image.path for image in read_labels(output_file, REGISTRY).images] == [image_file]


def write_rectangle(rectangle):
    """Return the `value` that the writer gives OpenCV's rotated `rectangle`: a centre, a size and degrees."""
    corners = cv2.boxPoints(rectangle)
    objects = make_objects([[*corners.min(axis=0), *corners.max(axis=0)]], corners=[corners])
    writer = LabelStudioWriter(make_task(fields=ROTATED_FIELDS), None, "")
    (task,) = json.loads("".join(writer.write([LabelledImage(Path("/a/b/c.png"), PORTRAIT_SIZE, objects)])))
    return task["annotations"][0]["result"][0]["value"]


def decode_corners(value):
    """Return the corners of `value` as complex pixels. Label Studio rotates a rectangle clockwise about (x, y)."""
    x, y, width, height = np.array([value[key] for key in PERCENT_KEYS]) * (PORTRAIT_SIZE * 2) / 100
    offsets = np.array([0, width, width + height * 1j, height * 1j])
    return complex(x, y) + offsets * np.exp(1j * np.radians(value["rotation"]))


def test_rectangles_are_valid_and_exact_unless_reported(capsys):
    rng = np.random.default_rng(0)
    shortened_count = 0
    for _ in range(100):
        rectangle = (rng.uniform(0, PORTRAIT_SIZE).tolist(), rng.uniform(2, [330, 60]).tolist(), rng.uniform(0, 360))
        value = write_rectangle(rectangle)
        assert max(value[key] for key in PERCENT_KEYS) <= 100
        assert min(value["width"], value["height"]) > 0
        distances = abs(decode_corners(value)[:, None] - cv2.boxPoints(rectangle) @ [1, 1j])
        is_shortened = "shortened" in capsys.readouterr().err
        assert is_shortened or distances.min(axis=0).max() < 0.01
        assert abs((value["rotation"] - rectangle[2] + 45) % 90 - 45) < 0.05
        shortened_count += is_shortened
    assert 0 < shortened_count < 50


@pytest.mark.parametrize("rectangle", [((50, 150), (250, 12), 85), ((95, 150), (60, 20), 200)], ids=["long", "edge"])
def test_long_or_protruding_box_is_not_shortened(capsys, rectangle):
    value = write_rectangle(rectangle)
    assert max(value[key] for key in PERCENT_KEYS) <= 100
    assert "shortened" not in capsys.readouterr().err
