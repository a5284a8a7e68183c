"""Distilling the nano backbone, and the weights that come with muntin."""

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from muntin_plugins.features.nano import NANO_WEIGHTS_PATH
from pretraining.distil import TEACHER, Distillation, EncodedImages, run_distillation
from pretraining.pack import pack_sets
from pretraining.sources import SourceImage
from support.files import encode_image
from support.networks import assemble_network
from support.structures import make_task

GREY_LEVELS = [40, 120, 200]


@pytest.fixture
def images(tmp_path):
    """A corpus of one flat image for each of `GREY_LEVELS`, of which the first is excluded."""
    boxes = np.float32([[0, 0.1, 0.1, 0.9, 0.9]])
    sources = [
        SourceImage(encode_image(Image.new("RGB", (300, 200), (level,) * 3)), boxes, 1.0) for level in GREY_LEVELS
    ]
    pack_sets({1: sources}, tmp_path, "sets")
    np.save(tmp_path / "excluded-sets-00.npy", [True, False, False])
    return EncodedImages(tmp_path)


def test_batches_depend_only_on_the_step_and_hold_no_excluded_image(images):
    batch = images.sample_batch(step=1)
    assert torch.equal(batch, images.sample_batch(step=1))
    assert not torch.equal(batch, images.sample_batch(step=2))
    sampled_levels = (255 * batch.mean((1, 2, 3))).round().unique()
    assert sampled_levels.tolist() == pytest.approx(GREY_LEVELS[1:], abs=2)


def test_distillation_resumes_and_writes_a_file_that_nano_loads(images, tmp_path):
    teacher_path = tmp_path / "teacher.safetensors"
    save_file(timm.create_model(TEACHER).state_dict(), teacher_path)
    run_distillation(Distillation(teacher_path), images, tmp_path, step_count=1)
    resumed_model = Distillation(teacher_path)
    run_distillation(resumed_model, images, tmp_path, step_count=2)
    assert resumed_model.student.body.bn1.num_batches_tracked == 2

    network = assemble_network("nano", make_task(), {"model.features.0.weights": tmp_path / "nano.safetensors"})
    network.load_pretrained()
    expected = resumed_model.student.body.state_dict()
    torch.testing.assert_close(network.features[0].body.state_dict(), expected, rtol=1e-3, atol=1e-6)


def test_nano_preset_starts_from_packaged_weights_without_download(monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_: pytest.fail("nano must not download."))
    network = assemble_network("nano", make_task())
    network.load_pretrained()
    expected = load_file(NANO_WEIGHTS_PATH)
    torch.testing.assert_close(network.features[0].body.state_dict(), expected, rtol=0, atol=0, check_dtype=False)
    assert network.get_weight_origins()[0]["licence"] == "apache-2.0"
