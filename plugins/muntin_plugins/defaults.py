"""The rules for the defaults that concern the whole pipeline. Each stage suggests its own settings afterwards."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from muntin import hookimpl
from muntin.config import Pipeline
from muntin.data import Dataset, Survey
from muntin_plugins.coco_classes import find_coco_index
from muntin_plugins.features.nano import NANO
from muntin_plugins.rotated import CORNERS, RotatedBox
from muntin_plugins.rotated.rectangles import compute_side_lengths

_PRESET_BY_PURPOSE = {"train": "detect", "demo": "window", "anchors": "ssd", "testing": "tiny"}
_DEFAULT_STAGES = {
    "train.assigner": "task_aligned",
    "train.optimiser": "muon",
    "train.augment": ["affine", "flip", "colour"],
    "predict.window": "whole",
    "predict.select": {"use": "nms", "vote": True},
}
_SIZE_COSTS = (
    "`nano` runs about twice as fast as `detect`, but is far less accurate on varied scenes. "
    "`large` takes several times as long as `detect`."
)
_PIXELS_PER_CPU_STEP = 300_000
_PIXELS_PER_GPU_STEP = 3_000_000
_EPOCH_COUNT = 50
_MIN_STEPS = 2000
_MAX_STEPS = 20_000
_STEPS_FOR_FULL_INPUT_SIZE = 3000
_STEPS_AT_FULL_PRETRAINED_LR = 8000  # Beyond them the rate falls, so that pretrained weights drift no further in total.
_MAX_INPUT_SCALE = 16
_MAX_INPUT_SIZE = 1024
_INPUT_SIZE_MULTIPLE = 32
_TILE_SIZE = 512

# The sides of small objects, in pixels of the network input.
_MIN_OBJECT_SIDE = 8
_MIN_OBJECT_SIDE_IN_SHORT_TRAINING = 12
_OBJECT_SIDE_IN_TILES = 16
_OBJECT_SIDE_WITH_POINTS = 40


@hookimpl(trylast=True)
def muntin_default_preset(purpose: str, data: Dataset | None) -> str:
    """Return the preset for `purpose`, or `landmarks` if the labels in `data` have points."""
    return "landmarks" if data and data.task.points else _PRESET_BY_PURPOSE[purpose]


@hookimpl(trylast=True)
def muntin_defaults(pipeline: Pipeline, data: Dataset | None) -> dict[str, Any]:
    """Return the default training and prediction stages, in the call before the labels are read (`data` is None)."""
    return _DEFAULT_STAGES if data is None else {}


@hookimpl(trylast=True)
def muntin_suggest(survey: Survey) -> dict[str, Any]:
    """Derive the input size, tiling, batch size, budget, detection limit and learning rates from `survey`."""
    has_tiled_window = survey.tiled
    survey = _resolve_input_size(survey)
    settings: dict[str, Any] = {"model.size": survey.input_size, "model.scale": survey.input_scale}
    if survey.tiled:
        settings["train.crop"] = _choose_cached_crop_size(survey)
        if not has_tiled_window:
            settings["predict.window"] = "tiled"

    sample_pixels = survey.crop_size**2 or survey.input_pixels
    batch_size = survey.pipeline.train.batch or _choose_batch_size(survey, sample_pixels)
    settings["train.batch"] = batch_size
    if survey.steps is None:
        steps = _EPOCH_COUNT * survey.labels.images * survey.input_pixels / (batch_size * sample_pixels)
        settings["train.steps"] = int(np.clip(round(steps, -2), _MIN_STEPS, _MAX_STEPS))

    # Each detection with points costs a vote over the whole image.
    min_detection_limit = 100 if survey.labels.task.points else 300
    settings["predict.max_detections"] = max(min_detection_limit, 2 * survey.labels.max_objects)
    if survey.fully_convolutional:
        settings["train.lr"] = round(8e-3 * math.sqrt(min(batch_size, 32) / 8), 4)
        settings["train.pretrained_lr"] = _choose_pretrained_lr(survey)
    return settings


@hookimpl(trylast=True)
def muntin_better_preset(survey: Survey) -> tuple[str, str] | None:
    """Return the name of a preset that is likely to be clearly more accurate on `survey.labels`, and the reason."""
    task = survey.labels.task
    if RotatedBox.name in survey.labels.unused_geometries and not task.points:
        return "rotated", "The labels have angles, which this pipeline's upright boxes leave out."
    # Pretraining on COCO helps on everyday scenes, but hardly on points or on the tiny objects of aerial views.
    is_unlike_coco = survey.tiled or survey.receptive_field or task.points or CORNERS in task.fields
    known_count = sum(find_coco_index(name) is not None for name in task.classes)
    class_count = len(task.classes)
    if survey.pretrained_detector or is_unlike_coco or 2 * known_count < class_count:
        return None
    return "coco", f"A detector that was pretrained on COCO already knows {known_count} of the {class_count} classes."


@hookimpl(trylast=True)
def muntin_faster_preset(survey: Survey) -> tuple[str, str] | None:
    """Return `nano` and what each size costs, if the pipeline in `survey` detects only boxes with a larger backbone."""
    model = survey.pipeline.model
    backbone = model.features[0]
    is_toy = backbone.use == "timm" and not backbone.settings.get("pretrained", True)
    is_smaller = is_toy or backbone.use == "overfeat" or backbone.settings.get("name") == NANO
    detects_only_boxes = [head.use for head in model.heads] in (["classify_localize"], ["yolox"])
    if is_smaller or not detects_only_boxes or not survey.fully_convolutional:
        return None
    return "nano", _SIZE_COSTS


def _choose_cached_crop_size(survey: Survey) -> int:
    """Choose `train.crop`: 1.6 times the random crop and at most a tile, or a tile if there are no random crops."""
    if not survey.crop_size:
        return survey.input_size
    return min(survey.input_size, _INPUT_SIZE_MULTIPLE * math.ceil(1.6 * survey.crop_size / _INPUT_SIZE_MULTIPLE))


def _choose_batch_size(survey: Survey, sample_pixels: float) -> int:
    """Choose the batch size for samples with an area of `sample_pixels`.

    On a CPU, many small steps converge fastest. On a GPU, a large step takes hardly longer than a small one.
    """
    cpu_batch_size = int(np.clip(round(_PIXELS_PER_CPU_STEP / sample_pixels), 4, 12))
    if survey.max_step_pixels is None:
        return cpu_batch_size
    gpu_batch_size = max(cpu_batch_size, round(_PIXELS_PER_GPU_STEP / sample_pixels))
    # A crop may grow to the input's size, and a batch is padded to its largest sample.
    memory_limit = survey.max_step_pixels // survey.input_size**2
    return max(2, min(gpu_batch_size, memory_limit, 64))


def _choose_pretrained_lr(survey: Survey) -> float:
    """Choose the learning rate of pretrained layers, as a fraction of `train.lr`, to two significant digits."""
    if survey.pretrained_detector:
        # On few images, large updates make a pretrained detector forget its pretraining.
        data_factor = min(1, survey.labels.images / 150)
        budget_factor = min(1, 600 / (survey.steps or _MIN_STEPS)) ** 0.5
        fraction = 0.015 * (data_factor * budget_factor)
    else:
        fraction = 0.04 * min(1, _STEPS_AT_FULL_PRETRAINED_LR / (survey.steps or 1)) ** 0.5
    return float(f"{fraction:.2g}")


def _resolve_input_size(survey: Survey) -> Survey:
    """Return `survey` with its `input_size`, `input_scale` and `tiled` decided.

    Tiles are chosen if the small objects would be too small to detect in a downscaled whole image.
    """
    labels = survey.labels
    model = survey.pipeline.model
    window = survey.pipeline.predict.window
    small_side_fraction = labels.compute_small_object_side()
    input_size = model.size or _choose_input_size(survey)
    has_tiny_objects = labels.long_side > 1.5 * input_size and input_size * small_side_fraction < _MIN_OBJECT_SIDE
    can_tile = survey.fully_convolutional and not survey.receptive_field and (window is None or window.is_default)
    is_tiled = survey.tiled or (can_tile and has_tiny_objects)
    if is_tiled:
        input_size = model.size or _TILE_SIZE
        target_side = _OBJECT_SIDE_WITH_POINTS if labels.task.points else _OBJECT_SIDE_IN_TILES
        scale = model.scale or min(1, target_side / (small_side_fraction * labels.long_side))
    else:
        scale = min(input_size / labels.long_side, _MAX_INPUT_SCALE)
    return replace(survey, tiled=is_tiled, input_size=input_size, input_scale=float(f"{scale:.3g}"))


def _choose_input_size(survey: Survey) -> int:
    """Choose the input's long side. In fine-tuning, a short budget does not reduce it below the earlier run's."""
    input_size = _derive_input_size(survey)
    if survey.earlier is None or survey.earlier.model.size is None:
        return input_size
    size_without_budget = _derive_input_size(replace(survey, steps=None))
    return max(input_size, min(survey.earlier.model.size, size_without_budget))


def _derive_input_size(survey: Survey) -> int:
    """Derive the input's long side, in pixels, from the objects' sizes and the budget in `survey`.

    It grows only with the cube root of the inverse size of the small objects, because time grows with its square.
    """
    labels = survey.labels
    if survey.receptive_field:  # A sliding window searches over the scales itself.
        return int(np.clip(labels.long_side, 16, _MAX_INPUT_SIZE))

    # The rules give the side of a square with the area of the image.
    long_side_ratio = labels.aspect_ratio**-0.5
    small_side_fraction = labels.compute_small_object_side() * long_side_ratio
    square_side = 140 / small_side_fraction ** (1 / 3)
    if survey.steps and survey.fully_convolutional and not (survey.pretrained_detector or labels.task.points):
        # A short training learns more from smaller inputs, as long as the small objects stay visible.
        budget_factor = np.clip((survey.steps / _STEPS_FOR_FULL_INPUT_SIZE) ** (1 / 6), 0.7, 1)
        min_side = _MIN_OBJECT_SIDE_IN_SHORT_TRAINING / small_side_fraction
        square_side = min(square_side, max(budget_factor * square_side, min_side))
    square_side = max(192, square_side)
    if labels.task.points:  # Points must be accurate to a pixel of the image, and need cells between them.
        half_resolution = np.clip(labels.long_side / long_side_ratio / 2, 256, 320)
        square_side = max(square_side, half_resolution, _OBJECT_SIDE_WITH_POINTS / small_side_fraction)
    if CORNERS in labels.task.fields:  # Thin objects that touch need a cell each.
        widths = compute_side_lengths(labels.objects.fields[CORNERS]).min(1)
        width_fractions = widths / labels.long_sides * long_side_ratio
        square_side = max(square_side, _MIN_OBJECT_SIDE / np.quantile(width_fractions, 0.1).clip(min=1e-3))
    square_side *= survey.pipeline.model.size_factor

    long_side = min(square_side * long_side_ratio, max(256, labels.long_side), _MAX_INPUT_SIZE)
    return _INPUT_SIZE_MULTIPLE * round(long_side / _INPUT_SIZE_MULTIPLE)
