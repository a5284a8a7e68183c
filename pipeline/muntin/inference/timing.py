"""Measuring a model's latency and throughput."""

import time
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from statistics import median

from muntin.inference.loop import run_inference
from muntin.inference.model import Model, ParallelModel
from muntin.io.images import Pixels

_IMAGE_COUNT = 4
_ROUND_COUNT = 5
_SECONDS_PER_ROUND = 0.1


def measure_median_latencies(models: list[Model], paths: list[Path]) -> list[float]:
    """Return the median latency of each of `models`, in seconds, on the first few images in `paths`.

    The measurements are interleaved, so that a change in the machine's load affects all models equally.
    """
    images = [models[0].read_pixels(path) for path in paths[:_IMAGE_COUNT]]
    latencies_by_model: list[list[float]] = [[] for _ in models]
    for _ in range(_ROUND_COUNT):
        for model, latencies in zip(models, latencies_by_model, strict=True):
            latencies.extend(measure_latencies(model, images, _SECONDS_PER_ROUND))
    return [median(latencies) for latencies in latencies_by_model]


def measure_latencies(model: Model, images: list[Pixels], seconds: float) -> list[float]:
    """Cycle `model` through `images` for `seconds`, after a warm-up call, and return each call's seconds."""
    model(images[0])
    latencies = []
    for image in _cycle_until(images, time.perf_counter() + seconds):
        start_time = time.perf_counter()
        model(image)
        latencies.append(time.perf_counter() - start_time)
    return latencies


def measure_throughput(parallel_model: ParallelModel, images: list[Pixels], seconds: float) -> float:
    """Cycle all workers through `images` for `seconds`, after a warm-up call, and return the images per second."""
    model, worker_count = parallel_model
    model(images[0])
    start_time = time.perf_counter()
    results = run_inference(model, _cycle_until(images, start_time + seconds), worker_count=worker_count)
    image_count = sum(1 for _ in results)
    return image_count / (time.perf_counter() - start_time)


def _cycle_until(images: list[Pixels], end_time: float) -> Iterator[Pixels]:
    """Yield `images` cyclically until `time.perf_counter()` reaches `end_time`. At least one image is yielded."""
    for image in cycle(images):
        yield image
        if time.perf_counter() >= end_time:
            return
