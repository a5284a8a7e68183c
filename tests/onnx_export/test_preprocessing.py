"""The letterboxing and the bands that exist in both ONNX and PyTorch."""

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper

from muntin.inference.session import open_session
from muntin.model import Canvas
from muntin.model.letterbox import letterbox_image
from muntin.onnx_export.bands import add_band_loop
from muntin.onnx_export.builder import GraphBuilder
from muntin.onnx_export.calibration import run_graph
from muntin.onnx_export.graphs import trace_network
from muntin.onnx_export.letterbox import add_image_size, add_letterbox
from support.pipelines import build_untrained_detector
from support.structures import make_task


def build_graph(builder, inputs, output_names):
    """Return the graph of `builder`. `inputs` maps each input's name to its element type and shape."""
    declared_inputs = [helper.make_tensor_value_info(name, *description) for name, description in inputs.items()]
    outputs = [onnx.ValueInfoProto(name=name) for name in output_names]
    return helper.make_graph(builder.nodes, "test", declared_inputs, outputs, builder.weights.values())


@pytest.mark.parametrize("in_strips", [False, True])
def test_onnx_letterbox_equals_pytorch_letterbox(in_strips):
    builder = GraphBuilder()
    image_size = add_image_size(builder, "image")
    view = add_letterbox(builder, "image", image_size, "scaled_size", "origin", "view_size", in_strips=in_strips)
    inputs = dict.fromkeys(["scaled_size", "origin", "view_size"], (TensorProto.INT64, [2]))
    graph = build_graph(builder, {"image": (TensorProto.UINT8, ["height", "width", 3])} | inputs, [view])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 18)])
    session = open_session(model.SerializeToString(), "test", 1, "cpu")
    rng = np.random.default_rng(0)
    for _ in range(400):
        size, scaled_size, view_size = np.exp(rng.uniform(0, [[7, 6], [6, 6], [5, 5]])).astype(np.int64)
        x, y = origin = rng.integers(scaled_size)
        pixels = rng.integers(256, size=(*size[::-1], 3), dtype=np.uint8)
        canvas = Canvas.single_view(torch.tensor(scaled_size), torch.tensor(scaled_size + view_size))
        expected = letterbox_image(torch.from_numpy(pixels), canvas)[..., y : y + view_size[1], x : x + view_size[0]]
        feeds = {"image": pixels, "scaled_size": scaled_size, "origin": origin, "view_size": view_size}
        np.testing.assert_array_equal(session.run(None, feeds)[0], expected)


@torch.no_grad()
def test_bands_equal_single_pass_in_onnx_and_pytorch():
    features = [{"use": "overfeat", "widths": [4, 12, 12]}]
    model = {"features": features, "anchors": "window", "heads": ["classify_localize"]}
    detector, _ = build_untrained_detector(model, make_task(3, 3), window="convolutional")
    detector.window.band_pixels = 500
    builder = GraphBuilder()
    outputs = add_band_loop(builder, trace_network(detector), detector.network, "pixels", 500)
    graph = build_graph(builder, {"pixels": (TensorProto.FLOAT, [1, 3, "height", "width"])}, outputs)
    shapes = [(14, 14), (15, 40), (57, 31), (58, 62), (99, 14), (23, 600)]
    images = [255 * torch.rand(1, 3, *shape) for shape in shapes]
    for pixels, onnx_outputs in zip(images, run_graph(graph, [image.numpy() for image in images]), strict=True):
        size = torch.tensor(pixels.shape[:1:-1])
        pytorch_outputs = detector.run_canvas(pixels, Canvas.single_view(size, size))[:2]
        expected_preds, expected_anchors = detector.network(pixels)
        for preds, anchors in (onnx_outputs, pytorch_outputs):
            np.testing.assert_allclose(preds, expected_preds, atol=1e-4)
            np.testing.assert_array_equal(anchors, expected_anchors)
