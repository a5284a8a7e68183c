import numpy as np
import onnx
import pytest

import muntin
from muntin.inference.errors import DamagedMetadataError, NewerModelFormatError
from muntin.utils.errors import InvalidArgumentError, InvalidModelError, MissingFileError
from support.model_files import copy_with_metadata
from support.predictions import ONE_BLOB_IMAGE, STACK_PAGES, TWO_BLOB_IMAGE, load_shared_model, write_stack
from support.structures import assert_same_detections


@pytest.fixture
def model(trained):
    return load_shared_model(trained.model)


def test_path_pillow_image_and_array_give_the_same_detections(model, tmp_path):
    path = tmp_path / "a.png"
    TWO_BLOB_IMAGE.save(path)
    expected = model(path).to_json()
    assert [sorted(detection) for detection in expected] == [["box", "label", "landmarks", "score"]] * 2
    for image in (str(path), TWO_BLOB_IMAGE, np.array(TWO_BLOB_IMAGE)):
        assert model(image).to_json() == expected


@pytest.mark.parametrize("collect", [list, np.stack, iter])
def test_several_images_give_results_in_order(model, collect):
    arrays = [np.asarray(page) for page in STACK_PAGES]
    for detections, array in zip(model(collect(arrays)), arrays, strict=True):
        assert_same_detections(detections.to_json(), model(array).to_json())


def test_empty_list_gives_an_empty_list(model):
    assert model([]) == []


def test_with_bands_does_not_reuse_the_cached_parallel_model(trained):
    model = muntin.load(trained.model, threads=2)
    parallel_model, worker_count = model.parallel
    assert (parallel_model.metadata.bands, worker_count) == (None, 2)
    assert tuple(model.with_bands([3, 2, 1]).parallel.model.metadata.bands) == (3, 2, 1)


def test_detections_are_indexed_like_an_array(model):
    detections = model(TWO_BLOB_IMAGE)
    assert detections[detections.labels == 1].names == ["鱼"]
    assert detections[-1].landmarks.tolist() == detections.landmarks[1:].tolist()
    assert [len(detection) for detection in detections] == [1, 1]


def test_stack_gives_its_first_page_and_a_warning(model, tmp_path, capsys):
    path = write_stack(tmp_path / "stack.tif")
    assert model(path).to_json() == model(STACK_PAGES[0]).to_json()
    (warning,) = capsys.readouterr().err.splitlines()
    assert warning.startswith(f"{path}: ")
    assert "`muntin predict`" in warning


@pytest.mark.parametrize(
    ("crop", "expected_text"),
    [((400, 0, 500, 50), "128x96"), ((100, 50, 90, 90), "(100, 50, 90, 90)"), ((0, 0, 9.5, 9), "x1,y1,x2,y2")],
)
def test_invalid_crop_is_rejected(model, crop, expected_text):
    with pytest.raises(InvalidArgumentError) as raised:
        model(TWO_BLOB_IMAGE, crop=crop)
    assert raised.value.parameter == "crop"
    assert expected_text in str(raised.value)


def test_cap_is_marked_on_each_result_and_logged_once(trained, tmp_path, capsys):
    model = muntin.load(copy_with_metadata(trained.model, tmp_path / "eager.onnx", predict={"min_score": 0}))
    assert [model(TWO_BLOB_IMAGE, min_score).capped for min_score in (None, None, 0.5)] == [True, True, False]
    assert capsys.readouterr().err.count("predict.max_detections") == 1


def test_cap_filled_below_the_thresholds_is_not_reported(model, capsys):
    detections = model(TWO_BLOB_IMAGE, 0)
    assert len(detections) == model.metadata.predict["max_detections"]
    assert not detections.capped
    assert capsys.readouterr().err == ""


def test_cap_of_one_is_not_reported(trained, tmp_path, capsys):
    model = muntin.load(copy_with_metadata(trained.model, tmp_path / "best.onnx", predict={"max_detections": 1}))
    detections = model(ONE_BLOB_IMAGE)
    assert (len(detections), detections.capped) == (1, False)
    assert capsys.readouterr().err == ""


@pytest.mark.slow
def test_command_in_the_cap_warning_raises_the_cap(trained, model, tmp_path, cli):
    placeholders = {"RUN": trained.directory, "FILE": tmp_path / "uncapped.onnx"}
    words = model.cap_warning.partition("muntin ")[2].split()
    status, _, _ = cli(*(placeholders.get(word, word) for word in words))
    assert status == 0
    capped = model(TWO_BLOB_IMAGE, 0)
    uncapped = muntin.load(placeholders["FILE"])(TWO_BLOB_IMAGE, 0)
    assert len(uncapped) > len(capped) == model.metadata.predict["max_detections"]
    assert_same_detections(uncapped[:2].to_json(), capped[:2].to_json())


def assert_load_fails(path, error_type, expected_text=""):
    with pytest.raises(error_type) as raised:
        muntin.load(path)
    assert raised.type is error_type
    assert str(raised.value).startswith(f"{path}: ")
    assert expected_text in str(raised.value).removeprefix(f"{path}: ")


def test_path_that_is_no_onnx_file_is_rejected(trained, tmp_path):
    TWO_BLOB_IMAGE.save(tmp_path / "a.png")
    (tmp_path / "empty.onnx").touch()
    assert_load_fails(tmp_path / "a.png", InvalidModelError, "ONNX")
    assert_load_fails(tmp_path / "empty.onnx", InvalidModelError, "ONNX")
    assert_load_fails(tmp_path / "missing.onnx", MissingFileError)
    assert_load_fails(trained.directory, InvalidModelError, str(trained.model))


@pytest.mark.parametrize(
    ("entries", "error_type", "expected_text"),
    [
        ({}, InvalidModelError, "`muntin train`"),
        ({"muntin": '{"format": 99}'}, NewerModelFormatError, "99"),
        ({"muntin": "{"}, DamagedMetadataError, ""),
    ],
)
def test_unusable_metadata_is_rejected(trained, tmp_path, entries, error_type, expected_text):
    model_proto = onnx.load(trained.model)
    onnx.helper.set_model_props(model_proto, entries)
    onnx.save(model_proto, tmp_path / "model.onnx")
    assert_load_fails(tmp_path / "model.onnx", error_type, expected_text)


@pytest.mark.parametrize("key", ["classes", "points"])
def test_metadata_that_contradicts_the_graph_is_rejected(trained, tmp_path, key):
    path = copy_with_metadata(trained.model, tmp_path / "model.onnx", **{key: ["only"]})
    assert_load_fails(path, DamagedMetadataError, f"1 of 2 {key}")
