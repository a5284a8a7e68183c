"""Static post-training quantisation of the network's convolutions, in QDQ format.

It adds cross-layer equalisation and bias correction (Nagel et al., 2019), which depthwise layers need and
onnxruntime's quantiser lacks. docs/benchmarks.md compares the two.
"""

from collections.abc import Collection
from copy import deepcopy
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, NodeProto
from onnx.helper import make_node

from muntin.onnx_export.calibration import (
    EPSILON,
    Float32Array,
    choose_quantisation_parameters,
    sample_activations,
)
from muntin.onnx_export.editable_graph import EditableGraph, Weights, count_groups, get_attribute

# Without VNNI, a CPU adds two products of a byte and a weight in 16 bits, which larger weights would overflow.
_MAX_WEIGHT = 63
_FUSED_ACTIVATIONS = ("Relu", "Clip")
_INTEGER_OPERATORS = ("Sigmoid", "Mul", "Add", "Concat", "MaxPool")  # Runtimes have integer kernels for these too.
_MIN_SILU_INPUT = -6.0  # Below it a SiLU gives about 0, so that range needs no quantisation levels.
_MIN_EQUALISATION_FACTOR = 0.02
_CHANNELS_LAST = [0, 2, 3, 1]


class Quantiser:
    """A network that is calibrated once on `inputs` [1, 3, H, W], and can then be quantised in any set of layers.

    Attributes:
        layers: The convolutions that can be quantised, by name.
        parameters: The scale and zero point of each activation that may be quantised, by name.
    """

    def __init__(self, network: GraphProto, inputs: list[Float32Array]) -> None:
        self._graph = graph = EditableGraph(network)
        convs = list(filter(graph.is_conv, graph.nodes))
        # An output layer mixes scores and coordinates in one tensor, and 256 levels cannot resolve both. Only as a
        # matrix product can it take integers and return floats.
        self._output_layers = {conv.name for conv in convs if not graph.precedes_conv(conv)}
        self.layers = {
            conv.name: conv for conv in convs if conv.name not in self._output_layers or self._is_matrix_product(conv)
        }
        for conv in self.layers.values():
            graph.unshare_weights(conv)
        float_network = graph.build_graph(graph.nodes, graph.weights)
        self._activations = sample_activations(float_network, self._list_quantised_activations(self.layers), inputs)
        self._equalise_channels()
        for name, values in self._activations.items():
            is_silu_input = sorted(node.op_type for node in graph.consumers[name]) == ["Mul", "Sigmoid"]
            if is_silu_input:
                values.clip(min=_MIN_SILU_INPUT, out=values)
        self.parameters = {name: choose_quantisation_parameters(values) for name, values in self._activations.items()}

    def compute_weight_fraction(self, layers: Collection[str]) -> float:
        """Return the fraction of the network's weights that is in the kernels of `layers`."""
        graph = self._graph
        used_names = {name for node in graph.nodes for name in node.input if name in graph.weights}
        total_count = sum(graph.weights[name].size for name in used_names)
        return float(sum(graph.get_kernel(self.layers[name]).size for name in layers) / total_count)

    def quantise_layers(self, layers: Collection[str]) -> GraphProto:
        """Return the network with `layers` in INT8. With no layers, it is the float network after equalisation."""
        graph = self._graph
        parameters = {name: self.parameters[name] for name in self._list_quantised_activations(layers)}
        for node in graph.nodes:
            if node.op_type in ("Resize", "MaxPool") and node.input[0] in parameters:
                parameters[node.output[0]] = parameters[node.input[0]]
        output_layers = self._output_layers.intersection(layers)
        replaced_transposes = {self._get_transpose(self.layers[name]).name for name in output_layers}

        weights = dict(graph.weights)
        nodes = []
        for float_node in graph.nodes:
            if float_node.name in replaced_transposes:
                continue
            node = deepcopy(float_node)
            for index, name in enumerate(node.input):
                if name in parameters:  # A shape needs no dequantisation.
                    node.input[index] = f"{name}/quantised" if node.op_type == "Shape" else f"{name}/dequantised"
            if node.name in layers:
                nodes += self._quantise_weights(float_node, weights)
                if node.name in output_layers:
                    nodes += self._convert_to_matrix_product(float_node, weights)
                    continue
                if graph.get_kernel(node).shape[1] == 3 and count_groups(node) == 1:
                    nodes += _pad_to_four_channels(node, float_node.input[0], weights)
            nodes.append(node)
            output = node.output[0]
            if output in parameters:
                parameter_names = [f"{output}/scale", f"{output}/zero_point"]
                weights.update(zip(parameter_names, parameters[output], strict=True))
                quantised = f"{output}/quantised"
                nodes.append(make_node("QuantizeLinear", [output, *parameter_names], [quantised]))
                nodes.append(make_node("DequantizeLinear", [quantised, *parameter_names], [f"{output}/dequantised"]))
        return graph.build_graph(nodes, weights)

    def _list_quantised_activations(self, layers: Collection[str]) -> list[str]:
        """List the inputs and outputs of `layers`, and the values computed from only those for later layers."""
        names = [self.layers[name].input[0] for name in layers]
        names += [self._get_activated_output(self.layers[name]) for name in layers if name not in self._output_layers]
        integer_names = set(names)
        for node in self._graph.nodes:
            if node.op_type == "Resize" and node.input[0] in integer_names:
                integer_names.add(node.output[0])
            can_run_in_integers = node.op_type in _INTEGER_OPERATORS and integer_names.issuperset(node.input)
            if can_run_in_integers and self._graph.precedes_conv(node):
                integer_names.add(node.output[0])
                names.append(node.output[0])
        return list(dict.fromkeys(names))

    def _get_activated_output(self, conv: NodeProto) -> str:
        """Return the name of the output of `conv`, after any activation that runtimes fuse into it."""
        consumer = self._graph.get_only_consumer(conv.output[0])
        last_node = consumer if consumer and consumer.op_type in _FUSED_ACTIVATIONS else conv
        return str(last_node.output[0])

    def _get_transpose(self, conv: NodeProto) -> NodeProto:
        """Return the node that follows `conv`, which must satisfy `_is_matrix_product`."""
        return self._graph.consumers[conv.output[0]][0]

    def _is_matrix_product(self, conv: NodeProto) -> bool:
        """Return whether `conv` is a dense 1x1 layer without padding or stride, followed by a transpose to NHWC."""
        consumer = self._graph.get_only_consumer(conv.output[0])
        return (
            count_groups(conv) == 1
            and self._graph.get_kernel(conv).shape[2:] == (1, 1)
            and not any(get_attribute(conv, "pads", []))
            and all(stride == 1 for stride in get_attribute(conv, "strides", []))
            and consumer is not None
            and consumer.op_type == "Transpose"
            and get_attribute(consumer, "perm", None) == _CHANNELS_LAST
        )

    def _convert_to_matrix_product(self, conv: NodeProto, weights: Weights) -> list[NodeProto]:
        """Return the nodes that replace the output layer `conv` and its transpose, and add their `weights`."""
        features, kernel, bias = conv.input
        prefix = conv.name
        weights[f"{kernel}/quantised"] = weights[f"{kernel}/quantised"][:, :, 0, 0]
        weights[f"{prefix}/width"] = np.array([len(weights[f"{kernel}/quantised"])])
        parameter_names = [f"{features}/scale", f"{features}/zero_point"]
        return [
            make_node("Transpose", [f"{features}/quantised"], [f"{prefix}/transposed"], perm=_CHANNELS_LAST),
            make_node("Flatten", [f"{prefix}/transposed"], [f"{prefix}/rows"], axis=3),
            make_node("DequantizeLinear", [f"{prefix}/rows", *parameter_names], [f"{prefix}/floats"]),
            make_node("Gemm", [f"{prefix}/floats", kernel, bias], [f"{prefix}/product"], transB=1),
            make_node("Shape", [f"{prefix}/transposed"], [f"{prefix}/cells"], end=3),
            make_node("Concat", [f"{prefix}/cells", f"{prefix}/width"], [f"{prefix}/shape"], axis=0),
            make_node("Reshape", [f"{prefix}/product", f"{prefix}/shape"], self._get_transpose(conv).output),
        ]

    def _equalise_channels(self) -> None:
        """Rescale the channels of each layer's output to similar ranges, and invert that in the next layers' weights.

        All channels of an activation share one quantisation scale, so one of a small range would lose its precision.
        """
        graph = self._graph
        weights = graph.weights
        for conv in self.layers.values():
            if conv.name in self._output_layers:
                continue
            output = self._get_activated_output(conv)
            consumers = graph.consumers[output]
            is_clipped = any(node.op_type == "Clip" for node in graph.consumers[conv.output[0]])
            can_invert = all(node.name in self.layers and graph.is_dense_or_depthwise(node) for node in consumers)
            if is_clipped or not can_invert:
                continue
            ranges = np.abs(self._activations[output]).max((1, 2))
            max_range = cast("np.float32", max(ranges.max(), EPSILON))
            factors = (ranges / max_range).clip(min=_MIN_EQUALISATION_FACTOR)
            # Each depthwise filter has its own scale, and so absorbs any factor. A dense filter loses precision by it,
            # so the imbalance is split between its weights and the activation.
            if not all(graph.get_kernel(node).shape[1] == 1 for node in consumers):
                factors = np.sqrt(factors)
            _, kernel_name, bias_name = conv.input
            self._activations[output] = self._activations[output] / factors[:, None, None]
            weights[kernel_name] = weights[kernel_name] / factors[:, None, None, None]
            weights[bias_name] = weights[bias_name] / factors
            for consumer in consumers:
                kernel = graph.get_kernel(consumer)
                weights[consumer.input[1]] = kernel * _align_with_input_channels(factors, kernel)

    def _quantise_weights(self, conv: NodeProto, weights: Weights) -> list[NodeProto]:
        """Replace the kernel and bias of `conv` in `weights` by integers, and return the nodes that dequantise them."""
        features, kernel_name, bias_name = conv.input
        kernel = weights[kernel_name]
        bias = weights[bias_name]
        input_scale = self.parameters[features].scale
        min_scales = np.abs(bias) / input_scale / 2**30 + EPSILON  # The quantised bias must fit in 32 bits.
        scales = np.maximum(np.abs(kernel).max((1, 2, 3)) / _MAX_WEIGHT, min_scales)
        rounded_kernel = np.round(kernel / scales[:, None, None, None])
        if self._graph.is_dense_or_depthwise(conv):  # The bias corrects the mean error of the rounding.
            input_means = self._activations[features][..., :-2].mean((1, 2))
            rounding_errors = kernel - rounded_kernel * scales[:, None, None, None]
            bias = bias + (rounding_errors * _align_with_input_channels(input_means, kernel)).sum((1, 2, 3))
        rounded_bias = np.round(bias / scales / input_scale)
        return [
            _store_quantised_weight(kernel_name, rounded_kernel.astype(np.int8), scales, weights),
            _store_quantised_weight(bias_name, rounded_bias.astype(np.int32), scales * input_scale, weights),
        ]


def _store_quantised_weight(name: str, integers: NDArray[Any], scales: NDArray[Any], weights: Weights) -> NodeProto:
    """Replace `weights[name]` by `integers` and their `scales` per channel, and return the node that restores it."""
    parts = {
        f"{name}/quantised": integers,
        f"{name}/scale": scales.astype(np.float32),
        f"{name}/zero_point": np.zeros(len(integers), integers.dtype),
    }
    del weights[name]
    weights.update(parts)
    return make_node("DequantizeLinear", list(parts), [name], axis=0)


def _pad_to_four_channels(conv: NodeProto, features: str, weights: Weights) -> list[NodeProto]:
    """Add a zero channel to the kernel of `conv`, and return the nodes that pad its input `features` likewise.

    Integer kernels process four channels at a time, and are slow on the three of a first layer.
    """
    kernel_name = f"{conv.input[1]}/quantised"
    pads = f"{conv.name}/pads"
    padded = f"{conv.name}/padded"
    weights[kernel_name] = np.pad(weights[kernel_name], [(0, 0), (0, 1), (0, 0), (0, 0)])
    weights[pads] = np.array([0, 0, 0, 0, 0, 1, 0, 0])
    conv.input[0] = f"{conv.name}/four_channels"
    return [
        make_node("Pad", [f"{features}/quantised", pads], [padded]),
        make_node("DequantizeLinear", [padded, f"{features}/scale", f"{features}/zero_point"], conv.input[:1]),
    ]


def _align_with_input_channels(values: NDArray[Any], kernel: NDArray[Any]) -> NDArray[Any]:
    """Reshape `values`, one for each input channel, so that they broadcast with a dense or a depthwise `kernel`."""
    is_depthwise = kernel.shape[1] == 1
    return values.reshape((-1, 1, 1, 1) if is_depthwise else (1, -1, 1, 1))
