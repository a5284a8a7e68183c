"""Folding into the convolutions' weights the operations that the exporter leaves as passes over whole feature maps."""

import numpy as np
from onnx import GraphProto, NodeProto, helper

from muntin.onnx_export.editable_graph import EditableGraph, count_groups, get_attribute

_DEFAULT_BATCH_NORM_EPSILON = 1e-5
_CHANNEL_SHAPE = (3, 1, 1)


def fold_weights(network: GraphProto) -> GraphProto:
    """Return `network` with reshaped weights, input normalisation and BatchNorm folded into its convolutions."""
    graph = EditableGraph(network)
    _fold_reshaped_weights(graph)
    _fold_input_scaling(graph)
    _fold_batch_norms(graph)
    return graph.build_graph(graph.nodes, graph.weights)


def _fold_reshaped_weights(graph: EditableGraph) -> None:
    """Replace each `Reshape` of a weight by its result, as where a dense layer runs as a convolution."""
    for node in list(graph.nodes):
        if node.op_type == "Reshape" and all(name in graph.weights for name in node.input):
            values, shape = (graph.weights[name] for name in node.input)
            if shape.all():  # In ONNX, a 0 copies the input's size along that axis.
                graph.weights[node.output[0]] = values.reshape(shape)
                graph.nodes.remove(node)


def _fold_input_scaling(graph: EditableGraph) -> None:
    """Fold the scale of the input's normalisation into the first convolution.

    The shift must remain a node, because that convolution pads with zeros after it.
    """
    input_name = graph.original.input[0].name
    scaling_nodes: list[NodeProto] = []
    # The output of `scaling_nodes` is (input - shift) * scale.
    scale = np.ones(_CHANNEL_SHAPE)
    shift = np.zeros(_CHANNEL_SHAPE)
    node = graph.get_only_consumer(input_name)
    while node and node.op_type in ("Div", "Mul", "Sub"):
        constant = graph.weights.get(node.input[-1])
        if constant is None or constant.shape not in ((), _CHANNEL_SHAPE):
            break
        if node.op_type == "Sub":
            shift = shift + constant / scale
        else:
            scale = scale * constant if node.op_type == "Mul" else scale / constant
        scaling_nodes.append(node)
        node = graph.get_only_consumer(node.output[0])
    if not (len(scaling_nodes) > 1 and node and graph.is_conv(node) and count_groups(node) == 1):
        return
    kernel_name, _ = graph.unshare_weights(node)
    graph.weights[kernel_name] = (graph.weights[kernel_name] * scale).astype(np.float32)
    graph.weights["views/shift"] = shift.astype(np.float32)
    *earlier_nodes, last_node = scaling_nodes
    for earlier_node in earlier_nodes:  # A `Shape` node may still read their outputs.
        earlier_node.CopyFrom(helper.make_node("Identity", [input_name], earlier_node.output, earlier_node.name))
    last_node.CopyFrom(helper.make_node("Sub", [input_name, "views/shift"], last_node.output, last_node.name))


def _fold_batch_norms(graph: EditableGraph) -> None:
    """Fold each BatchNorm into the convolution before it, which the exporter omits where layers share a kernel."""
    weights = graph.weights
    for conv in filter(graph.is_conv, graph.nodes):
        norm = graph.get_only_consumer(conv.output[0])
        if not (norm and norm.op_type == "BatchNormalization" and all(name in weights for name in norm.input[1:])):
            continue
        kernel_name, bias_name = graph.unshare_weights(conv)
        gain, offset, mean, variance = (weights[name] for name in norm.input[1:])
        factors = gain / np.sqrt(variance + get_attribute(norm, "epsilon", _DEFAULT_BATCH_NORM_EPSILON))
        weights[kernel_name] = weights[kernel_name] * factors[:, None, None, None]
        weights[bias_name] = (weights[bias_name] - mean) * factors + offset
        conv.output[0] = norm.output[0]
        norm.op_type = ""  # This marks the node for removal.
    graph.nodes = [node for node in graph.nodes if node.op_type]
