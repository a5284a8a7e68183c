import numpy as np
import onnxruntime
import pytest
import torch

from muntin.data import Task
from support.detector_file import DETECTOR_PATH, YOLOX_NANO_PATH
from support.networks import assemble_network
from support.paths import requires_shared_data


def assemble_yolox(path, *class_names):
    return assemble_network("coco", Task(classes=class_names), {"model.features.0.weights": path})


@pytest.mark.parametrize(
    ("path", "side", "strides"),
    [(DETECTOR_PATH, 96, [8, 16]), pytest.param(YOLOX_NANO_PATH, 416, [8, 16, 32], marks=requires_shared_data)],
)
@torch.no_grad()
def test_untrained_head_gives_the_boxes_and_scores_of_the_file(path, side, strides):
    network = assemble_yolox(path, "Cars", "pedestrian")
    network.initialise_heads(batches=tuple)
    images = np.random.default_rng(0).uniform(0, 255, (1, 3, side, side)).astype(np.float32)
    preds, anchors = network(torch.from_numpy(images))

    session = onnxruntime.InferenceSession(path)
    (outputs,) = session.run(None, {session.get_inputs()[0].name: images[:, ::-1].copy()})[0]
    cells = np.array([(x, y, stride) for stride in strides for y, x in np.ndindex(side // stride, side // stride)])
    centres = (outputs[:, :2] + cells[:, :2]) * cells[:, 2:]
    sizes = np.exp(outputs[:, 2:4]) * cells[:, 2:]
    expected_boxes = np.hstack([centres - sizes / 2, centres + sizes / 2])
    expected_scores = outputs[:, 4:5] * outputs[:, [5 + 2, 5 + 0]]
    np.testing.assert_allclose(network.decode_boxes(preds, anchors)[0], expected_boxes, atol=0.05)
    np.testing.assert_allclose(network.compute_scores(preds)[0], expected_scores, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("class_names", [("person",), ("person", "car")])
def test_fine_tuning_keeps_the_head_at_the_pretrained_rate(class_names):
    earlier = assemble_yolox(DETECTOR_PATH, "person")
    earlier.initialise_heads(batches=tuple)
    expected = assemble_yolox(DETECTOR_PATH, *class_names)
    expected.initialise_heads(batches=tuple)
    network = assemble_yolox(DETECTOR_PATH, *class_names)
    network.transfer_weights(earlier, batches=tuple)
    assert set(network.heads.parameters()) <= network.get_pretrained_parameters()
    torch.testing.assert_close(network.heads.state_dict(), expected.heads.state_dict())
