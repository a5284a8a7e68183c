"""`muntin verify`."""

import shutil

import pytest
import torch

import muntin
from muntin import InvalidArgumentError
from muntin.model.checkpoint import Checkpoint
from muntin.model.run import Run
from muntin.onnx_export.errors import ParityError


def test_verify_follows_predict_settings_of_file(trained, blobs, cli, tmp_path):
    path = tmp_path / "changed.onnx"
    image_path = blobs.with_name("2.png")
    settings = ["--set", "predict.window.size=96", "--set", "predict.select=best"]
    assert cli("export", trained.directory, "--out", path, *settings)[0] == 0
    assert len(muntin.load(path)(image_path)) == 1
    assert cli("verify", trained.directory, path, image_path)[0] == 0


def test_verify_fails_on_other_weights(trained, blobs, cli, tmp_path):
    run = Run(shutil.copytree(trained.directory, tmp_path / "run"))
    detector, _ = run.load_detector()
    with torch.no_grad():
        next(detector.network.heads.parameters()).add_(0.01)
    Checkpoint(detector.task, detector.network.state_dict(), {}).write(run.checkpoint_path)
    image_path = blobs.with_name("2.png")
    with pytest.raises(ParityError) as raised:
        muntin.verify(run.directory, trained.model, image_path)
    assert raised.value.quantity == "outputs"
    status, _, stderr = cli("verify", run.directory, trained.model, image_path)
    assert (status, str(image_path) in stderr) == (1, True)


def test_verify_requires_images(trained):
    with pytest.raises(InvalidArgumentError) as raised:
        muntin.verify(trained.directory, trained.model)
    assert raised.value.parameter == "images"
