"""Exporting and verifying the network alone, for runtimes that support little besides convolutions."""

import onnx
import torch
from onnx import GraphProto, TensorProto, helper
from torch import Tensor

from muntin.inference.metadata import VIEWS_INPUT, Metadata, NetworkInfo
from muntin.inference.session import open_session
from muntin.model import Canvas, Network
from muntin.model.letterbox import letterbox_image
from muntin.onnx_export.builder import GraphBuilder
from muntin.onnx_export.parity import NamedImages, Parity, compute_absolute_difference, compute_relative_difference
from muntin.onnx_export.tracing import ExampleInput, trace_function


def build_network_only_model(network: Network, network_graph: GraphProto, metadata: Metadata) -> onnx.ModelProto:
    """Build the model that maps a batch of views to raw outputs, around `network_graph`, the trace of `network`."""

    def append_derived_columns(preds: Tensor) -> list[Tensor]:
        return [network.append_derived_columns(preds)]

    graph = GraphBuilder()
    preds, anchors, *image_maps = graph.inline_graph(network_graph, VIEWS_INPUT)
    raw_columns = network.get_column_names()
    derived_columns = network.get_derived_column_names()
    if derived_columns:
        example = ExampleInput(torch.zeros(2, 3, len(raw_columns)), [0, 1])
        derivation = trace_function("derivation", network, append_derived_columns, [example])
        (preds,) = graph.inline_graph(derivation, preds)
    info = NetworkInfo(columns=raw_columns + derived_columns, multiple=network.size_multiple)

    def add_output(value: str, name: str, shape: list[str | int | None]) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(graph.add_node("Identity", value, name=name), TensorProto.FLOAT, shape)

    outputs = [
        add_output(preds, "rows", ["batch", "anchor", len(info.columns)]),
        add_output(anchors, "anchors", ["anchor", 4]),
    ]
    for index, image_map in enumerate(image_maps):
        outputs.append(add_output(image_map, f"image_map_{index}", ["batch", None, None, None]))
    inputs = [helper.make_tensor_value_info(VIEWS_INPUT, TensorProto.FLOAT, ["batch", 3, "height", "width"])]
    return graph.build_model(inputs, outputs, metadata.model_copy(update={"network": info}))


@torch.no_grad()
def verify_network_only(network: Network, content: bytes, name: str, images: NamedImages, input_size: int) -> Parity:
    """Compare the model `content`, called `name`, with `network`, and raise `ParityError` if they disagree.

    The nth of `images` becomes a batch of n shifted views, each `input_size` wide and an nth of that high.
    """
    session = open_session(content, name, None, "cpu")
    parity = Parity()
    for batch_size, (_, pixels) in enumerate(images, start=1):
        view_size = network.padded_size(torch.tensor([input_size, input_size // batch_size]))
        view = letterbox_image(torch.tensor(pixels), Canvas.single_view(view_size, view_size))
        views = torch.cat([view.roll(7 * index, -1) for index in range(batch_size)])
        preds, anchors, *image_maps = network(views)
        onnx_outputs = session.run(None, {VIEWS_INPUT: views.numpy()})
        actual_preds, actual_anchors, *actual_maps = map(torch.from_numpy, onnx_outputs)
        expected_outputs = [network.append_derived_columns(preds), *image_maps]
        output_differences = map(
            compute_relative_difference, expected_outputs, [actual_preds, *actual_maps], strict=True
        )
        differences = {
            "outputs": max(output_differences),
            "pixels": compute_absolute_difference(anchors, actual_anchors),
        }
        parity.record_differences(differences, f"a batch of {list(views.shape)}")
        parity.images += batch_size
    return parity
