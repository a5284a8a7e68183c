"""`muntin export`: its options, its labelled data, and the files that it may replace."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import muntin
from muntin import (
    FileError,
    InvalidArgumentError,
    InvalidPipelineError,
    OutputExistsError,
    UnknownNameError,
    UnusedOptionError,
)
from muntin.evaluation.results import Results
from muntin.model.run import Run
from muntin.onnx_export.errors import NoValidationDataError, ParityError, ProtectedModelError
from muntin.onnx_export.graphs import trace_network
from support.blobs import draw_blob_image, write_blobs
from support.files import write_coco_subset, write_json


@pytest.fixture
def run(trained, tmp_path):
    """A copy of the trained run, which the test may modify."""
    return Run(shutil.copytree(trained.directory, tmp_path / "run"))


@pytest.fixture
def unseen_labels(tmp_path):
    (tmp_path / "unseen").mkdir()
    return write_blobs(tmp_path / "unseen", 30, seed=5)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("[!.]*") if path.is_file()}


def test_export_verified_on_blank_images_detects_objects(run, tmp_path):
    for path in run.parity_directory.iterdir():
        Image.new("RGB", (128, 96), (100, 100, 100)).save(path)
    muntin.export(run.directory, out=tmp_path / "a.onnx")
    assert muntin.load(tmp_path / "a.onnx")(draw_blob_image([(1, 60, 40, 15)], seed=99)).names == ["鱼"]


@pytest.mark.parametrize("network_only", [False, True])
def test_export_without_parity_keeps_earlier_file(trained, tmp_path, monkeypatch, network_only):
    def trace_other_weights(_, **options):
        other_detector, _ = trained.load_detector()
        next(other_detector.network.heads.parameters()).data += 0.01
        return trace_network(other_detector, **options)

    monkeypatch.setattr("muntin.onnx_export.layouts.trace_network", trace_other_weights)
    path = tmp_path / "model.onnx"
    path.write_bytes(b"earlier")
    with pytest.raises(ParityError) as raised:
        muntin.export(trained.directory, out=path, overwrite=True, network_only=network_only)
    assert raised.value.quantity == "outputs"
    assert str(raised.value).splitlines()[-1].startswith(str(path))
    assert {entry.name: entry.read_bytes() for entry in tmp_path.iterdir()} == {"model.onnx": b"earlier"}


@pytest.mark.parametrize(
    ("options", "error_type", "pattern"),
    [
        ({"window": "naive"}, InvalidPipelineError, "^--window naive: "),
        ({"window": "hole"}, UnknownNameError, "'hole'.*'whole'"),
        ({"set": ["model.size=96"]}, InvalidPipelineError, r"model\.size.*`predict`"),
        ({"data": "missing.json"}, FileError, r"missing\.json"),
        ({"fastest": True, "int8": True}, UnusedOptionError, "--int8.*--fastest"),
        ({"fastest": True, "network_only": True}, UnusedOptionError, "--network-only.*--fastest"),
    ],
)
def test_export_refuses_invalid_options(trained, tmp_path, options, error_type, pattern):
    with pytest.raises(error_type, match=pattern):
        muntin.export(trained.directory, out=tmp_path / "model.onnx", **options)
    assert list(tmp_path.iterdir()) == []


def test_export_refuses_other_suffix(trained, tmp_path):
    with pytest.raises(InvalidArgumentError) as raised:
        muntin.export(trained.directory, out=tmp_path / "model.pt")
    assert raised.value.parameter == "out"


@pytest.mark.parametrize("setting", ["thresholds={disc: 0.5}", "precision=0.9", "recall=0.9"])
def test_export_refuses_setting_that_min_score_would_override(trained, tmp_path, setting):
    with pytest.raises(InvalidPipelineError) as raised:
        muntin.export(trained.directory, out=tmp_path / "a.onnx", set=["predict.min_score=0.3", f"predict.{setting}"])
    assert raised.value.key == "predict.min_score"


@pytest.mark.slow
def test_export_with_data_chooses_thresholds_and_measures_accuracy_on_it(trained, unseen_labels, tmp_path):
    content = json.loads(unseen_labels.read_text())
    content["annotations"] = content["annotations"][::2]  # Half of the confident detections become false positives.
    write_json(unseen_labels, **content)
    muntin.export(trained.directory, out=tmp_path / "a.onnx", data=unseen_labels)
    metadata = muntin.load(tmp_path / "a.onnx").metadata
    assert metadata.validation["images"] == 30
    assert metadata.validation["AP"] == pytest.approx(muntin.eval(trained.model, unseen_labels)["AP"], abs=1e-3)
    assert metadata.thresholds != muntin.load(trained.model).metadata.thresholds


@pytest.mark.slow
def test_export_keeps_threshold_of_class_that_data_does_not_declare(trained, unseen_labels, tmp_path):
    content = json.loads(unseen_labels.read_text())
    content["categories"] = content["categories"][:1]
    content["annotations"] = [record for record in content["annotations"] if record["category_id"] == 0]
    muntin.export(trained.directory, out=tmp_path / "a.onnx", data=write_json(unseen_labels, **content))
    metadata = muntin.load(tmp_path / "a.onnx").metadata
    assert metadata.thresholds[1] == muntin.load(trained.model).metadata.thresholds[1]
    assert metadata.validation["precision"] > 0.8


@pytest.mark.slow
def test_export_uses_neither_test_split_of_data_nor_its_copies(trained, unseen_labels, tmp_path, monkeypatch):
    content = json.loads(unseen_labels.read_text())
    for image in content["images"]:
        image["split"] = ("train", "val", "test")[image["id"] // 10]
    shutil.copy(unseen_labels.with_name("29.png"), unseen_labels.with_name("2.png"))
    write_json(unseen_labels, **content)
    used_images = []
    compute_results = Results.from_model

    def record_prediction(model, dataset):
        used_images.extend(dataset.images)
        return compute_results(model, dataset)

    def record_quantisation(draft, training, measured, bounds):
        used_images.extend([*training.images, *measured.images])
        return draft

    monkeypatch.setattr(Results, "from_model", record_prediction)
    monkeypatch.setattr("muntin.onnx_export.run_export.quantise_draft", record_quantisation)
    muntin.export(trained.directory, out=tmp_path / "a.onnx", data=unseen_labels, int8=True)
    assert {int(image.path.stem) for image in used_images} == set(range(20)) - {2}


def test_export_refuses_data_that_is_only_test_split(trained, unseen_labels, tmp_path):
    content = json.loads(write_coco_subset(unseen_labels, tmp_path / "labels.json", range(3)).read_text())
    content["images"] = [image | {"split": "test"} for image in content["images"]]
    labels = write_json(tmp_path / "labels.json", **content)
    with pytest.raises(NoValidationDataError, match=r"labels\.json"):
        muntin.export(trained.directory, out=tmp_path / "a.onnx", data=labels)


@pytest.mark.parametrize(
    "options",
    [
        {"window": "tiled"},
        {"set": ["predict.min_score=0.9"]},
        {"data": "labels.json"},
        {"int8": True},
        {"fastest": True},
        {"network_only": True},
    ],
)
def test_export_never_changes_model_that_report_describes(run, options):
    files_before = read_files(run.directory)
    with pytest.raises(ProtectedModelError) as raised:
        muntin.export(run.directory, out=run.model, overwrite=True, **options)
    assert raised.value.path == run.model
    assert read_files(run.directory) == files_before


def test_export_refuses_to_rebuild_run_model_after_pipeline_edit(run):
    run.pipeline_path.write_text(run.pipeline_path.read_text().replace("iou: 0.6", "iou: 0.3"))
    with pytest.raises(ProtectedModelError, match=r"`predict\.select`"):
        muntin.export(run.directory, out=run.model, overwrite=True)


def test_export_never_replaces_model_of_another_run(trained, run):
    with pytest.raises(ProtectedModelError) as raised:
        muntin.export(trained.directory, out=run.model, overwrite=True)
    assert raised.value.path == run.model


@pytest.mark.slow
def test_export_rebuilds_run_model_only_with_overwrite(run):
    expected = muntin.load(run.model)
    with pytest.raises(OutputExistsError, match="--overwrite"):
        muntin.export(run.directory, out=run.model)
    muntin.export(run.directory, out=run.model, overwrite=True)
    actual = muntin.load(run.model)
    assert actual.metadata.predict == expected.metadata.predict
    assert actual.training_record == expected.training_record is not None


@pytest.mark.slow
def test_export_with_overwrite_removes_record_of_replaced_file(run):
    path = run.directory / "variant.onnx"
    for min_score in (0.3, 0.6):
        muntin.export(run.directory, out=path, overwrite=True, set={"predict.min_score": min_score})
    expected = {run.get_record_path(model_path.read_bytes()) for model_path in (run.model, path)}
    assert set(run.records_directory.iterdir()) == expected


@pytest.mark.slow
def test_tiled_export_detects_more_objects_than_limit_of_run(trained, tmp_path):
    objects = [(column % 2, 32 + 64 * column, 32 + 64 * row, 15) for column in range(20) for row in range(16)]
    assert len(objects) > max(300, muntin.load(trained.model).metadata.predict["max_detections"])
    muntin.export(trained.directory, out=tmp_path / "tiled.onnx", window="tiled")
    detections = muntin.load(tmp_path / "tiled.onnx")(draw_blob_image(objects, (1280, 1024)), 0.3)
    centres = (detections.boxes[:, :2] + detections.boxes[:, 2:]) / 2
    distances = np.linalg.norm(np.array(objects)[:, None, 1:3] - centres, axis=-1)
    assert (distances.min(1) < 5).sum() > 300
    assert not detections.capped
