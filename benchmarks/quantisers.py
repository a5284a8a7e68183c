"""Compare muntin's INT8 with that of onnxruntime's own quantiser, on the same layers and calibration inputs.

python benchmarks/quantisers.py RUN TEST.json
"""

import json
import sys
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import muntin  # isort: skip  # It disables onnxruntime's telemetry.
import numpy as np
import onnx
from onnxruntime import quantization

from muntin.data.reading.data_section import read_data_section, select_usable_images
from muntin.model.run import Run
from muntin.onnx_export.calibration import create_calibration_inputs
from muntin.onnx_export.draft import serialise_draft
from muntin.onnx_export.operators import IR_VERSION, OPSET
from muntin.onnx_export.quantiser import Quantiser
from muntin.onnx_export.steps import load_draft
from racing import time_interleaved
from scoring import score_model


def quantise_with_onnxruntime(
    network: onnx.GraphProto, inputs: list[np.ndarray], layer_names: Collection[str], method: str, directory: Path
) -> onnx.GraphProto:
    """Return `network` with the convolutions `layer_names` in INT8, calibrated on `inputs`.

    `method` names one of onnxruntime's calibration methods. Its output file is written to `directory`.
    """
    model = onnx.helper.make_model(network, ir_version=IR_VERSION, opset_imports=[onnx.helper.make_opsetid("", OPSET)])
    feeds = iter([{network.input[0].name: array} for array in inputs])
    float_layer_names = [node.name for node in network.node if node.op_type == "Conv" and node.name not in layer_names]
    output_path = directory / "network.onnx"
    quantization.quantize_static(
        model,
        output_path,
        SimpleNamespace(get_next=lambda: next(feeds, None)),
        op_types_to_quantize=["Conv", "Relu", "Add", "Resize"],
        nodes_to_exclude=float_layer_names,
        per_channel=True,
        reduce_range=True,
        activation_type=quantization.QuantType.QUInt8,
        calibrate_method=quantization.CalibrationMethod[method],
    )
    return onnx.load(output_path).graph


def build_int8_networks(
    network: onnx.GraphProto, inputs: list[np.ndarray], directory: Path
) -> dict[str, onnx.GraphProto]:
    """Return each quantiser's INT8 version of `network`, calibrated on `inputs`."""
    quantiser = Quantiser(network, inputs)
    networks = {"muntin": quantiser.quantise_layers(quantiser.layers)}
    # onnxruntime's histogram calibrators need inputs of one shape.
    shapes = [array.shape for array in inputs]
    most_common_shape = max(shapes, key=shapes.count)
    same_shape_inputs = [array for array in inputs if array.shape == most_common_shape]
    for method, method_inputs in [("MinMax", inputs), ("Percentile", same_shape_inputs)]:
        int8_network = quantise_with_onnxruntime(network, method_inputs, quantiser.layers, method, directory)
        networks[f"onnxruntime {method}"] = int8_network
    return networks


def main(run: Run, test_labels_path: Path, directory: Path) -> None:
    draft = load_draft(run)
    resolver = run.load_resolver()
    dataset = select_usable_images(draft.detector.task, read_data_section(resolver.pipeline.data, resolver.registry))
    training_dataset, _ = run.read_split().find_images(dataset)
    inputs = create_calibration_inputs(draft.detector, resolver.pipeline, training_dataset)
    drafts = {"float": draft}
    for name, graph in build_int8_networks(draft.graphs.network, inputs, directory).items():
        drafts[name] = replace(draft, int8_network=graph)

    metrics_by_name = {}
    functions = {}
    for name, variant in drafts.items():
        model_path = directory / f"{name}.onnx"
        model_path.write_bytes(serialise_draft(variant))
        model = muntin.load(model_path)
        metrics_by_name[name] = score_model(model_path, test_labels_path)
        functions[name] = partial(model, model.read_pixels(dataset.images[0].path))
    for name, milliseconds in time_interleaved(functions, round_count=5, calls_per_round=20).items():
        metrics = metrics_by_name[name] | {"ms": milliseconds}
        print(name, json.dumps({key: round(value, 3) for key, value in metrics.items()}))


if __name__ == "__main__":
    with TemporaryDirectory() as temporary_directory:
        main(Run(sys.argv[1]), Path(sys.argv[2]), Path(temporary_directory))
