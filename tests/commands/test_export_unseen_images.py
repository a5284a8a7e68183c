"""`muntin export` tunes and measures only on images that the model did not train on."""

import re

import pytest

import muntin
from support.blobs import read_split_indices, write_blobs
from support.files import write_coco_subset

PRECISION_OPTIONS = ["--set", "predict.precision=0.9", "--embed-record"]


@pytest.mark.slow
def test_thresholds_and_int8_use_every_unseen_image(trained, cli, tmp_path):
    labels_path = write_blobs(tmp_path, 60)  # The first 48 images are those of `trained`.
    model_path = tmp_path / "precise.onnx"
    int8_options = ["--int8", "--max-ap-loss", 1, "--max-error-growth", 9]
    status, _, stderr = cli(
        "export", trained.directory, "--data", labels_path, *PRECISION_OPTIONS, *int8_options, "--out", model_path
    )
    assert status == 0
    assert "measured on 22 unseen images" in stderr
    precision, recall = re.search(r"22 unseen images.*precision is (\S+) and recall (\S+)\.", stderr).groups()
    assert float(precision) >= 0.9
    assert float(recall) > 0.9
    assert len(muntin.load(model_path).metadata.threshold_images) == 22


def test_thresholds_reject_data_without_unseen_image(trained, blobs, cli, tmp_path):
    labels_path = write_coco_subset(blobs, tmp_path / "seen.json", read_split_indices(trained)[0])
    model_path = tmp_path / "model.onnx"
    status, _, stderr = cli("export", trained.directory, "--data", labels_path, *PRECISION_OPTIONS, "--out", model_path)
    assert status == 1
    assert "did not train on" in stderr
    assert not model_path.exists()


@pytest.mark.slow
def test_changed_predict_settings_report_their_accuracy_loss(trained, blobs, cli, tmp_path):
    model_path = tmp_path / "small.onnx"
    _, _, stderr = cli("export", trained.directory, "--set", "predict.window.size=16", "--out", model_path)
    reported_aps = re.search(r"on 10 unseen images: AP (\S+) -> (\S+),", stderr).groups()
    original_ap = muntin.eval(trained.model, blobs)["AP"]
    changed_ap = muntin.eval(model_path, blobs)["AP"]
    assert list(map(float, reported_aps)) == pytest.approx([original_ap, changed_ap], abs=1e-3)
    assert changed_ap < original_ap - 0.2
