"""Scoring validation images during training, rarely enough to take under 5% of its time.

The cost is estimated from pixel counts and not timed, so that a run with a budget of steps validates at the same steps
on any machine. Costs are in units of one pixel of a training step.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from muntin.data import Dataset, LabelledImage
from muntin.data.splitting.sampling import shuffle_images
from muntin.evaluation.point_errors import compute_point_metrics
from muntin.evaluation.results import EVALUATION_MIN_SCORE, Results
from muntin.evaluation.training_log import VALIDATION_AP_KEYS, VALIDATION_POINT_ERROR_KEY
from muntin.io.images import read_image
from muntin.model import Canvas
from muntin.model.detector import Detector
from muntin.model.letterbox import letterbox_image
from muntin.structures.detections import Detections
from muntin.training.batch_norm import recalibrate_batch_norm
from muntin.training.hardware import Hardware
from muntin.training.metrics_log import STEPS_PER_RECORD

MAX_TIME_FRACTION = 0.035
"""The fraction of the training time for validation. The rest of the 5% is for reading images and the final score."""
MIN_INTERVAL_STEPS = 50

_INPUT_PIXEL_COST = 0.5
_POSTPROCESSING_COST = 40_000  # For post-processing and scoring one image or tile.
_MAX_VALIDATION_COST = 60_000_000
_MIN_VALIDATION_COUNT = 4
_MIN_IMAGE_COUNT = 8


class _PreloadedImage(NamedTuple):
    size: Tensor
    """[2]: the width and height of the original image."""
    inputs: list[tuple[Tensor, Canvas]]
    """Its letterboxed uint8 pixels for each canvas of the window."""


class Validator:
    """Scores a detector on a fixed sample of the validation images.

    Args:
        detector: The detector whose network is being trained.
        dataset: The validation images.
        step_count: The approximate length of the training.
        step_pixels: The number of pixels in one training batch.
        recalibration_batches: Images on which BatchNorm is recalibrated before scoring, as it is after the last step.
        max_interval: The most steps between validations, even if they then exceed their fraction of the time.
    """

    def __init__(
        self,
        detector: Detector,
        dataset: Dataset,
        step_count: int,
        step_pixels: float,
        recalibration_batches: Sequence[Tensor] = (),
        max_interval: int | None = None,
    ) -> None:
        self._detector = detector
        self._recalibration_batches = recalibration_batches
        self._preloaded_images: list[_PreloadedImage] = []

        allowed_cost_per_step = MAX_TIME_FRACTION * step_pixels
        images, cost = self._select_images(dataset, allowed_cost_per_step * step_count / _MIN_VALIDATION_COUNT)
        self.dataset = replace(dataset, images=images)
        """The images that are scored."""

        min_interval = max(MIN_INTERVAL_STEPS, cost / allowed_cost_per_step)
        interval = STEPS_PER_RECORD * math.ceil(min_interval / STEPS_PER_RECORD)
        self.interval = min(interval, max_interval) if max_interval else interval
        """The number of steps from one validation to the next."""

    def preload_images(self) -> None:
        """Read and letterbox the images. Called before the first step, so a file deleted later stops no training."""
        for image in self.dataset.images:
            pixels = torch.from_numpy(np.array(read_image(image.path, self.dataset.task.pixel_mapping)))
            height, width = pixels.shape[:2]
            size = torch.tensor([width, height])
            canvases = self._detector.plan_canvases(size)
            inputs = [(letterbox_image(pixels, canvas).byte(), canvas) for canvas in canvases]
            self._preloaded_images.append(_PreloadedImage(size, inputs))

    @torch.no_grad()
    def compute_scores(self, hardware: Hardware) -> dict[str, float]:
        """Run the network as it is now on `hardware`, and return its metrics by their names in the log."""
        with hardware.autocast():
            recalibrate_batch_norm(self._detector.network, map(hardware.move_images, self._recalibration_batches))
        results = Results(self.dataset, [self._detect_objects(image, hardware) for image in self._preloaded_images])
        metrics = results.average_precision.compute_metrics()
        if results.has_points:
            metrics = metrics | compute_point_metrics(results)
        scores = {}
        for key in (*VALIDATION_AP_KEYS, VALIDATION_POINT_ERROR_KEY):
            value = metrics.get(key.removeprefix("val_"))
            if value is not None:
                scores[key] = value
        return scores

    def _select_images(self, dataset: Dataset, cost_budget: float) -> tuple[list[LabelledImage], float]:
        """Return a fixed random sample of `dataset` that fits `cost_budget`, and the cost of one validation on it.

        The sample may exceed `cost_budget` to reach `_MIN_IMAGE_COUNT`, but never exceeds `_MAX_VALIDATION_COST`.
        """
        images: list[LabelledImage] = []
        cost = _INPUT_PIXEL_COST * sum(batch[:, 0].numel() for batch in self._recalibration_batches)
        for image in shuffle_images(dataset.images):
            cost_with_image = cost + self._estimate_image_cost(image)
            exceeds_budget = cost_with_image > cost_budget and len(images) >= _MIN_IMAGE_COUNT
            if exceeds_budget or cost_with_image > _MAX_VALIDATION_COST:
                break
            images.append(image)
            cost = cost_with_image
        return images, cost

    def _estimate_image_cost(self, image: LabelledImage) -> float:
        """Estimate the cost of detecting and scoring the objects in `image`."""
        crop_size = self._detector.window.crop
        pixel_count = 0
        for canvas in self._detector.plan_canvases(torch.tensor(image.size)):
            pixel_count += len(canvas.origins) * crop_size**2 if crop_size else int(canvas.padded_size.prod())
        view_count = 2 if self._detector.uses_mirror else 1
        tile_count = max(1, pixel_count / 512**2)
        return _INPUT_PIXEL_COST * pixel_count * view_count + _POSTPROCESSING_COST * tile_count

    def _detect_objects(self, image: _PreloadedImage, hardware: Hardware) -> Detections:
        """Run the network on `hardware`, and post-process its outputs on the CPU at the evaluation threshold."""
        detector = self._detector
        with hardware.autocast():
            raw_outputs = [detector.run_canvas(hardware.move_images(pixels), canvas) for pixels, canvas in image.inputs]
        tiles = detector.decode_tiles(image.size, [canvas_outputs.cpu() for canvas_outputs in raw_outputs])
        thresholds = torch.full_like(detector.thresholds, EVALUATION_MIN_SCORE)
        outputs = detector.postprocess_tiles(image.size, tiles, thresholds)
        arrays = {name: tensor.numpy() for name, tensor in outputs.items()}
        return Detections.from_outputs(arrays, detector.task.classes)
