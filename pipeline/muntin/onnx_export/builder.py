"""Building one ONNX graph by inlining others, as if they were called as functions."""

from collections.abc import Callable, Iterable, Sequence
from hashlib import sha256
from importlib.metadata import version
from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from muntin.inference.metadata import METADATA_KEY, Metadata
from muntin.onnx_export.operators import IR_VERSION, OPSET
from muntin.onnx_export.scripts import Script, compile_script

type LoopBody = Callable[[GraphBuilder, str], list[str]]
"""Adds one iteration to the given builder. It takes the name of the index, and returns the names of its results."""


class GraphBuilder:
    """The nodes and initializers of a graph under construction. Values are referred to by name.

    Args:
        parent: The builder of the enclosing graph, if this one is the body of a loop.
    """

    def __init__(self, parent: GraphBuilder | None = None) -> None:
        self.nodes: list[NodeProto] = []
        self.weights: dict[str, TensorProto] = {}
        self._name_counter: count[int] = parent._name_counter if parent else count()
        # A loop's body holds its own weights, or onnxruntime would not optimise the layout of its convolutions.
        self._weight_prefix = self.create_name("weights")

    def create_name(self, prefix: str) -> str:
        """Return a name that starts with `prefix`, and is unique in the whole model."""
        return f"{prefix}{next(self._name_counter)}"

    def add_constant(self, values: ArrayLike) -> str:
        """Add `values` as an initializer, and return its name. Equal arrays are stored once."""
        array = np.asarray(values)
        digest = sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes()).hexdigest()
        name = f"{self._weight_prefix}/{digest[:12]}"
        self.weights[name] = numpy_helper.from_array(array, name)
        return name

    def add_node(self, operator: str, *inputs: str, name: str | None = None, **attributes: Any) -> str:
        """Add one `operator` node that has a single output, and return that output's `name`."""
        name = name or self.create_name(operator)
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def inline_graph(self, graph: GraphProto, *inputs: str) -> list[str]:
        """Add a copy of `graph` that reads `inputs`, and return the names of its outputs. Copies share weights."""
        prefix = self.create_name(graph.name)
        new_names = {parameter.name: name for parameter, name in zip(graph.input, inputs, strict=True)}
        new_names[""] = ""  # An omitted optional input.
        for weight in graph.initializer:
            new_names[weight.name] = self.add_constant(numpy_helper.to_array(weight))

        def rename_value(name: str) -> str:
            return new_names.get(name, f"{prefix}/{name}")

        self.nodes += _copy_nodes(graph.node, rename_value)
        return [rename_value(output.name) for output in graph.output]

    def inline_script(self, script: Script, *inputs: str) -> list[str]:
        """Add the graph of the ONNX Script function `script`, as `inline_graph` does."""
        return self.inline_graph(compile_script(script), *inputs)

    def add_loop(self, iteration_count: str, body: LoopBody, element_type: int = TensorProto.FLOAT) -> list[str]:
        """Add a loop that runs `body` `iteration_count` times, and stacks each result along a new first axis.

        All results must be of `element_type`, and have the same shape in every iteration.
        """
        body_builder = GraphBuilder(self)
        index = self.create_name("index")
        results = body(body_builder, index)
        return self._add_loop_node(iteration_count, body_builder, index, {}, results, [element_type] * len(results))

    def add_concatenating_loop(
        self, iteration_count: str, body: LoopBody, empty_results: Sequence[NDArray[Any]]
    ) -> list[str]:
        """Add a loop like `add_loop`, but concatenate each result along its first axis, whose length may vary.

        `empty_results` holds an array without rows for each result, which gives its type and its other axes.
        """
        body_builder = GraphBuilder(self)
        index = self.create_name("index")
        initial_values = {}
        results = []
        for result, empty in zip(body(body_builder, index), empty_results, strict=True):
            accumulator = self.create_name("accumulator")
            # OpenVINO cannot start a loop from an empty array, so each starts with a row that is dropped afterwards.
            initial_values[accumulator] = self.add_constant(np.zeros((1, *empty.shape[1:]), empty.dtype))
            results.append(body_builder.add_node("Concat", accumulator, result, axis=0))
        element_types = [helper.np_dtype_to_tensor_dtype(empty.dtype) for empty in empty_results]
        outputs = self._add_loop_node(iteration_count, body_builder, index, initial_values, results, element_types)
        start = self.add_constant([1])
        end = self.add_constant([np.iinfo(np.int64).max])
        return [self.add_node("Slice", output, start, end) for output in outputs]

    def build_model(
        self, inputs: list[ValueInfoProto], outputs: list[ValueInfoProto], metadata: Metadata
    ) -> onnx.ModelProto:
        """Return the checked model of this graph, at the pinned ONNX versions and with `metadata`."""
        model = helper.make_model(
            helper.make_graph(self.nodes, "muntin", inputs, outputs, list(self.weights.values())),
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET)],
            producer_name="muntin",
            producer_version=version("muntin"),
        )
        helper.set_model_props(model, {METADATA_KEY: metadata.model_dump_json()})
        onnx.checker.check_model(model)
        return model

    def _add_loop_node(
        self,
        iteration_count: str,
        body: GraphBuilder,
        index: str,
        initial_values: dict[str, str],
        results: list[str],
        element_types: Sequence[int],
    ) -> list[str]:
        """Add the `Loop` node around `body`, and return the names of its outputs.

        Args:
            index: The name by which `body` reads the iteration number.
            initial_values: For each loop-carried value, its name in `body` and the name of its first value.
            results: The names of the results in `body`, the loop-carried ones first.
            element_types: The type of each result.
        """
        declare = helper.make_tensor_value_info
        condition = self.create_name("condition")
        inputs = [declare(index, TensorProto.INT64, []), declare(condition, TensorProto.BOOL, [])]
        for name, element_type in zip(initial_values, element_types, strict=False):
            inputs.append(declare(name, element_type, None))
        # A body must compute each of its outputs itself, but a result may be a constant or an outer value.
        outputs = [declare(body.add_node("Identity", condition), TensorProto.BOOL, [])]
        for result, element_type in zip(results, element_types, strict=True):
            outputs.append(declare(body.add_node("Identity", result), element_type, None))
        graph = helper.make_graph(body.nodes, self.create_name("loop"), inputs, outputs, list(body.weights.values()))
        output_names = [self.create_name("loop_output") for _ in results]
        loop_inputs = [iteration_count, "", *initial_values.values()]
        self.nodes.append(helper.make_node("Loop", loop_inputs, output_names, graph.name, body=graph))
        return output_names


def _copy_nodes(nodes: Iterable[NodeProto], rename_value: Callable[[str], str]) -> list[NodeProto]:
    """Copy `nodes` and their subgraphs with every value renamed, and without annotations, which hold source paths."""
    copies = []
    for node in nodes:
        copy = NodeProto(op_type=node.op_type, domain=node.domain, attribute=node.attribute)
        copy.input.extend(map(rename_value, node.input))
        copy.output.extend(map(rename_value, node.output))
        copy.name = copy.output[0]  # Older runtimes name fused nodes after their parts, and reject duplicate names.
        for subgraph in (attribute.g for attribute in copy.attribute if attribute.HasField("g")):
            subgraph_nodes = _copy_nodes(subgraph.node, rename_value)
            del subgraph.node[:], subgraph.value_info[:]
            subgraph.node.extend(subgraph_nodes)
            for values in (subgraph.input, subgraph.output, subgraph.initializer):
                for value in values:
                    value.name = rename_value(value.name)
        copies.append(copy)
    return copies
