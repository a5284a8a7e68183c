"""`muntin export --network-only`."""

import json
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch

import muntin
from muntin import InvalidModelError
from muntin.config.resolver import PipelineResolver
from muntin.model import Network
from muntin.model.detector import Detector
from muntin.onnx_export.draft import create_draft, serialise_draft
from muntin.onnx_export.layouts import NETWORK_LAYOUT
from muntin.onnx_export.quantiser import Quantiser
from muntin.onnx_export.steps import verify_draft
from support import occupancy_head
from support.blobs import draw_blob_image
from support.structures import make_task

SIDE_COLUMNS = ["left", "top", "right", "bottom"]


@pytest.fixture(scope="module")
def network_path(trained, tmp_path_factory):
    return muntin.export(trained.directory, out=tmp_path_factory.mktemp("network") / "a.onnx", network_only=True).file


@pytest.fixture(scope="module")
def session(network_path):
    return onnxruntime.InferenceSession(network_path)


@pytest.fixture(scope="module")
def network(trained):
    return trained.load_detector()[0].network.requires_grad_(False)


def read_network_info(session):
    return json.loads(session.get_modelmeta().custom_metadata_map["muntin"])["network"]


def test_network_file_takes_any_batch_and_names_its_columns(session, network):
    info = read_network_info(session)
    views = 255 * torch.rand(5, 3, info["multiple"], 4 * info["multiple"])
    expected_preds, expected_anchors = network(views)
    preds, anchors = session.run(["rows", "anchors"], {"views": views.numpy()})
    assert {"p_c", "class disc", "class 鱼", "left, bin 0", *SIDE_COLUMNS} <= set(info["columns"])
    assert preds.shape[-1] == len(info["columns"])
    np.testing.assert_allclose(preds[..., : expected_preds.shape[-1]], expected_preds, atol=1e-3)
    np.testing.assert_allclose(anchors, expected_anchors, atol=1e-3)


def test_side_columns_of_distribution_head_decode_as_documented(session, network):
    views = 255 * torch.rand(1, 3, 32, 64)
    columns = read_network_info(session)["columns"]
    preds, anchors = session.run(["rows", "anchors"], {"views": views.numpy()})
    log_distances = preds[0][:, [columns.index(name) for name in SIDE_COLUMNS]]
    centres = np.tile(anchors[:, :2] + anchors[:, 2:], 2) / 2
    anchor_sides = anchors[:, 2:3] - anchors[:, :1]
    boxes = centres + np.exp(log_distances) * [-1, -1, 1, 1] * anchor_sides
    np.testing.assert_allclose(boxes, network.decode_boxes(*network(views))[0], atol=0.01)


def test_load_refuses_network_file(network_path):
    with pytest.raises(InvalidModelError, match="only the network"):
        muntin.load(network_path)


@pytest.mark.slow
def test_network_file_returns_image_maps_in_float_and_int8():
    head = {"use": "classify_localize", "box": "distributions", "loss": "ciou"}
    model = {"features": [{"use": "overfeat", "widths": [4, 12, 12]}], "anchors": "grid", "heads": [head, "occupancy"]}
    values = {"plugins": [occupancy_head.__file__], "model": model | {"size": 64}, "predict": {"max_detections": 20}}
    resolver = PipelineResolver(values)
    task = make_task()
    torch.manual_seed(0)
    network = Network.assemble(resolver.pipeline.model, task, resolver.registry)
    detector = Detector.assemble(network, resolver.pipeline, task, resolver.registry)
    draft = create_draft(detector, resolver.pipeline, NETWORK_LAYOUT)
    pixels = np.asarray(draw_blob_image([(0, 30, 40, 15)]))
    assert verify_draft(draft, [("first", pixels), ("second", pixels)]).images == 3

    views = 255 * torch.rand(1, 3, 64, 64)
    quantiser = Quantiser(draft.network, [views.numpy()])
    int8_draft = replace(draft, int8_network=quantiser.quantise_layers(quantiser.layers))
    session = onnxruntime.InferenceSession(serialise_draft(int8_draft))
    (actual,) = session.run(["image_map_0"], {"views": views.numpy()})
    expected = network(views)[2].detach()
    np.testing.assert_allclose(actual, expected, atol=0.1 * float(expected.abs().max()))
