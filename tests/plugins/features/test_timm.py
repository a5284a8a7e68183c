import pytest
import timm
import torch
from safetensors.torch import save_file

from muntin.model import IMAGE_LEVEL, Network
from muntin.model.detector import Detector
from muntin.onnx_export.draft import export_detector
from muntin.onnx_export.parity import verify_detector
from muntin_plugins.features.timm import Timm
from muntin_plugins.features.timm_models import FixedInputSizeError
from support.networks import PREDICT_SETTINGS, create_noise_image, randomise_outputs, resolve_preset
from support.structures import make_task


@pytest.mark.parametrize(
    "name", ["mobilenetv4_conv_small", "test_efficientnet", "test_resnet", "test_byobnet", "resnetv2_18", "test_vit"]
)
@torch.no_grad()
def test_frozen_layers_give_the_same_maps_in_training_and_prediction(name):
    backbone = Timm([IMAGE_LEVEL], name=name, freeze=32)
    images = torch.rand(2, 3, 64, 96)
    backbone([images])  # A new module is in training mode, so this caches the folded layers.
    for layer in backbone.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            for values in (layer.weight, layer.running_var, layer.running_mean):
                values.uniform_(0.5, 1)
    state_keys = list(backbone.state_dict())
    expected_maps = backbone.eval()([images])
    expected_shapes = [(level.channels, 64 // level.stride, 96 // level.stride) for level in backbone.levels]
    assert [feature_map.shape[1:] for feature_map in expected_maps] == expected_shapes
    torch.testing.assert_close(backbone.train()([images]), expected_maps, atol=1e-3, rtol=1e-3)
    assert list(backbone.state_dict()) == state_keys


def test_transformer_loads_its_weights_and_gives_the_tokens_of_timm(tmp_path):
    model = timm.create_model("test_vit").eval()
    save_file(model.state_dict(), tmp_path / "vit.safetensors")
    backbone = Timm([IMAGE_LEVEL], name="test_vit", weights=tmp_path / "vit.safetensors").eval()
    backbone.load_pretrained()
    images = torch.rand(1, 3, 160, 160)
    expected_tokens = model.forward_features((images - backbone.mean) / backbone.deviation)[:, 1:]
    torch.testing.assert_close(backbone([images])[1].flatten(2).mT, expected_tokens)


def test_transformer_of_fixed_input_size_is_refused():
    name = "swin_tiny_patch4_window7_224"
    with pytest.raises(FixedInputSizeError, match=name), torch.device("meta"):
        Timm([IMAGE_LEVEL], name=name)


@pytest.mark.slow
def test_dinov2_with_14_pixel_patches_is_exported_for_any_size():
    resolver = resolve_preset("detect", PREDICT_SETTINGS | {"model.features.0.name": "vit_small_patch14_dinov2"})
    torch.manual_seed(0)
    network = Network.assemble(resolver.pipeline.model, make_task(), resolver.registry)
    del network.features[0].body.model.blocks[1:]  # All twelve have the same operations, and tracing each is slow.
    randomise_outputs(network)
    detector = Detector.assemble(network, resolver.pipeline, make_task(), resolver.registry)
    images = [("noise", create_noise_image(90, 120).numpy())]
    assert verify_detector(detector, export_detector(detector, resolver.pipeline), "file", images).detections
