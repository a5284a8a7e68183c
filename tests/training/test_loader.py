import sys
from itertools import islice

import numpy as np
import pytest
import torch

from muntin.data import Sample
from muntin.training.hardware import Hardware
from muntin.training.loader import BatchLoader
from support.structures import make_objects, make_task

CPU = Hardware(torch.device("cpu"))
ACCELERATOR = Hardware(torch.device("meta"))


class SquareSource:
    """32 images whose pixels equal their index. Every eighth is larger than the others."""

    sizes = np.array([[96, 96] if index % 8 == 0 else [32, 32] for index in range(32)])

    def __getitem__(self, index):
        return Sample(np.full((*self.sizes[index], 3), index, np.uint8), make_objects([]))


def test_loader_buckets_samples_by_size_and_yields_each_once():
    loader = BatchLoader(SquareSource(), [], lambda size: size, CPU, task=make_task(), batch_size=4, seed=0)
    batches = [images for images, _ in islice(loader.iterate_batches(0), 8)]
    assert [images.shape[-1] for images in batches] == [32] * 7 + [96]
    sample_indices = torch.cat([images[:, 0, 0, 0] for images in batches])
    assert sorted(sample_indices.tolist()) == list(range(32))


@pytest.mark.parametrize(
    "worker_count", [0, pytest.param(2, marks=pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks"))]
)
@pytest.mark.parametrize("crop", [0, 32])
def test_prefetched_batches_equal_those_of_one_process(build_preset, monkeypatch, worker_count, crop):
    monkeypatch.setattr("muntin.data.sample_sources.CACHE_BYTES", 1)  # Every sample is read from disk.
    monkeypatch.setattr("muntin.training.prefetching.count_workers", lambda *_: worker_count)
    components = build_preset(**{"train.crop": crop})
    expected_batches = components.build_loader(CPU, 4).iterate_batches(3)
    actual_batches = components.build_loader(ACCELERATOR, 4).iterate_batches(3)
    for _ in range(30):  # This reaches the second group of each worker.
        expected_images, expected_targets = next(expected_batches)
        actual_images, actual_targets = next(actual_batches)
        assert torch.equal(actual_images, expected_images)
        torch.testing.assert_close(vars(actual_targets), vars(expected_targets), atol=0, rtol=0)
