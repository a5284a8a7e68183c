"""Importing a pretrained detector's ONNX file, and checking its layers against onnxruntime."""

from functools import partial

import onnx
import pytest

from muntin.model import IMAGE_LEVEL
from muntin_plugins.features.errors import UnsupportedGraphError, UnsupportedNodeError, WeightsFileError
from muntin_plugins.features.onnx_detector import OnnxDetector
from muntin_plugins.features.onnx_parity import ReferenceGraph
from support.detector_file import DETECTOR_PATH, YOLOX_NANO_PATH, write_detector
from support.paths import requires_shared_data


def load_detector(**settings):
    OnnxDetector([IMAGE_LEVEL], **settings).load_pretrained()


def write_changed_detector(path, op_type, **attributes):
    """Write the test detector to `path`, with `attributes` set on its first node of `op_type`."""
    model = onnx.load(DETECTOR_PATH)
    node = next(node for node in model.graph.node if node.op_type == op_type)
    kept_attributes = [attribute for attribute in node.attribute if attribute.name not in attributes]
    del node.attribute[:]
    node.attribute.extend(kept_attributes)
    node.attribute.extend(onnx.helper.make_attribute(name, value) for name, value in attributes.items())
    onnx.save(model, path)
    return path


@pytest.mark.parametrize(
    ("path", "bgr"),
    [(DETECTOR_PATH, True), (DETECTOR_PATH, False), pytest.param(YOLOX_NANO_PATH, True, marks=requires_shared_data)],
)
def test_every_convolution_of_a_supported_graph_is_checked(path, bgr, monkeypatch):
    checked_names = []
    check_outputs = ReferenceGraph.check_outputs

    def record_names(reference, images, outputs):
        checked_names.extend(outputs)
        check_outputs(reference, images, outputs)

    monkeypatch.setattr(ReferenceGraph, "check_outputs", record_names)
    load_detector(weights=path, bgr=bgr)
    convolution_outputs = {node.output[0] for node in onnx.load(path).graph.node if node.op_type == "Conv"}
    assert convolution_outputs <= set(checked_names)


@pytest.mark.parametrize(
    ("write_file", "error_type", "detail"),
    [
        pytest.param(lambda path: None, WeightsFileError, "No such file", id="missing"),
        pytest.param(lambda path: path.write_text("<html>Not found</html>"), WeightsFileError, "", id="HTML"),
        pytest.param(lambda path: path.write_bytes(DETECTOR_PATH.read_bytes()[:5000]), WeightsFileError, "", id="cut"),
        pytest.param(lambda path: path.touch(), UnsupportedGraphError, "", id="empty"),
        pytest.param(partial(write_detector, activation="Tanh"), UnsupportedNodeError, "Tanh", id="operator"),
    ],
)
def test_invalid_file_is_refused_with_its_path(tmp_path, write_file, error_type, detail):
    path = tmp_path / "a.onnx"
    write_file(path)
    with pytest.raises(WeightsFileError, match=f"a.onnx: .*{detail}") as caught:
        load_detector(weights=path)
    assert (caught.type, caught.value.path) == (error_type, path)


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("Resize", {"nearest_mode": "ceil"}),
        ("Resize", {"nearest_mode": "round_prefer_ceil", "coordinate_transformation_mode": "asymmetric"}),
        ("MaxPool", {"dilations": [2, 2]}),
        ("MaxPool", {"dilations": [2, 2], "pads": [2] * 4}),
    ],
)
def test_graph_that_torch_would_compute_differently_is_refused(tmp_path, op_type, attributes):
    path = write_changed_detector(tmp_path / "changed.onnx", op_type, **attributes)
    with pytest.raises(UnsupportedGraphError) as caught:
        load_detector(weights=path)
    assert caught.value.path == path


def test_refusal_names_the_node_and_its_attributes(tmp_path):
    path = write_changed_detector(tmp_path / "changed.onnx", "Resize", nearest_mode="ceil")
    with pytest.raises(UnsupportedNodeError, match="nearest_mode = 'ceil'") as caught:
        load_detector(weights=path)
    assert caught.value.op_type == "Resize"
