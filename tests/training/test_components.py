"""Building the stages, and loading the weights that training starts from."""

import pytest
import timm
import torch
from safetensors.torch import save_file

from muntin import MuntinError
from muntin.training.components import build_components, load_starting_weights
from muntin.utils.errors import IncompatibleStageError


def test_incompatible_stage_is_rejected_before_any_download_or_write(train, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: pytest.fail("weights were downloaded"))
    with pytest.raises(IncompatibleStageError, match="'naive'"):
        train(pipeline="detect", out=tmp_path / "rejected", set={"predict.window": "naive"})
    assert not (tmp_path / "rejected").exists()


def test_local_weights_are_loaded_and_frozen_layers_keep_them(train, tmp_path):
    initial_weights = timm.create_model("test_resnet").state_dict()
    weights_path = tmp_path / "local.safetensors"
    save_file(initial_weights, weights_path)
    backbone = {"pretrained": True, "weights": str(weights_path), "freeze": 4}
    run = train(steps=3, set={f"model.features.0.{name}": value for name, value in backbone.items()})
    weights_path.unlink()
    detector, _ = run.load_detector()
    final_weights = detector.network.features[0].body.state_dict()
    for name, is_frozen in [("conv1.0.weight", True), ("bn1.running_var", True), ("layer2.0.conv1.weight", False)]:
        assert torch.equal(final_weights[name], initial_weights[name]) == is_frozen
        torch.testing.assert_close(final_weights[name], initial_weights[name], atol=0.05, rtol=0)


@pytest.mark.parametrize(
    ("file_name", "expected_text"),
    [("w.pth", r"w\.pth.*\.safetensors"), ("w.safetensors", r"w\.safetensors.*test_resnet")],
)
def test_pickled_or_mismatched_weights_are_rejected(plan, tmp_path, file_name, expected_text):
    save_file({"other": torch.zeros(1)}, tmp_path / file_name)
    settings = {"model.features.0.pretrained": True, "model.features.0.weights": str(tmp_path / file_name)}
    with pytest.raises(MuntinError, match=expected_text):
        load_starting_weights(build_components(plan(steps=1, set=settings)))
