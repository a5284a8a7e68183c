"""The record of training images stays in the run, and enters an exported file only on request."""

import json
import shutil
from pathlib import Path

import onnx
import pytest

import muntin
from muntin.utils.errors import InvalidRunError
from support.blobs import read_split_indices
from support.model_files import copy_with_metadata
from support.predictions import load_shared_model


def read_stored_metadata(path):
    return json.loads(onnx.load(path).metadata_props[0].value)


def assert_has_no_record(path, record):
    content = path.read_bytes()
    secrets = [record.trained_on[-200:], *record.threshold_images]
    assert not any(secret.encode() in content for secret in secrets)
    metadata = read_stored_metadata(path)
    assert (metadata["trained_on"], metadata["threshold_images"]) == (None, [])


def test_record_is_stored_in_the_run_and_not_in_the_model(trained):
    record = load_shared_model(trained.model).training_record
    assert record.trained_on == str(trained.read_image_history())
    assert len(record.threshold_images) == len(read_split_indices(trained)[1])
    assert_has_no_record(trained.model, record)


def test_record_follows_a_moved_run_and_a_link_but_not_a_copy_of_the_file(trained, tmp_path, monkeypatch):
    expected = load_shared_model(trained.model).training_record
    shutil.copytree(trained.directory, tmp_path / "moved")
    (tmp_path / "link.onnx").symlink_to(trained.model)
    shutil.copy(trained.model, tmp_path / "copy.onnx")
    monkeypatch.chdir(tmp_path)
    moved, link, copy = (muntin.load(name, threads=2) for name in ("moved/model.onnx", "link.onnx", "copy.onnx"))
    monkeypatch.chdir(tmp_path.parent)
    assert moved.training_record == moved.parallel.model.training_record == link.training_record == expected
    assert copy.training_record is None


def test_record_is_not_applied_to_other_weights_in_the_run(trained, tmp_path):
    model_path = Path(shutil.copytree(trained.directory, tmp_path / "run"), "model.onnx")
    model = onnx.load(model_path)
    weight = max(model.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    weight.raw_data = bytes(len(weight.raw_data))
    onnx.save(model, model_path)
    assert muntin.load(model_path).training_record is None


def test_damaged_record_is_named_and_does_not_stop_predictions(trained, blobs, tmp_path):
    run_directory = shutil.copytree(trained.directory, tmp_path / "run")
    (record_path,) = run_directory.glob("records/*.json")
    record_path.write_text('{"trained_on": ')
    assert len(muntin.load(run_directory / "model.onnx")(blobs.with_name("2.png"))) == 2
    with pytest.raises(InvalidRunError) as raised:
        muntin.eval(run_directory / "model.onnx", blobs)
    assert raised.value.path == record_path


def test_record_inside_a_file_is_used_without_a_run(trained, tmp_path):
    record = load_shared_model(trained.model).training_record
    path = copy_with_metadata(trained.model, tmp_path / "embedded.onnx", format=1, **record.model_dump())
    assert muntin.load(path).training_record == record


@pytest.mark.slow
def test_export_embeds_the_record_only_on_request(trained, blobs, tmp_path):
    run_directory = shutil.copytree(trained.directory, tmp_path / "run")
    record = load_shared_model(trained.model).training_record
    standalone = tmp_path / "standalone.onnx"
    embedded = tmp_path / "embedded.onnx"
    in_run = run_directory / "other.onnx"
    muntin.export(run_directory, out=standalone)
    muntin.export(run_directory, out=embedded, embed_record=True)
    muntin.export(run_directory, out=in_run, set=["predict.thresholds={disc: 0.5}"])
    assert_has_no_record(standalone, record)
    assert_has_no_record(in_run, record)
    seen_counts = [muntin.eval(path, blobs)["images_seen_in_training"] for path in (standalone, embedded, in_run)]
    training_image_count = len(read_split_indices(trained)[0])
    assert seen_counts == [None, training_image_count, training_image_count]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["embedded.onnx", "run", "standalone.onnx"]
