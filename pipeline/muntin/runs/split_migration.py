"""Recovering the split of a run of the first release, which stored none.

Its `data.json` lists the training images and then the validation images, so only the boundary has to be found.
"""

from dataclasses import replace
from pathlib import Path

from muntin.config.resolver import PipelineResolver
from muntin.data.reading.data_section import add_validation_labels, list_usable_images
from muntin.data.reading.joining import remap_classes
from muntin.data.reading.readers import read_labels
from muntin.runs.legacy_split import select_legacy_training_images
from muntin.runs.stored_split import ImageDigests, StoredSplit
from muntin.structures import Task
from muntin.utils.errors import MuntinError


def recover_split(
    digests: ImageDigests, threshold_image_count: int, resolver: PipelineResolver, task: Task
) -> StoredSplit:
    """Divide the paths of `digests` into training and validation images. If that fails, all count as trained on.

    Args:
        digests: The contents of the run's `data.json`.
        threshold_image_count: The number of images that chose the run's thresholds, or 0 if it has none.
        resolver: The run's pipeline.
        task: The run's task.
    """
    paths = list(digests)
    if threshold_image_count and resolver.pipeline.data.val is None:
        train_count = len(paths) - threshold_image_count
    else:
        try:
            train_count = _count_training_images(paths, resolver, task)
        except MuntinError:
            train_count = len(paths)
    return StoredSplit(paths[:train_count], paths[train_count:], digests, is_recovered=True)


def _count_training_images(paths: list[str], resolver: PipelineResolver, task: Task) -> int:
    """Repeat the first release's split on the labels. Return `len(paths)` if the result does not match `paths`."""
    section = resolver.pipeline.data
    if not isinstance(section.train, Path):
        return len(paths)
    labels = read_labels(section.train, resolver.registry, section.format, needs={})
    usable_images = list_usable_images(add_validation_labels(labels, section, resolver.registry))
    train_images = [image for image in usable_images if image.split_name == "train"]
    if len(train_images) == len(usable_images):
        data = remap_classes(replace(labels, images=train_images), task)
        train_images = select_legacy_training_images(data, section.val_share, resolver.pipeline.train.seed)
    else:  # That release trained on the training split even where it overlapped the validation split.
        test_paths = {image.path for image in labels.select_split("test")}
        train_images = [image for image in labels.select_split("train") if image.path not in test_paths]
    train_paths = [str(image.path) for image in train_images]
    has_new_images = not {str(image.path) for image in usable_images} <= set(paths)
    if has_new_images or train_paths != paths[: len(train_paths)]:
        return len(paths)
    return len(train_paths)
