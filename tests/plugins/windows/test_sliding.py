"""The `naive` and `convolutional` windows, on the 14-pixel classifier."""

import numpy as np
import pytest
import torch
from torch import nn

from muntin_plugins.windows.convolutional import Convolutional
from muntin_plugins.windows.sliding import NonLocalNetworkError
from support.networks import assemble_detector, create_noise_image
from support.structures import make_task

CLASSIFIER_HEAD = {"use": "classify_localize", "presence": "background", "box": "none"}


def build_classifier(window_name, **window_settings):
    """Build the `window` preset as a plain classifier of three classes, under the window `window_name`."""
    settings = {"model.heads": [CLASSIFIER_HEAD], "predict.window": {"use": window_name, **window_settings}}
    detector = assemble_detector("window", make_task(class_count=3), settings)
    nn.init.normal_(detector.network.heads[0].last[0].weight, std=0.1)
    return detector


def build_reference_classifier(network):
    """Build the dense classifier that the paper describes, with the weights of `network`."""
    classifier = nn.Sequential(
        nn.Conv2d(3, 16, 5),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(5 * 5 * 16, 400),
        nn.ReLU(),
        nn.Linear(400, 400),
        nn.ReLU(),
        nn.Linear(400, 4),
        nn.Softmax(1),
    )
    for parameter, source in zip(classifier.parameters(), network.parameters(), strict=True):
        parameter.data = source.data.reshape(parameter.shape)
    return classifier


def predict_all_windows(detector, image):
    return detector.decode_outputs(*detector.run_network(image))


@pytest.mark.parametrize(("side", "cells_per_side"), [(14, 1), (16, 2), (28, 8)])
@torch.no_grad()
def test_each_cell_equals_the_dense_classifier_on_its_crop(side, cells_per_side):
    network = build_classifier("convolutional").network
    image = create_noise_image(side, side).permute(2, 0, 1).float()
    preds, anchors = network(image[None])
    assert preds.shape == (1, cells_per_side**2, 4)
    crops = torch.stack([image[:, y1:y2, x1:x2] for x1, y1, x2, y2 in anchors.long().tolist()])
    expected = build_reference_classifier(network)(4 * crops / 255 - 2)
    np.testing.assert_allclose(preds[0].softmax(1), expected, atol=1e-5)


@pytest.mark.parametrize("size", [(28, 28), (41, 97), (9, 30), (1, 1), (120, 160)])
@torch.no_grad()
def test_naive_equals_convolutional_in_every_cell(size):
    image = create_noise_image(*size)
    naive = predict_all_windows(build_classifier("naive", scales=[1, 0.7, 0.5]), image)
    convolutional = predict_all_windows(build_classifier("convolutional", scales=[1, 0.7, 0.5]), image)
    assert torch.equal(naive.anchors, convolutional.anchors)
    np.testing.assert_allclose(naive.preds, convolutional.preds, atol=1e-4)


@torch.no_grad()
def test_window_is_the_box_at_every_scale_and_stride():
    detector = build_classifier("naive", scales=[1, 0.5], stride=7)
    image = create_noise_image(28, 42)
    windows = predict_all_windows(detector, image).boxes.tolist()
    full_scale_windows = [[x, y, x + 14, y + 14] for y in (0, 7, 14) for x in (0, 7, 14, 21, 28)]
    assert windows == [*full_scale_windows, [0, 0, 28, 28], [14, 0, 42, 28]]
    boxes = detector(image, torch.zeros(3))["boxes"].tolist()
    assert boxes
    assert all(box in windows for box in boxes)


def test_sliding_refuses_an_undeclared_global_operation():
    network = build_classifier("convolutional").network
    network.features[0].conv = nn.Sequential(network.features[0].conv, nn.GroupNorm(2, 16))
    with pytest.raises(NonLocalNetworkError):
        Convolutional(network)


@pytest.mark.parametrize(
    ("window_name", "accepted_pixels", "refused_pixels"), [("naive", 1280 * 720, 12e6), ("convolutional", 12e6, 24e6)]
)
def test_max_pixels_refuses_only_images_that_would_fill_the_memory(window_name, accepted_pixels, refused_pixels):
    assert accepted_pixels < build_classifier(window_name, scales=[1, 0.7, 0.5]).window.max_pixels < refused_pixels
