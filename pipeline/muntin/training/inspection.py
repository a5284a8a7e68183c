"""Describing the pipeline that a training would build, without training it."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from muntin.config.pipeline import require_setting
from muntin.config.resolver import Override
from muntin.data import Dataset
from muntin.data.splitting.sampling import shuffle_images
from muntin.model import ImageMapHead, Network
from muntin.model.anchor_coverage import compute_anchor_coverage
from muntin.model.detector import Detector
from muntin.training.components import build_components, run_dry_step
from muntin.training.plan import plan_training
from muntin.utils.types import PipelineSource

_MAX_COVERAGE_IMAGES = 500
_MIN_COVERED_IOU = 0.5


def inspect_pipeline(pipeline: PipelineSource | None, overrides: list[Override]) -> dict[str, Any]:
    """Plan and build a training of `pipeline` with `overrides`, and return the JSON of `muntin inspect`.

    It raises the errors that the training would raise up to its first step, and writes nothing.
    """
    plan = plan_training(pipeline, overrides)
    components = build_components(plan)
    run_dry_step(components)
    detector = components.detector
    resolved_pipeline = plan.resolver.pipeline

    width, height = _compute_input_size(detector, plan.training)
    stage_names = []
    for kind, key, stage in resolved_pipeline.iterate_stages():
        if key[0] == "model":
            stage_names.append({"kind": kind, "name": stage.use})
    measurements = _measure_stages(detector.network, width, height)
    stages = [names | measurement for names, measurement in zip(stage_names, measurements, strict=True)]

    images = sorted(shuffle_images(plan.training.images), key=lambda image: not image.objects.has_unignored)
    best_ious = compute_anchor_coverage(detector, replace(plan.training, images=images[:_MAX_COVERAGE_IMAGES]))
    assigner = require_setting(resolved_pipeline.train.assigner, "train.assigner")
    parameters = list(detector.network.parameters())
    return {
        "input": [width, height],
        "stages": stages,
        "parameters": sum(parameter.numel() for parameter in parameters),
        "trainable_parameters": sum(parameter.numel() for parameter in parameters if parameter.requires_grad),
        "multiplies": sum(stage["multiplies"] for stage in stages),
        "anchor_coverage": {
            "covered": float(np.mean(best_ious >= _MIN_COVERED_IOU)),
            "mean_iou": float(best_ious.mean()),
            "matters": not plan.resolver.load_stage_class("assigner", assigner).dynamic,
        },
        "chosen": plan.derived_settings,
        "pipeline": resolved_pipeline.model_dump(mode="json"),
    }


def _compute_input_size(detector: Detector, dataset: Dataset) -> tuple[int, int]:
    """Return the width and height of the network's input for the image of median size in `dataset`."""
    crop_size = detector.window.crop
    if crop_size:
        return crop_size, crop_size
    image_sizes = sorted((image.size or (1, 1) for image in dataset.images), key=max)
    median_size = image_sizes[len(image_sizes) // 2]
    width, height = detector.plan_canvases(torch.tensor(median_size))[0].padded_size.tolist()
    return width, height


@torch.no_grad()
def _measure_stages(network: Network, width: int, height: int) -> list[dict[str, Any]]:
    """Return each stage's output shapes, parameters and multiplies on one `width` x `height` input, in call order."""
    measurements: list[dict[str, Any]] = []
    flop_counter = FlopCounterMode(display=False)

    def record_stage(stage: nn.Module, inputs: tuple[Any, ...], outputs: list[Tensor] | Tensor) -> None:
        """Append the measurement of `stage`, as its forward hook."""
        if isinstance(stage, ImageMapHead):  # The network computes image maps only after the last hook has run.
            stage.compute_image_map(inputs[0])
        shapes = [list(output.shape[1:]) for output in outputs] if isinstance(outputs, list) else [list(outputs.shape)]
        earlier_multiplies = sum(measurement["multiplies"] for measurement in measurements)
        measurements.append(
            {
                "shapes": shapes,
                "parameters": sum(parameter.numel() for parameter in stage.parameters()),
                "multiplies": flop_counter.get_total_flops() // 2 - earlier_multiplies,
            }
        )

    stages = (*network.features, network.anchors, *network.heads)
    hooks = [stage.register_forward_hook(record_stage) for stage in stages]
    with flop_counter:
        network(torch.zeros(1, 3, height, width))
    for hook in hooks:
        hook.remove()
    return measurements
