"""The model-labelled mark belongs to each image, and ends when that image's labels change."""

import json
import re
from contextlib import contextmanager

import numpy as np
import pytest

import muntin
from muntin import Detections
from muntin.config.pipeline import DataSection
from muntin.data import LANDMARKS, Task
from muntin.data.reading.data_section import read_data_section
from muntin.data.reading.readers import read_labels
from muntin.data.samples import MODEL_LABEL_MARK
from muntin.data.splitting.train_val import split_dataset
from muntin.data.writer import convert_to_labelled_image
from muntin.inference.label_format import LabelFormat
from muntin_plugins.rotated import CORNERS, ROTATED_FIELDS
from support.blobs import draw_blob_image
from support.label_sets import REGISTRY

POINTS_TASK = Task(classes=("cat", "dog"), points=("nose", "tail"), fields={LANDMARKS: "points"})
ROTATED_TASK = Task(classes=("cat", "dog"), fields=ROTATED_FIELDS)
SUFFIXES_BY_FORMAT = {"coco": ".json", "yolo": "", "csv": ".csv", "deeplabcut": ".csv"}
DIAMOND = np.array([[0, -20], [20, 0], [0, 20], [-20, 0]], np.float32)


def write_predictions(directory, format_name, image_count=4, task=POINTS_TASK):
    """Write images with predictions, and return the path of the labels.

    Image N has N % 4 detections. Some boxes and points reach outside the image, and some points have low scores.
    """
    rng = np.random.default_rng(0)
    images = []
    for index in range(image_count):
        path = directory / f"{index}.png"
        draw_blob_image([], seed=index).save(path, compress_level=0)
        count = index % 4
        corners = rng.uniform(-5, 80, (count, 2))
        boxes = np.hstack([corners, corners + rng.uniform(20, 50, (count, 2))]).astype(np.float32)
        fields = {LANDMARKS: rng.uniform(0, [140, 96, 1], (count, 2, 3)).astype(np.float32)}
        if CORNERS in task.fields:
            fields = {CORNERS: (boxes[:, None, :2] + boxes[:, None, 2:]) / 2 + DIAMOND}
        scores = np.full(count, 0.9, np.float32)
        detections = Detections(boxes, scores, np.arange(count) % 2, task.classes, fields, (128, 96))
        images.append(convert_to_labelled_image(path, detections))
    output_path = directory / f"predicted{SUFFIXES_BY_FORMAT[format_name]}"
    writer = LabelFormat(format_name, None, predictions=True).create_writer(task, output_path, MODEL_LABEL_MARK)
    return writer.save(images)


def list_marked_images(labels_path):
    data = read_labels(labels_path, REGISTRY)
    return sorted(int(image.path.stem) for image in data.images if image.is_model_labelled)


@contextmanager
def edit_json(path):
    document = json.loads(path.read_text())
    yield document
    path.write_text(json.dumps(document))


def remove_last_annotation(path):
    with edit_json(path) as document:
        document["annotations"].pop()


def decrement_last_row(path, column_index):
    rows = [line.split(",") for line in path.read_text().splitlines()]
    rows[-1][column_index] = str(float(rows[-1][column_index]) - 2)
    path.write_text("\n".join(map(",".join, rows)))


@pytest.mark.parametrize("format_name", SUFFIXES_BY_FORMAT)
def test_correction_unmarks_only_its_image(tmp_path, format_name):
    labels_path = write_predictions(tmp_path, format_name)
    expected = [1, 2, 3] if format_name == "deeplabcut" else [0, 1, 2, 3]  # Its empty rows are unlabelled frames.
    assert list_marked_images(labels_path) == expected
    if format_name == "coco":
        remove_last_annotation(labels_path)
    elif format_name == "yolo":
        text_path = labels_path.parent / "labels/train/3.txt"
        text_path.write_text(re.sub("^0", "1", text_path.read_text()))
    else:
        decrement_last_row(labels_path, column_index=6 if format_name == "csv" else 2)
    assert list_marked_images(labels_path) == expected[:-1]


@pytest.mark.parametrize("format_name", ["coco", "yolo", "csv"])
def test_rotated_predictions_keep_mark(tmp_path, format_name):
    assert list_marked_images(write_predictions(tmp_path, format_name, 12, ROTATED_TASK)) == list(range(12))


def test_rounding_reordering_and_renaming_keep_mark(tmp_path):
    labels_path = write_predictions(tmp_path, "coco")
    with edit_json(labels_path) as document:
        document["annotations"].reverse()
        document["images"][2]["file_name"] = "7.png"
        for annotation in document["annotations"]:
            x, y, width, height = annotation["bbox"]
            annotation["bbox"] = [round(x), round(y), round(x + width) - round(x), round(y + height) - round(y)]
    (tmp_path / "2.png").rename(tmp_path / "7.png")
    assert list_marked_images(labels_path) == [0, 1, 3, 7]


def test_mark_without_checksums_covers_every_image(tmp_path):
    labels_path = write_predictions(tmp_path, "coco")
    with edit_json(labels_path) as document:
        del document["info"]["checksums"]
    remove_last_annotation(labels_path)
    assert list_marked_images(labels_path) == [0, 1, 2, 3]


@pytest.mark.parametrize("format_name", ["coco", "yolo"])
def test_conversion_keeps_each_mark(tmp_path, format_name):
    labels_path = write_predictions(tmp_path, "coco")
    remove_last_annotation(labels_path)
    output_path = tmp_path / f"converted{SUFFIXES_BY_FORMAT[format_name]}"
    assert list_marked_images(muntin.convert(labels_path, to=format_name, out=output_path)) == [0, 1, 2]


@pytest.mark.parametrize("has_published_split", [False, True])
def test_marked_images_are_never_held_out(tmp_path, has_published_split):
    labels_path = write_predictions(tmp_path, "coco", 40)
    with edit_json(labels_path) as document:
        for annotation in document["annotations"]:
            if annotation["image_id"] > 20:
                annotation["bbox"][2] -= 10
        if has_published_split:
            for image in document["images"]:
                image["split"] = "val" if 16 < image["id"] <= 24 else "train"
    data = read_labels(labels_path, REGISTRY)
    for seed in range(3):
        training, validation = split_dataset(data, DataSection(), seed)
        assert validation.images
        assert all(int(image.path.stem) > 20 for image in validation.images)
        assert training.has_model_labels
        assert not validation.has_model_labels


def test_corrected_labels_take_precedence_over_later_predictions(tmp_path):
    predicted_path = write_predictions(tmp_path, "coco")
    corrected_path = predicted_path.copy(tmp_path / "corrected.json")
    remove_last_annotation(corrected_path)
    image = read_data_section(DataSection(train=[corrected_path, predicted_path]), REGISTRY).images[3]
    assert len(image.objects) == 2
    assert not image.is_model_labelled
