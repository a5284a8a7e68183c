"""Quantising networks of plain, depthwise and SiLU layers."""

from functools import cache

import numpy as np
import onnx
import onnxruntime
import pytest

from muntin.onnx_export.calibration import run_graph
from muntin.onnx_export.graphs import trace_network
from muntin.onnx_export.quantiser import Quantiser
from support.pipelines import TINY_BACKBONE, build_untrained_detector, read_preset_heads
from support.structures import make_task

INPUTS = [255 * np.random.default_rng(0).random((1, 3, 64, 96), np.float32)]


@cache
def trace_backbone_network(backbone):
    neck = {"use": "pyramid", "width": 8, "strides": [8, 16], "depth": 1}
    features = [TINY_BACKBONE | {"name": backbone, "max_stride": 16}, neck]
    model = {"features": features, "anchors": "grid", "heads": read_preset_heads("detect")}
    detector, _ = build_untrained_detector(model, make_task())
    return trace_network(detector)


def compute_preds(network):
    preds, _ = next(run_graph(network, INPUTS))
    return preds[0]


@pytest.mark.parametrize("backbone", ["test_resnet", "mobilenetv4_conv_small", "test_efficientnet"])
def test_channel_equalisation_preserves_outputs(backbone):
    network = trace_backbone_network(backbone)
    equalised_network = Quantiser(network, INPUTS).quantise_layers([])
    np.testing.assert_allclose(compute_preds(equalised_network), compute_preds(network), atol=1e-3)


@pytest.mark.parametrize("backbone", ["test_resnet", "test_efficientnet"])
def test_output_layers_and_activations_run_in_integers_and_stay_close_to_float(backbone, tmp_path):
    network = trace_backbone_network(backbone)
    quantiser = Quantiser(network, INPUTS)
    int8_network = quantiser.quantise_layers(quantiser.layers)
    centred_preds = [(preds - preds.mean(0)).ravel() for preds in map(compute_preds, (network, int8_network))]
    assert np.corrcoef(*centred_preds)[0, 1] > 0.95

    model = onnx.helper.make_model(int8_network, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 18)])
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    operators = {node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node}
    assert "QGemm" in operators
    assert not operators & {"Conv", "Gemm", "Sigmoid", "QuickGelu"}
