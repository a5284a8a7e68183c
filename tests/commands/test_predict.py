"""`muntin predict` on still images."""

import csv
import json
from io import StringIO
from itertools import repeat

import numpy as np
import pytest
from PIL import Image

import muntin
from muntin.structures.drawing import get_palette_colour
from muntin.utils.errors import InvalidArgumentError
from support.blobs import BLOB_POINTS
from support.files import write_video
from support.model_files import copy_with_metadata
from support.predictions import STACK_PAGES, TWO_BLOB_IMAGE, load_shared_model, parse_json_lines
from support.structures import assert_same_detections

ARRAYS = [np.asarray(page) for page in STACK_PAGES]
IMAGE_NAMES = ["a.png", "c.png", "nested/a.png"]


@pytest.fixture
def model(trained):
    return load_shared_model(trained.model)


@pytest.fixture
def image_directory(tmp_path):
    (tmp_path / "images/nested").mkdir(parents=True)
    for name in IMAGE_NAMES:
        TWO_BLOB_IMAGE.save(tmp_path / "images" / name)
    return tmp_path / "images"


def list_file_names(directory):
    return sorted(path.name for path in directory.iterdir())


def test_unreadable_images_are_logged_and_the_others_continue(trained, image_directory, cli):
    damaged_path = image_directory / "b.jpg"
    TWO_BLOB_IMAGE.save(damaged_path)
    truncated_content = damaged_path.read_bytes()[:900]
    damaged_path.write_bytes(truncated_content)
    status, stdout, stderr = cli("predict", trained.model, image_directory / "missing.png", image_directory)
    assert status == 1
    assert [row["image"] for row in parse_json_lines(stdout)] == [str(image_directory / name) for name in IMAGE_NAMES]
    missing_line, damaged_line, summary_line = stderr.splitlines()
    assert missing_line.startswith(f"{image_directory / 'missing.png'}: ")
    assert damaged_line.startswith(f"{damaged_path}: ")
    assert summary_line.startswith("Error: 2 ")
    assert damaged_path.read_bytes() == truncated_content


@pytest.mark.parametrize("threads", [1, 3])
def test_directory_gives_each_image_its_result_in_name_order(trained, model, blobs, threads):
    results = list(muntin.predict(trained.model, blobs.parent, threads=threads))
    assert [path for path, _ in results] == sorted(blobs.parent.glob("*.png"))
    for path, detections in results:
        np.testing.assert_allclose(detections.boxes, model(path).boxes, atol=1e-3)


def test_arrays_are_accepted_as_arguments_as_a_list_and_as_an_iterator(model, tmp_path):
    expected = [model(array).to_json() for array in ARRAYS]
    for inputs in (ARRAYS, [ARRAYS], [iter(ARRAYS)]):
        for (_, detections), expected_json in zip(muntin.predict(model, *inputs), expected, strict=True):
            assert_same_detections(detections.to_json(), expected_json)
    muntin.predict(model, ARRAYS, out=tmp_path / "a.jsonl", draw=tmp_path / "drawings")
    assert len((tmp_path / "a.jsonl").read_text().splitlines()) == len(ARRAYS)
    assert list_file_names(tmp_path / "drawings") == ["image-0.jpg", "image-1.jpg", "image-2.jpg"]


def test_cap_is_marked_on_each_row_and_logged_once(trained, image_directory, cli, tmp_path):
    model_path = copy_with_metadata(trained.model, tmp_path / "eager.onnx", predict={"min_score": 0})
    write_video(image_directory / "b.mkv", [TWO_BLOB_IMAGE] * 3)
    status, stdout, stderr = cli("predict", model_path, image_directory)
    assert (status, stderr.count("predict.max_detections")) == (0, 1)
    assert [row["capped"] for row in parse_json_lines(stdout)] == [True] * 6


def test_min_score_has_no_lower_bound(trained, image_directory, cli):
    _, stdout, _ = cli("predict", trained.model, image_directory / "a.png", "--min-score", 0)
    scores = [detection["score"] for detection in json.loads(stdout)["detections"]]
    assert scores == sorted(scores, reverse=True)
    assert min(scores) < 0.005


@pytest.mark.parametrize(
    ("parameter", "value"),
    [("min_score", 25), ("min_point_score", 2), ("reconnect", -1), ("max_instances", 0), ("crop", (100, 50, 90, 90))],
)
def test_option_out_of_range_is_rejected_before_any_result(model, image_directory, parameter, value):
    with pytest.raises(InvalidArgumentError) as raised:
        muntin.predict(model, image_directory, **{parameter: value})
    assert (raised.type, raised.value.parameter) == (InvalidArgumentError, parameter)


def test_csv_has_columns_for_each_point(model, capsys):
    muntin.predict(model, TWO_BLOB_IMAGE, format="csv")
    rows = csv.DictReader(StringIO(capsys.readouterr().out))
    columns = [f"{point}.{axis}" for point in BLOB_POINTS for axis in ("x", "y", "score")]
    values = np.array([list(map(row.get, columns)) for row in rows], float)
    np.testing.assert_allclose(values.reshape(2, 2, 3), model(TWO_BLOB_IMAGE).landmarks, atol=1e-4)


def test_draw_shows_the_boxes_and_overwrites_no_file(model, image_directory, tmp_path):
    drawing_directory = tmp_path / "drawings"
    drawing_directory.mkdir()
    (drawing_directory / "c.jpg").write_bytes(b"existing")
    muntin.predict(model, image_directory, draw=drawing_directory)
    assert list_file_names(drawing_directory) == ["a-2.jpg", "a.jpg", "c-2.jpg", "c.jpg"]
    assert (drawing_directory / "c.jpg").read_bytes() == b"existing"
    bottom_edge_pixels = np.asarray(Image.open(drawing_directory / "a.jpg"), int)[4 * 62 : 4 * 68, 4 * 90]
    assert np.abs(bottom_edge_pixels - get_palette_colour(1)).max(1).min() < 30


def test_draw_inside_an_input_directory_is_rejected(model, image_directory):
    with pytest.raises(InvalidArgumentError) as raised:
        muntin.predict(model, image_directory, draw=image_directory / "drawings")
    assert raised.value.parameter == "draw"


def test_draw_runs_without_iteration_and_still_returns_the_results(model, blobs, tmp_path):
    video_path = write_video(tmp_path / "clip.mkv", STACK_PAGES)
    results = muntin.predict(model, blobs.with_name("2.png"), video_path, ARRAYS[:1], draw=tmp_path / "drawings")
    assert list_file_names(tmp_path / "drawings") == ["2.jpg", "clip.mp4", "image-0.jpg"]
    assert [len(detections) for _, detections in results] == [2, 1, 2, 1, 1]


def test_draw_is_lazy_on_an_endless_input_and_warns_if_never_iterated(model, tmp_path, capsys):
    next(muntin.predict(model, repeat(ARRAYS[0]), draw=tmp_path))
    assert (list_file_names(tmp_path), capsys.readouterr().err) == (["image-0.jpg"], "")
    muntin.predict(model, repeat(ARRAYS[0]), draw=tmp_path)
    assert list_file_names(tmp_path) == ["image-0.jpg"]
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_draw_shrinks_an_image_that_is_wider_than_jpeg_allows(model, tmp_path):
    muntin.predict(model, np.zeros((2, 70_000, 3), np.uint8), draw=tmp_path)
    with Image.open(tmp_path / "image-0.jpg") as drawing:
        assert drawing.width == 65_500
