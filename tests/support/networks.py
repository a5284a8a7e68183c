"""Networks and detectors with random weights, built from the presets without running them."""

import torch

from muntin.config.resolver import PipelineResolver, find_pipeline, parse_overrides
from muntin.model import Network
from muntin.model.detector import Detector

PREDICT_SETTINGS = {"model.size": 64, "predict.max_detections": 20}


def resolve_preset(preset, settings=(), stage_entries=()):
    """Return the resolver of `preset` with `settings` applied, and `stage_entries` registered."""
    return PipelineResolver(find_pipeline(preset), parse_overrides(settings), stage_entries)


def assemble_network(preset, task, settings=()):
    resolver = resolve_preset(preset, settings)
    return Network.assemble(resolver.pipeline.model, task, resolver.registry)


def assemble_detector(preset, task, settings=(), stage_entries=()):
    """Build a seeded detector of input size 64 from `preset` and the dict `settings`."""
    resolver = resolve_preset(preset, PREDICT_SETTINGS | dict(settings), stage_entries)
    torch.manual_seed(0)
    network = Network.assemble(resolver.pipeline.model, task, resolver.registry)
    return Detector.assemble(network, resolver.pipeline, task, resolver.registry)


@torch.no_grad()
def randomise_outputs(network):
    """Make the predictions of a new `network` vary between anchors, as a trained one's do."""
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0  # One batch then sets the running statistics.
    network.train()(255 * torch.rand(2, 3, 64, 64))
    network.eval()
    for parameter in network.heads.parameters():
        parameter += 0.1 * torch.randn_like(parameter)


def create_noise_image(height, width):
    """Return a seeded uint8 [`height`, `width`, 3] tensor."""
    return torch.randint(256, (height, width, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
