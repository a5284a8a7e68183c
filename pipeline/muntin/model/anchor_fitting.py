"""Fitting anchor sizes and aspect ratios to labels, and computing the anchors of one pixel."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from muntin.config.pipeline import StageConfig, require_setting
from muntin.config.registry import Registry
from muntin.config.resolver import PipelineResolver, find_pipeline
from muntin.data import Dataset, Objects
from muntin.data.reading.readers import explain_untrainable
from muntin.model import Anchors, Network, box_sizes
from muntin.model.anchor_coverage import compute_best_ious
from muntin.model.defaults import resolve_defaults
from muntin.model.stages import IMAGE_LEVEL
from muntin.utils.errors import IncompatibleStageError, InvalidLabelsError
from muntin.utils.types import PathLike

_MAX_OBJECTS = 2000
_MIN_COVERED_IOU = 0.5


def fit_anchors(dataset: Dataset, pipeline: PathLike | None) -> dict[str, Any]:
    """Find the anchor settings that maximise the mean IoU of each training object with its best anchor.

    Args:
        dataset: The labels.
        pipeline: The preset or file whose anchors are fitted, or None for the default one.

    Returns:
        The stage's name and fitted settings, the input size, the object count, and the coverage before and after.
    """
    reason = explain_untrainable(dataset)
    if reason:
        raise InvalidLabelsError(reason)
    resolver = _load_resolver(pipeline)
    resolve_defaults(resolver, dataset)
    stage = resolver.pipeline.model.anchors
    input_size = require_setting(resolver.pipeline.model.size, "model.size")
    network = Network.assemble(resolver.pipeline.model, dataset.task, resolver.registry)
    if not network.anchors.can_fit:
        message = f"`model.anchors` is `{stage.use}`, which has no sizes and ratios to fit."
        raise IncompatibleStageError(message, key="model.anchors")
    levels = network.levels
    object_sizes, object_centres = _sample_objects(dataset, input_size)

    def compute_coverage(settings: dict[str, Any]) -> dict[str, float]:
        """Return the objects' mean best IoU, and the fraction that are covered, with these anchor `settings`."""
        candidate = StageConfig(use=stage.use, **stage.settings | settings)
        generator = resolver.registry.build_stage("anchors", candidate, Anchors, levels=levels)
        cell_anchors = generator([(1, 1)] * len(levels), (input_size, input_size))
        strides = np.repeat([level.stride for level in levels], generator.per_cell)[:, None]
        centre_offsets = np.abs(object_centres[:, None] % strides - strides / 2)
        best_ious = compute_best_ious(object_sizes, box_sizes(cell_anchors).numpy(), centre_offsets)
        return {"mean_iou": float(best_ious.mean()), "covered": float((best_ious >= _MIN_COVERED_IOU).mean())}

    relative_sides = np.sqrt(object_sizes.prod(1)) / input_size
    fitted_settings = network.anchors.fit(relative_sides, lambda settings: compute_coverage(settings)["mean_iou"])
    return {
        "use": stage.use,
        **fitted_settings,
        "size": input_size,
        "objects": len(object_sizes),
        "before": compute_coverage({}),
        "after": compute_coverage(fitted_settings),
    }


def compute_pixel_anchors(
    x: int, y: int, image_size: tuple[int, int], sizes: Sequence[float], ratios: Sequence[float]
) -> NDArray[Any]:
    """Return the [A, 4] anchors of pixel (`x`, `y`), in an image of `image_size` (width, height) with a cell per pixel.

    `sizes` are fractions of the image's height, and `ratios` are widths over heights.
    """
    resolver = _load_resolver(None)
    settings = {"use": resolver.pipeline.model.anchors.use, "sizes": [sizes], "ratios": ratios}
    stage = StageConfig.model_validate(settings)
    generator = resolver.registry.build_stage("anchors", stage, Anchors, levels=[IMAGE_LEVEL])
    width, height = image_size
    origin_anchors = generator([(1, 1)], (height, width))
    return np.asarray(origin_anchors + torch.tensor([x, y, x, y]))


def _sample_objects(dataset: Dataset, input_size: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the [n, 2] sizes and centres of random training objects, in pixels of an input of `input_size`."""
    images = [image for image in dataset.images if image.split_name == "train"]
    objects = Objects.concatenate([image.objects for image in images])
    image_scales = [input_size / max(image.size or [1]) for image in images]
    object_scales = np.repeat(image_scales, [len(image.objects) for image in images])
    indices = np.random.default_rng(0).permutation(np.flatnonzero(~objects.ignored))[:_MAX_OBJECTS]
    scales = object_scales[indices, None]
    return objects.sizes[indices] * scales, objects.centres[indices] * scales


def _load_resolver(pipeline: PathLike | None) -> PipelineResolver:
    """Load the preset or file `pipeline`, or the default preset of `muntin anchors` if it is None."""
    return PipelineResolver(find_pipeline(pipeline or Registry().get_default_preset("anchors")))
