"""Importing a convolutional detector's ONNX file as torch layers."""

from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import onnx
import torch
from google.protobuf.message import DecodeError
from onnx import GraphProto, NodeProto, helper, numpy_helper
from torch import Tensor, nn
from torch.nn import functional

from muntin_plugins.features.errors import UnsupportedGraphError, UnsupportedNodeError, WeightsFileError

_ACTIVATIONS = {"Relu": nn.ReLU, "Sigmoid": nn.Sigmoid, "HardSwish": nn.Hardswish, "Identity": nn.Identity}
_UPSAMPLING_SCALES = [1, 1, 2, 2]


class Layer(NamedTuple):
    """A torch module, with the names of the graph's tensors that it reads and writes."""

    module: nn.Module
    input_names: list[str]
    output_name: str


class _Subsampling(NamedTuple):
    """Every second row and column of the map `map_name`, starting at `y` and `x`."""

    map_name: str
    y: int
    x: int


class Add(nn.Module):
    """The sum of two maps."""

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return first + second


class Concat(nn.Module):
    """The concatenation of maps along the channels."""

    def forward(self, *maps: Tensor) -> Tensor:
        return torch.cat(maps, 1)


class OnnxGraph:
    """The layers of the ONNX file at `path`, without its post-processing.

    `output_layers` are the convolutions that no other convolution depends on, in the order of their outputs. The
    hidden `layers` are all that those depend on, in topological order.
    """

    def __init__(self, path: Path) -> None:
        try:
            graph = onnx.load_model_from_string(path.read_bytes()).graph
        except (OSError, DecodeError) as error:
            raise WeightsFileError(f"cannot be read as ONNX: {getattr(error, 'strerror', None) or error}.") from error
        self._constants = _read_constants(graph)
        nodes = [node for node in graph.node if node.op_type != "Constant"]
        self._producers = {node.output[0]: node for node in nodes}
        self._consumers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in nodes:
            for name in node.input:
                self._consumers[name].append(node)

        required_names: set[str] = set()
        hidden_nodes, output_nodes = [], []
        for node in reversed(nodes):
            if required_names.intersection(node.output):
                hidden_nodes.append(node)
            elif node.op_type == "Conv":
                output_nodes.append(node)
            else:
                continue
            required_names.update(self._list_input_maps(node))
        input_names = required_names - self._producers.keys()
        if not hidden_nodes or len(input_names) != 1:
            raise UnsupportedGraphError("is not a convolutional network with one image as its input.")

        self.input_name = input_names.pop()
        self.layers = [self._create_layer(node) for node in reversed(hidden_nodes)]
        self.output_layers = [self._create_layer(node) for node in sorted(output_nodes, key=self._find_output_index)]

    def _list_input_maps(self, node: NodeProto) -> list[str]:
        """List the names of the maps that `node` reads, taking a SiLU or a space-to-depth pattern as one layer."""
        names = [name for name in node.input if name and name not in self._constants]
        if node.op_type == "Mul" and (silu_input := self._find_silu_input(names)):
            return [silu_input]
        if node.op_type == "Conv" and (subsamplings := self._match_space_to_depth(node)):
            return [subsamplings[0].map_name]
        return names

    def _find_silu_input(self, factor_names: list[str]) -> str | None:
        """Return x if the factors of a product, `factor_names`, are x and sigmoid(x), or else None."""
        for name in factor_names:
            producer = self._producers.get(name)
            if producer and producer.op_type == "Sigmoid" and producer.input[0] in factor_names:
                return str(producer.input[0])
        return None

    def _match_space_to_depth(self, conv: NodeProto) -> list[_Subsampling]:
        """Return the four subsamplings of one map, if `conv` reads their concatenation (YOLO's Focus layer)."""
        concat = self._producers.get(conv.input[0])
        if concat is None or concat.op_type != "Concat":
            return []
        subsamplings = [self._trace_subsampling(name) for name in concat.input]
        map_name = subsamplings[0].map_name
        expected_subsamplings = [_Subsampling(map_name, y, x) for y in (0, 1) for x in (0, 1)]
        return subsamplings if sorted(subsamplings) == expected_subsamplings else []

    def _trace_subsampling(self, name: str) -> _Subsampling:
        """Follow the Slice nodes that produce `name` to their source. An axis without a step of 2 has the start -1."""
        start_by_axis = {}
        node = self._producers.get(name)
        while node and node.op_type == "Slice" and len(node.input) == 5:
            starts, _, axes, steps = [self._constants[argument].tolist() for argument in node.input[1:]]
            for axis, start, step in zip(axes, starts, steps, strict=True):
                if step == 2:
                    start_by_axis[axis] = start
            name = node.input[0]
            node = self._producers.get(name)
        return _Subsampling(name, y=start_by_axis.get(2, -1), x=start_by_axis.get(3, -1))

    def _find_output_index(self, node: NodeProto) -> int:
        """Return the index of the output of `node` among the inputs of the first Concat after it, or 0."""
        while consumers := self._consumers[node.output[0]]:
            if consumers[0].op_type == "Concat":
                return list(consumers[0].input).index(node.output[0])
            node = consumers[0]
        return 0

    def _create_layer(self, node: NodeProto) -> Layer:
        """Convert `node` to a torch layer, or raise `UnsupportedNodeError`."""
        input_names = self._list_input_maps(node)
        module = self._create_module(node, len(input_names))
        if module is None:
            raise UnsupportedNodeError(
                f"has a {node.op_type} node of a kind that cannot be trained here. YOLOX's files work.", node.op_type
            )
        return Layer(module, input_names, node.output[0])

    def _create_module(self, node: NodeProto, input_count: int) -> nn.Module | None:
        """Create the torch module for `node`, which reads `input_count` maps. Return None if there is none."""
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        pads = attributes.get("pads", [0] * 4)
        if pads[:2] != pads[2:] or attributes.get("auto_pad", b"NOTSET") != b"NOTSET":
            return None
        constants = [self._constants[name] for name in node.input if name in self._constants]
        match node.op_type:
            case "Conv" if constants and constants[0].ndim == 4:
                return self._create_conv(node, attributes, *constants)
            case "MaxPool" if not attributes.get("ceil_mode"):
                return nn.MaxPool2d(attributes["kernel_shape"], attributes.get("strides", 1), pads[:2])
            case "Resize" if attributes.get("mode", b"nearest") == b"nearest":
                is_doubling = any(constant.tolist() == _UPSAMPLING_SCALES for constant in constants)
                return nn.Upsample(scale_factor=2) if is_doubling else None
            case "Mul" if input_count == 1 and not constants:
                return nn.SiLU()
            case "LeakyRelu":
                return nn.LeakyReLU(attributes.get("alpha", 0.01))
            case "Add" if not constants:
                return Add()
            case "Concat" if attributes["axis"] == 1 and not constants:
                return Concat()
            case op_type if op_type in _ACTIVATIONS:
                activation: nn.Module = _ACTIVATIONS[op_type]()
                return activation
        return None

    def _create_conv(
        self, node: NodeProto, attributes: dict[str, Any], weight: Tensor, bias: Tensor | None = None
    ) -> nn.Conv2d:
        """Create the convolution of the Conv `node`, with its `attributes`, `weight` and `bias`."""
        stride = attributes.get("strides", [1, 1])
        padding = attributes.get("pads", [0, 0])[:2]
        group_count = attributes.get("group", 1)
        dilation = attributes.get("dilations", 1)
        subsamplings = self._match_space_to_depth(node)
        if subsamplings:
            # One convolution with twice the kernel size and stride computes the same from the whole map, and is faster.
            row_major_order = sorted(range(4), key=subsamplings.__getitem__)
            weight_by_offset = weight.unflatten(1, (4, -1))[:, row_major_order]
            weight = functional.pixel_shuffle(weight_by_offset.transpose(1, 2).flatten(1, 2), 2)
            stride = [2 * step for step in stride]
            padding = [2 * pad for pad in padding]
        out_channels, channels_per_group, height, width = weight.shape
        in_channels = group_count * channels_per_group
        conv = nn.Conv2d(in_channels, out_channels, (height, width), stride, padding, dilation, group_count)
        conv.load_state_dict({"weight": weight, "bias": torch.zeros(out_channels) if bias is None else bias})
        return conv


def _read_constants(graph: GraphProto) -> dict[str, Tensor]:
    """Read the initializers and the outputs of the Constant nodes of `graph`, by name."""
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    tensors |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    if any(tensor.data_location == tensor.EXTERNAL for tensor in tensors.values()):
        raise UnsupportedGraphError("keeps its weights in other files. Save it as one file.")
    return {name: torch.tensor(numpy_helper.to_array(tensor)) for name, tensor in tensors.items()}
