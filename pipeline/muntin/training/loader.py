"""Augmented batches, each a function of the seed and the step alone."""

from collections.abc import Callable, Generator, Iterator
from functools import lru_cache
from itertools import batched, count
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from muntin.data import PADDING, Augment, Objects, Sample, Task
from muntin.data.sample_sources import SampleSource
from muntin.model.targets import Targets
from muntin.structures import pad_and_stack
from muntin.training.hardware import Hardware
from muntin.training.prefetching import prefetch_items
from muntin.utils.errors import InvalidPipelineError

TrainingBatch = tuple[Tensor, Targets]
"""uint8 images [B, 3, H, W], padded as they are at prediction, and their objects."""

_BATCHES_PER_GROUP = 8
# These select independent random streams of one seed.
_SHUFFLE_STREAM = 0
_AUGMENTATION_STREAM = 1


class BatchLoader:
    """An endless, deterministic sequence of augmented batches.

    Args:
        source: The samples.
        augments: The augmentations, applied in order.
        compute_padded_size: Rounds a width and height, [2], up to a size that the network accepts.
        hardware: Selects this process's shard of each batch, and whether batches are prefetched.
        task: The task of the samples, whose field types collate their fields.
        batch_size: The number of samples in a batch, over all processes.
        seed: The seed of the order and the augmentation.
    """

    def __init__(
        self,
        source: SampleSource,
        augments: list[Augment],
        compute_padded_size: Callable[[Tensor], Tensor],
        hardware: Hardware,
        *,
        task: Task,
        batch_size: int,
        seed: int,
    ) -> None:
        if batch_size < hardware.world_size:
            raise InvalidPipelineError(
                f"`train.batch` must be at least the number of processes, {hardware.world_size}, got {batch_size}.",
                key="train.batch",
            )
        self._source = source
        self._augments = augments
        self._compute_padded_size = compute_padded_size
        self._hardware = hardware
        self._task = task
        self._batch_size = batch_size
        self._seed = seed
        self._get_epoch_order = lru_cache(maxsize=2)(self._compute_epoch_order)

    def iterate_batches(self, first_step: int) -> Generator[TrainingBatch]:
        """Yield this process's shard of the batch of each step from `first_step` on, without end."""
        group_index, skipped_count = divmod(first_step, _BATCHES_PER_GROUP)
        first_group = self._load_group(group_index)
        yield from first_group[skipped_count:]
        groups: Iterator[list[TrainingBatch]]
        if self._hardware.device.type == "cpu":  # The network already uses every core, so workers would not help.
            groups = map(self._load_group, count(group_index + 1))
        else:
            group_bytes = sum(images.nbytes for images, _ in first_group)
            groups = prefetch_items(self._load_group, group_index + 1, group_bytes, self._hardware)
        for group in groups:
            yield from group

    def _load_group(self, group_index: int) -> list[TrainingBatch]:
        """Load the batches of the consecutive steps of group `group_index`, with their samples bucketed by size.

        Without bucketing, one large sample in each batch would pad all the others to its size.
        """
        samples = []
        for step in range(group_index * _BATCHES_PER_GROUP, (group_index + 1) * _BATCHES_PER_GROUP):
            positions = range(step * self._batch_size, (step + 1) * self._batch_size)
            shard_positions = positions[self._hardware.rank :: self._hardware.world_size]
            samples += [self._load_augmented_sample(position) for position in shard_positions]
        samples.sort(key=lambda sample: max(sample.size))
        shard_size = len(samples) // _BATCHES_PER_GROUP
        return [self._collate_samples(shard) for shard in batched(samples, shard_size, strict=True)]

    def _collate_samples(self, samples: tuple[Sample, ...]) -> TrainingBatch:
        """Pad `samples` on the right and at the bottom to a common size, and stack them."""
        max_size = torch.tensor([sample.size for sample in samples]).amax(0)
        padded_width, padded_height = self._compute_padded_size(max_size).tolist()
        images = np.full((len(samples), padded_height, padded_width, 3), PADDING, np.uint8)
        for image, sample in zip(images, samples, strict=True):
            width, height = sample.size
            image[:height, :width] = sample.pixels
        targets = collate_targets([sample.objects for sample in samples], self._task)
        return torch.from_numpy(images).permute(0, 3, 1, 2), targets

    def _load_augmented_sample(self, position: int) -> Sample:
        """Load and augment the sample at `position`, which counts samples from the start of training."""
        sample_count = len(self._source.sizes)
        epoch, index = divmod(position, sample_count)
        rng = np.random.default_rng([self._seed, _AUGMENTATION_STREAM, position])

        def draw_random_sample() -> Sample:
            return self._source[int(rng.integers(sample_count))]

        sample = self._source[self._get_epoch_order(epoch)[index]]
        for augment in self._augments:
            sample = augment(sample, rng, draw_random_sample)
        return sample

    def _compute_epoch_order(self, epoch: int) -> list[int]:
        """Return the shuffled sample indices of `epoch`, sorted by aspect ratio within each group to reduce padding."""
        sizes = self._source.sizes
        order = np.random.default_rng([self._seed, _SHUFFLE_STREAM, epoch]).permutation(len(sizes))
        group_indices = np.arange(len(order)) // (_BATCHES_PER_GROUP * self._batch_size)
        aspect_ratios = sizes[order, 0] / sizes[order, 1]
        sorted_order: list[int] = order[np.lexsort((aspect_ratios, group_indices))].tolist()
        return sorted_order


def collate_targets(objects_by_image: list[Objects], task: Task | None = None) -> Targets:
    """Stack the objects of B images into tensors of shape [B, M, ...], where M is the most objects, and at least 1.

    Each field is collated by its type in `task`. Without `task`, all fields are padded with zeros.
    """
    slot_count = max(1, *map(len, objects_by_image))

    def stack_padded(arrays: list[NDArray[Any]]) -> Tensor:
        return torch.from_numpy(pad_and_stack(arrays, slot_count))

    fields = {}
    for name in objects_by_image[0].fields:
        collate_field = task.field_types[name].collate if task else pad_and_stack
        values_by_image = [objects.fields[name] for objects in objects_by_image]
        fields[name] = torch.from_numpy(collate_field(values_by_image, slot_count))
    return Targets(
        boxes=stack_padded([objects.boxes for objects in objects_by_image]),
        labels=stack_padded([objects.labels for objects in objects_by_image]),
        real=stack_padded([~objects.ignored for objects in objects_by_image]),
        ignored=stack_padded([objects.ignored for objects in objects_by_image]),
        fields=fields,
        class_only=stack_padded([objects.is_class_only for objects in objects_by_image]),
    )
