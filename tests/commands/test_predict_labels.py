"""`muntin predict --format`, which writes detections as labels."""

import csv
import json

import numpy as np
import pytest

import muntin
from muntin import OutputExistsError
from muntin.data.reading.readers import read_labels
from support.blobs import BLOB_POINTS, draw_blob_image
from support.label_sets import REGISTRY, get_named_boxes

IMAGE_NAME = "=two 鱼.png"
OUTPUT_NAMES = {"coco": "a.json", "yolo": "set", "csv": "a.csv", "label_studio": "a.json", "deeplabcut": "a.csv"}


@pytest.fixture
def image_directory(tmp_path):
    draw_blob_image([(0, 30, 40, 15), (1, 90, 50, 15)]).save(tmp_path / IMAGE_NAME)
    draw_blob_image([]).save(tmp_path / "none.png")
    return tmp_path


@pytest.fixture(scope="module")
def model(trained):
    return muntin.load(trained.model)


@pytest.mark.parametrize("format", OUTPUT_NAMES)
def test_predictions_read_back_as_model_labels(trained, model, image_directory, cli, format):
    output_path = image_directory / OUTPUT_NAMES[format]
    assert cli("predict", trained.model, image_directory, "--format", format, "--out", output_path)[0] == 0
    data = read_labels(output_path, REGISTRY)
    expected = model(image_directory / IMAGE_NAME)
    objects = data.images[0].objects
    assert [len(image.objects) for image in data.images] == ([2] if format == "deeplabcut" else [2, 0])
    if format != "deeplabcut":
        assert [name for name, _ in get_named_boxes(data)] == expected.names
        np.testing.assert_allclose(objects.boxes, expected.boxes, atol=0.01)
    if format != "csv":
        assert list(data.task.points) == BLOB_POINTS
        np.testing.assert_allclose(objects.fields["landmarks"][..., :2], expected.landmarks[..., :2], atol=0.01)
    assert "model-labelled" in (output_path / "data.yaml" if format == "yolo" else output_path).read_text()
    with pytest.raises(OutputExistsError):
        muntin.label(trained.model, image_directory, format=format, out=output_path)


def test_csv_escapes_formulas_and_survives_unreadable_image(trained, image_directory, cli):
    (image_directory / "broken.png").write_text("?")
    output_path = image_directory / "a.csv"
    assert cli("predict", trained.model, image_directory, "--format", "csv", "--out", output_path)[0] == 1
    rows = csv.DictReader(output_path.read_text().splitlines())
    assert [row["filename"] for row in rows] == [f"'{IMAGE_NAME}"] * 2 + ["none.png"]


def test_coco_on_stdout_survives_unreadable_image(trained, image_directory, cli):
    (image_directory / "broken.png").write_text("?")
    document = json.loads(cli("predict", trained.model, image_directory, "--format", "coco")[1])
    assert {category["name"]: category["id"] for category in document["categories"]} == {"disc": 0, "鱼": 1}
    assert len(document["images"]) == 2
