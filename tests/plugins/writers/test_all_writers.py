"""The behaviour that the built-in writers share under `predict` and `convert`."""

import json

import numpy as np
import pytest

import muntin
from muntin.data.reading.readers import read_labels
from muntin_plugins.writers.errors import IllegalXmlCharacterError, UnsupportedLabelsError
from support.label_sets import BOX_DATASETS, GENERATED_IMAGE, REGISTRY, assert_contains, make_coco_document, write_files
from support.model_files import copy_with_metadata

PLUGIN_SOURCE = """
import muntin
from muntin.data import Writer


class CountWriter(Writer):
    '''The number of objects in each image.'''

    def __init__(self, task, out, source, *, prefix: str = "objects"):
        super().__init__(task, out, source)
        self.prefix = prefix

    def write(self, images):
        return (f"{self.prefix} {len(image.objects)}" for image in images)


@muntin.hookimpl
def muntin_stages():
    return {"writer": {"counts": CountWriter}}
"""


@pytest.mark.parametrize(
    ("writer_name", "output_name"), [("coco", "a.json"), ("yolo", "set"), ("csv", "a.csv"), ("label_studio", "a.json")]
)
def test_special_class_names_are_drawn_and_read_back(trained, image_file, tmp_path, writer_name, output_name):
    class_names = ["two\nlines", 'a "b", <c> & d']
    model = copy_with_metadata(trained.model, tmp_path / "renamed.onnx", classes=class_names)
    muntin.label(model, image_file, format=writer_name, out=tmp_path / output_name, draw=tmp_path / "drawn")
    assert sorted(read_labels(tmp_path / output_name, REGISTRY).task.classes) == sorted(class_names)
    assert (tmp_path / "drawn/img0.jpg").exists()


@pytest.mark.parametrize(("writer_name", "file_name"), [("csv", "x.h5"), ("jsonl", "x.parquet"), ("csv", "x.XLSX")])
def test_text_format_rejects_suffix_of_binary_format(trained, image_file, tmp_path, cli, writer_name, file_name):
    status, _, stderr = cli(
        "predict", trained.model, image_file, "--format", writer_name, "--out", tmp_path / file_name
    )
    assert status == 1
    assert_contains(stderr, file_name, "as text")
    assert not (tmp_path / file_name).exists()


def test_point_outside_image_is_written_as_unlabelled(trained, image_file, tmp_path, cli, monkeypatch):
    outputs = {
        "boxes": np.float32([[0, 0, 64, 48]] * 2),
        "scores": np.float32([1, 1]),
        "labels": np.int64([0, 1]),
        "landmarks": np.float32([[[-3, 24, 1], [32, 24, 1]], [[32, 99, 1], [128, 96, 1]]]),
    }
    monkeypatch.setattr(muntin.Model, "run", lambda *_: outputs)

    muntin.label(trained.model, image_file, format="yolo", out=tmp_path / "set")
    rows = (tmp_path / "set/labels/train/img0.txt").read_text().splitlines()
    assert [row.split(maxsplit=5)[5] for row in rows] == ["0 0 0 0.25 0.25 2", "0 0 0 1 1 2"]

    _, stdout, _ = cli("predict", trained.model, image_file, "--format", "coco")
    assert [annotation["num_keypoints"] for annotation in json.loads(stdout)["annotations"]] == [1, 1]

    _, stdout, _ = cli("predict", trained.model, image_file, "--format", "label-studio")
    regions = json.loads(stdout)[0]["predictions"][0]["result"]
    assert [region["id"] for region in regions if "parentID" in region] == ["object0-1", "object1-1"]


@pytest.mark.parametrize("writer_name", ["coco", "yolo"])
def test_conversion_preserves_presence_of_model_label_mark(trained, point_labels, image_file, tmp_path, writer_name):
    muntin.label(trained.model, image_file, format="csv", out=tmp_path / "predicted.csv")
    for source, is_marked in [(tmp_path / "predicted.csv", True), (point_labels, False)]:
        converted = muntin.convert(source, to=writer_name, out=tmp_path / f"{is_marked}.json")
        assert read_labels(converted, REGISTRY).has_model_labels == is_marked


def test_overwrite_never_replaces_input_image_or_model(trained, image_file, tmp_path):
    model = copy_with_metadata(trained.model, tmp_path / "model.onnx")
    for input_file in (image_file, model):
        content = input_file.read_bytes()
        with pytest.raises(muntin.MuntinError) as caught:
            muntin.predict(model, image_file.parent, out=input_file, overwrite=True)
        assert_contains(caught.value, input_file, "inputs")
        assert input_file.read_bytes() == content


def test_setting_reaches_plugin_writer(point_labels, tmp_path, cli):
    plugin_file = tmp_path / "counts.py"
    plugin_file.write_text(PLUGIN_SOURCE)
    options = ["-p", plugin_file, "--to", "counts", "--set", "prefix=n", "--out", tmp_path / "a"]
    status, _, _ = cli("convert", point_labels, *options)
    assert (status, (tmp_path / "a").read_text()) == (0, "n 1")


@pytest.mark.parametrize(
    ("writer_name", "setting", "expected_values"),
    [
        ("voc", "decimal=0", ["'decimal'", "'decimals'"]),
        ("voc", "decimals=-1", ["--set decimals", "greater"]),
        ("voc", "decimals", ["KEY=VALUE"]),
        ("coco", "decimals=0", ["--set", "no effect"]),
    ],
)
def test_invalid_setting_is_rejected_before_labels_are_read(tmp_path, cli, writer_name, setting, expected_values):
    options = ["--to", writer_name, "--set", setting, "--out", tmp_path / "out"]
    status, _, stderr = cli("convert", tmp_path / "missing", *options)
    assert status == 1
    assert_contains(stderr, *expected_values)


@pytest.mark.parametrize("writer_name", ["voc", "cvat", "label_studio"])
def test_class_name_with_illegal_xml_character_is_rejected(tmp_path, writer_name):
    document = make_coco_document() | {"categories": [{"id": 7, "name": "a\x07b"}, {"id": 90, "name": "dog"}]}
    source = write_files(tmp_path / "set", {"a.json": document, "a.jpg": GENERATED_IMAGE})
    with pytest.raises(IllegalXmlCharacterError) as caught:
        muntin.convert(source, to=writer_name, out=tmp_path / "out")
    assert caught.value.character == "\x07"
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("writer_name", ["deeplabcut", "sleap"])
def test_pose_format_rejects_labels_without_points(tmp_path, writer_name):
    with pytest.raises(UnsupportedLabelsError):
        muntin.convert(write_files(tmp_path / "set", BOX_DATASETS["voc"]), to=writer_name, out=tmp_path / "out")
