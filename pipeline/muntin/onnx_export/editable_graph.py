"""A mutable view of a traced network, for the passes that fold and quantise its weights."""

from collections import defaultdict
from copy import deepcopy
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, NodeProto, helper, numpy_helper

type Weights = dict[str, NDArray[Any]]


class EditableGraph:
    """A copy of a graph's nodes and weights, with an index of the nodes that consume each value.

    `consumers` leaves out `Shape` nodes, which do not depend on values, and is not updated by edits.
    """

    def __init__(self, graph: GraphProto) -> None:
        self.original = graph
        self.nodes = [deepcopy(node) for node in graph.node]
        self.weights: Weights = {weight.name: numpy_helper.to_array(weight) for weight in graph.initializer}
        self.consumers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in self.nodes:
            if node.op_type != "Shape":
                for name in node.input:
                    self.consumers[name].append(node)

    def get_only_consumer(self, name: str) -> NodeProto | None:
        """Return the node that consumes the value `name`, or None unless there is exactly one."""
        return self.consumers[name][0] if len(self.consumers[name]) == 1 else None

    def get_kernel(self, conv: NodeProto) -> NDArray[Any]:
        """Return the weights of `conv`, as [output channels, input channels per group, height, width]."""
        return self.weights[conv.input[1]]

    def is_conv(self, node: NodeProto) -> bool:
        """Return whether `node` is a convolution with a constant kernel and bias."""
        return node.op_type == "Conv" and all(name in self.weights for name in node.input[1:] if name)

    def is_dense_or_depthwise(self, conv: NodeProto) -> bool:
        """Return whether `conv` has one group, or one filter for each input channel."""
        group_count = count_groups(conv)
        return bool(group_count == 1 or self.get_kernel(conv).shape[:2] == (group_count, 1))

    def precedes_conv(self, node: NodeProto) -> bool:
        """Return whether any convolution depends on the outputs of `node`."""
        pending_nodes = [node]
        visited_names = set()
        while pending_nodes:
            for output in pending_nodes.pop().output:
                for consumer in self.consumers[output]:
                    if consumer.op_type == "Conv":
                        return True
                    if consumer.name not in visited_names:
                        visited_names.add(consumer.name)
                        pending_nodes.append(consumer)
        return False

    def unshare_weights(self, conv: NodeProto) -> tuple[str, str]:
        """Give `conv` a kernel and a bias (zero, if it has none) that no other node reads, and return their names."""
        kernel = self.get_kernel(conv)
        has_bias = any(conv.input[2:])
        bias = self.weights[conv.input[2]] if has_bias else np.zeros(len(kernel), np.float32)
        kernel_name = f"{conv.name}/kernel"
        bias_name = f"{conv.name}/bias"
        conv.input[1:] = kernel_name, bias_name
        self.weights |= {kernel_name: kernel, bias_name: bias}
        return kernel_name, bias_name

    def build_graph(self, nodes: list[NodeProto], weights: Weights) -> GraphProto:
        """Return a graph of `nodes` and the `weights` that they use, with the original inputs and outputs."""
        read_names = [name for node in nodes for name in node.input]
        read_names += [output.name for output in self.original.output]
        used_names = dict.fromkeys(name for name in read_names if name in weights)
        initializers = [numpy_helper.from_array(np.asarray(weights[name]), name) for name in used_names]
        return helper.make_graph(nodes, self.original.name, self.original.input, self.original.output, initializers)


def get_attribute(node: NodeProto, name: str, default: Any) -> Any:
    """Return the attribute `name` of `node` as a Python value, or `default` if it is absent."""
    for attribute in node.attribute:
        if attribute.name == name:
            return helper.get_attribute_value(attribute)
    return default


def count_groups(conv: NodeProto) -> int:
    return int(get_attribute(conv, "group", 1))
