"""Time the data loader alone, as it runs beside a GPU, and measure its memory on a dataset of any size.

    python benchmarks/loader.py LABELS [--images 100000]

The dataset's images are repeated up to that number. Memory is the proportional set size of all processes together.
"""

import argparse
import time
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from unittest.mock import patch

import psutil
import torch

from muntin.config.resolver import parse_overrides
from muntin.data import Dataset
from muntin.training.components import Components, build_components
from muntin.training.hardware import Hardware
from muntin.training.plan import plan_training

BATCH_SIZE = 64
WARMUP_BATCH_COUNT = 16
TIMED_BATCH_COUNT = 64


def repeat_images(dataset: Dataset, image_count: int) -> Dataset:
    """Return `dataset` with its images repeated up to `image_count`."""
    images = []
    for image in islice(cycle(dataset.images), image_count):
        # Indexing copies the arrays, so each repeat takes the memory of a distinct image's labels.
        images.append(replace(image, objects=image.objects[image.objects.labels >= 0]))
    return replace(dataset, images=images)


def measure_loader(components: Components, device: str) -> str:
    """Return the throughput and the memory of the loader for `device`, as text. "meta" stands in for a GPU."""
    batches = components.build_loader(Hardware(torch.device(device)), BATCH_SIZE).iterate_batches(0)
    for _ in range(WARMUP_BATCH_COUNT):
        next(batches)
    start_time = time.perf_counter()
    sample_count = sum(len(images) for images, _ in islice(batches, TIMED_BATCH_COUNT))
    samples_per_second = sample_count / (time.perf_counter() - start_time)
    main_process = psutil.Process()
    memory_bytes = sum(process.memory_full_info().pss for process in [main_process, *main_process.children()])
    return f"{samples_per_second:.0f} samples a second, {memory_bytes / 1e9:.1f} GB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--images", type=int)
    options = parser.parse_args()
    overrides = parse_overrides({"data.train": options.labels, "data.val_share": 0, "train.batch": BATCH_SIZE})
    plan = plan_training("detect", overrides)
    dataset = repeat_images(plan.training, options.images or len(plan.training.images))
    components = build_components(replace(plan, training=dataset))
    print(f"{len(dataset.images)} images, in batches of {BATCH_SIZE}")
    print("in the training's own thread:", measure_loader(components, "cpu"))
    with patch("muntin.training.prefetching.count_workers", return_value=0):
        print("in threads:", measure_loader(components, "meta"))
    print("in worker processes:", measure_loader(components, "meta"))


if __name__ == "__main__":
    main()
