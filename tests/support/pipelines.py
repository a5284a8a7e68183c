"""Small pipelines, and untrained detectors built from them."""

import numpy as np
import torch

from muntin.config.document import PipelineDocument, format_yaml
from muntin.config.resolver import PipelineResolver, find_pipeline
from muntin.model import Network
from muntin.model.detector import Detector


def read_preset_heads(preset):
    """Return the heads of the shipped `preset`, as they are written in its file."""
    return PipelineDocument(find_pipeline(preset)).values["model"]["heads"]


TINY_BACKBONE = {"use": "timm", "name": "test_resnet", "pretrained": False}
SMALL_PIPELINE = {
    "model": {
        "features": [TINY_BACKBONE, {"use": "pyramid", "width": 32, "strides": [4]}],
        "anchors": {"use": "grid"},
        "heads": [read_preset_heads("detect")[0], read_preset_heads("landmarks")[1]],
        "size": 64,
    },
    "train": {"batch": 8, "lr": 0.005, "augment": [{"use": "affine", "to_edge": 0.3}]},
}
"""The default box head and the default point head, on a network that takes a step in milliseconds."""


def write_pipeline(directory, values):
    """Write `values`, YAML text or a dict, to a pipeline file in `directory`, and return its path."""
    path = directory / "pipeline.yaml"
    path.write_text(values if isinstance(values, str) else format_yaml(values), encoding="utf-8")
    return path


def build_untrained_detector(model, task, **predict):
    """Return a detector for `task` and its pipeline, from the sections `model` and `predict`.

    Its heads have random weights, so that its predictions vary enough to exercise every step of post-processing.
    """
    resolver = PipelineResolver({"model": {"size": 64} | model, "predict": {"max_detections": 20} | predict})
    torch.manual_seed(0)
    network = Network.assemble(resolver.pipeline.model, task, resolver.registry)
    with torch.no_grad():
        for _ in range(20):  # BatchNorm needs running statistics.
            network(255 * torch.rand(2, 3, 128, 128))
        for parameter in network.heads.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return Detector.assemble(network, resolver.pipeline, task, resolver.registry), resolver.pipeline


@torch.no_grad()
def run_detector(detector, pixels, min_score=None):
    """Run `detector` in PyTorch on `pixels`, with `min_score` for every class if given. Return its arrays by name."""
    thresholds = detector.thresholds if min_score is None else torch.full_like(detector.thresholds, min_score)
    outputs = detector(torch.tensor(np.asarray(pixels)), thresholds)
    return {name: values.numpy() for name, values in outputs.items()}
