"""`muntin check`."""

import json

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from muntin.data.errors import UntrainableLabelsError
from support.label_sets import EXPECTED_BOXES, GENERATED_IMAGE, YOLO_ROWS, make_noise_image, make_voc_xml, write_files


def test_check_reports_each_problem_with_its_file(tmp_path, cli):
    files = {
        "train/good.xml": make_voc_xml(),
        "train/good.jpg": make_noise_image(1),
        "train/missing.xml": make_voc_xml(file_name="missing.jpg"),
        "train/corrupt.xml": make_voc_xml(),
        "train/corrupt.jpg": "no image",
        "train/resized.xml": make_voc_xml(),
        "train/resized.jpg": make_noise_image(2, (200, 100)),
        "train/outside.xml": make_voc_xml([("cat", [80, 10, 130, 40]), ("cat", [9, 9, 9, 30])]),
        "train/outside.jpg": make_noise_image(3),
        "train/twice.xml": make_voc_xml([*EXPECTED_BOXES, EXPECTED_BOXES[0], ("Cat", [1, 1, 9, 9])]),
        "train/twice.jpg": make_noise_image(4),
        "val/copy.xml": make_voc_xml(),
        "val/copy.jpg": make_noise_image(4),
        "val/brighter.xml": make_voc_xml(),
        "val/brighter.png": ImageEnhance.Brightness(make_noise_image(1)).enhance(1.1),
    }
    status, stdout, _ = cli("check", write_files(tmp_path, files), "--json")
    report = json.loads(stdout)
    expected_problems = [
        ("corrupt.jpg", "not an image"),
        ("missing.jpg", "No such file"),
        ("outside.jpg", "has no area"),
        ("outside.jpg", "reaches outside"),
        ("resized.jpg", "is 200x100, but its labels say 100x50"),
        ("twice.jpg", "is there twice"),
        ("good.jpg", "only by case"),
        ("twice.jpg", "'Cat' is absent from the val split"),
        ("copy.jpg", "is a duplicate of"),
        ("brighter.png", "is a near-duplicate of"),
    ]
    for problem, (file_name, cause) in zip(report["problems"], expected_problems, strict=True):
        assert file_name in problem
        assert cause in problem
    assert (status, report["images"], report["usable_images"]) == (0, 8, 5)
    assert report["splits"]["val"] == {"images": 2, "objects": {"cat": 2, "dog": 2}}
    assert report["sizes"]["dog"]["median"] == 40
    assert cli("check", tmp_path, "--strict")[0] == 1


def test_check_fails_on_labels_that_training_rejects(tmp_path, cli, plan):
    write_files(tmp_path, {"test/a.txt": YOLO_ROWS, "test/a.jpg": GENERATED_IMAGE})
    assert cli("check", tmp_path)[0] == 1
    with pytest.raises(UntrainableLabelsError, match="training split"):
        plan(tmp_path)
    assert cli("check", tmp_path / "test", "--strict")[0] == 0


def test_contact_sheet_shows_labels_and_replaces_no_file(tmp_path, cli):
    labels_path = write_files(tmp_path / "set", {"a.txt": YOLO_ROWS, "a.png": Image.new("RGB", (100, 50))})
    output_directory = tmp_path / "drawn"
    for _ in range(2):
        assert cli("check", labels_path, "--draw", output_directory)[0] == 0
    assert sorted(path.name for path in output_directory.iterdir()) == ["labels-2.jpg", "labels.jpg"]
    row_through_cat = np.asarray(Image.open(output_directory / "labels.jpg"))[22 + 180]
    bright_columns = (row_through_cat.max(axis=1) > 128).nonzero()[0]
    np.testing.assert_allclose(bright_columns[[0, -1]], [51, 153], atol=2)
