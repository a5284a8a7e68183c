"""Checking that the torch layers read from an ONNX file compute what onnxruntime computes from that file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import helper

from muntin_plugins.features.errors import UnsupportedGraphError, UnsupportedNodeError

_DEFAULT_INPUT_SHAPE = (1, 3, 128, 192)
_RELATIVE_TOLERANCES = {"float16": 2e-2, "float32": 1e-3, "float64": 1e-3}
_LOG_ONLY_FATAL = 4


class ReferenceGraph:
    """The ONNX file at `path` as onnxruntime runs it, with the images as its input `input_name`."""

    def __init__(self, path: Path, input_name: str) -> None:
        self._model = onnx.load_model_from_string(path.read_bytes())
        graph_input = next((value for value in self._model.graph.input if value.name == input_name), None)
        if graph_input is None:
            raise UnsupportedGraphError(f"its first layer reads '{input_name}', which is not an input of the graph.")
        self._input_name = input_name
        tensor_type = graph_input.type.tensor_type
        self._dtype = helper.tensor_dtype_to_np_dtype(tensor_type.elem_type)
        declared_shape = [dimension.dim_value for dimension in tensor_type.shape.dim] or [0] * 4
        self.input_shape = [
            declared if declared > 0 else default
            for declared, default in zip(declared_shape, _DEFAULT_INPUT_SHAPE, strict=False)
        ]

    def check_outputs(self, images: NDArray[Any], actual_outputs: Mapping[str, NDArray[Any]]) -> None:
        """Run the graph on `images`, and raise `UnsupportedNodeError` at the first of `actual_outputs` that differs."""
        producers = {name: node for node in self._model.graph.node for name in node.output}
        expected_outputs = self._compute_outputs(images, list(actual_outputs))
        tolerance = _RELATIVE_TOLERANCES.get(self._dtype.name, 0)
        for (name, actual), expected in zip(actual_outputs.items(), expected_outputs, strict=True):
            limit = tolerance * max(1.0, float(np.abs(expected).max()))
            if actual.shape == expected.shape and np.abs(actual - expected).max() <= limit:
                continue
            node = producers[name]
            attributes = ", ".join(map(_format_attribute, node.attribute))
            raise UnsupportedNodeError(
                f"the {node.op_type} node that gives '{name}' ({attributes}) cannot be trained here, because its "
                "PyTorch layer disagrees with onnxruntime. YOLOX's files work.",
                node.op_type,
            )

    def _compute_outputs(self, images: NDArray[Any], output_names: list[str]) -> list[NDArray[Any]]:
        """Compute the tensors `output_names` from `images`. Later nodes are left out, as they may be custom ones."""
        graph = self._model.graph
        required_names = set(output_names)
        nodes = []
        for node in reversed(graph.node):
            if required_names.intersection(node.output):
                nodes.append(node)
                required_names.update(node.input)
        inputs = [value for value in graph.input if value.name in required_names]
        outputs = [onnx.ValueInfoProto(name=name) for name in output_names]
        subgraph = helper.make_graph(nodes[::-1], "reference", inputs, outputs, graph.initializer)
        model = helper.make_model(subgraph, ir_version=self._model.ir_version, opset_imports=self._model.opset_import)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _LOG_ONLY_FATAL
        options.intra_op_num_threads = 1
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
            return list(session.run(output_names, {self._input_name: images.astype(self._dtype)}))
        except Exception as error:  # The runtime's errors share no other base class.
            raise UnsupportedGraphError(f"cannot be verified, because onnxruntime does not run it: {error}") from error


def _format_attribute(attribute: onnx.AttributeProto) -> str:
    """Format a node's `attribute` as `name = value`."""
    value = helper.get_attribute_value(attribute)
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    return f"{attribute.name} = {value!r}"
