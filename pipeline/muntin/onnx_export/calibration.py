"""Measuring a network's activations, and choosing the scales with which they are quantised."""

from collections import defaultdict
from collections.abc import Iterator
from copy import deepcopy
from typing import NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from onnx import GraphProto, ValueInfoProto, helper
from torch.nn import functional

from muntin.config.pipeline import Pipeline
from muntin.data import PADDING, Dataset
from muntin.data.sample_sources import create_sample_source
from muntin.inference.session import open_session
from muntin.model.detector import Detector
from muntin.onnx_export.operators import IR_VERSION, OPSET

type Float32Array = NDArray[np.float32]

CALIBRATION_INPUT_COUNT = 64
EPSILON = 1e-8

_SAMPLES_PER_INPUT = 64
_RANGE_FRACTIONS = np.geomspace(0.2, 1, 12)
_EXTREMES_ERROR_WEIGHT = 0.01


class QuantisationParameters(NamedTuple):
    """The affine map from uint8 to float: value = (level - zero_point) * scale."""

    scale: Float32Array
    zero_point: NDArray[np.uint8]


def create_calibration_inputs(detector: Detector, pipeline: Pipeline, data: Dataset) -> list[Float32Array]:
    """Return up to 64 samples of `data` without augmentation, as [1, 3, H, W] inputs padded as at inference."""
    source = create_sample_source(data, pipeline)
    indices = np.random.default_rng(0).permutation(len(source.sizes))[:CALIBRATION_INPUT_COUNT]
    inputs = []
    for index in indices.tolist():
        size = torch.tensor(source.sizes[index])
        padded_size = detector.window.crop or detector.network.padded_size(size)
        right, bottom = (padded_size - size).tolist()
        planes = torch.tensor(source[index].pixels).permute(2, 0, 1)[None].float()
        inputs.append(functional.pad(planes, (0, right, 0, bottom), value=PADDING).contiguous().numpy())
    return inputs


def run_graph(graph: GraphProto, inputs: list[Float32Array]) -> Iterator[list[Float32Array]]:
    """Run `graph`, which has a single input, on each of `inputs` on the CPU, and yield all its outputs."""
    model = helper.make_model(graph, ir_version=IR_VERSION, opset_imports=[helper.make_opsetid("", OPSET)])
    session = open_session(model.SerializeToString(), "the network", None, "cpu")
    return (session.run(None, {graph.input[0].name: values}) for values in inputs)


def sample_activations(network: GraphProto, names: list[str], inputs: list[Float32Array]) -> dict[str, Float32Array]:
    """Run `network` on `inputs`, and sample the values of the feature maps called `names`.

    Returns:
        For each name, [channels, inputs, 66]: the values at 64 random positions, then the minimum and the maximum.
    """
    probe = deepcopy(network)
    probe.output.extend(ValueInfoProto(name=name) for name in names)
    rng = np.random.default_rng(0)
    samples = defaultdict(list)
    for outputs in run_graph(probe, inputs):
        for name, feature_map in zip(names, outputs[-len(names) :], strict=True):
            values = feature_map[0].reshape(feature_map.shape[1], -1)
            positions = rng.integers(values.shape[1], size=_SAMPLES_PER_INPUT)
            samples[name].append(np.column_stack([values[:, positions], values.min(1), values.max(1)]))
    return {name: np.stack(parts, 1) for name, parts in samples.items()}


def choose_quantisation_parameters(activations: Float32Array) -> QuantisationParameters:
    """Return the parameters with the least squared error of rounding and clipping, on sampled `activations`."""
    samples = activations[..., :-2].ravel()
    extremes = activations[..., -2:].ravel()
    low = cast("np.float32", min(0.0, extremes.min()))
    high = cast("np.float32", max(EPSILON, extremes.max()))

    def compute_error(range_fraction: float) -> float:
        rounding_error = (range_fraction * (high - low) / 255) ** 2 / 12
        sample_error, extremes_error = (
            np.square(values - values.clip(range_fraction * low, range_fraction * high)).mean()
            for values in (samples, extremes)
        )
        return float(rounding_error + sample_error + _EXTREMES_ERROR_WEIGHT * extremes_error)

    scale = min(_RANGE_FRACTIONS, key=compute_error) * (high - low) / 255
    zero_point = round(-255 * low / (high - low))
    return QuantisationParameters(np.array(scale, np.float32), np.array(zero_point, np.uint8))
