"""Holding out validation images, where the labels have no validation split."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import compress

import numpy as np

from muntin.data.image_index import BoolArray
from muntin.data.nearest_neighbours import IndexArray
from muntin.data.samples import Dataset, LabelledImage, get_identities, has_objects
from muntin.data.splitting.grouping import ImageGroups, find_earlier_neighbours
from muntin.data.splitting.history import SplitHistory


def hold_out_images(
    data: Dataset, fraction: float, seed: int, history: SplitHistory | None = None
) -> tuple[Dataset, Dataset]:
    """Split `data` into training images and about `fraction` of validation images, at random from `seed`.

    Each group of similar images stays in one split, and each class is in both if it can be. An image in `history`
    keeps its split, and its new neighbours join it. Model-labelled images are never held out.
    """
    if not fraction:
        return data, Dataset([], data.task)
    target_count = round(fraction * len(data.images))
    image_groups = ImageGroups(data.images, target_count)
    must_train, must_hold_out = _find_pinned_images(data.images, image_groups.is_video_frame, history or SplitHistory())
    group_ids = image_groups.assign_ids(must_train | must_hold_out)
    is_trained = np.isin(group_ids, group_ids[must_train])
    is_held_out = must_hold_out | (np.isin(group_ids, group_ids[must_hold_out]) & ~is_trained)
    if not has_objects(compress(data.images, ~is_held_out)):  # No other image can be trained on.
        is_held_out[:] = False

    is_pinned = is_trained | is_held_out
    unpinned_groups = [group for group in _shuffle_groups(group_ids, seed) if not is_pinned[group[0]]]
    _hold_out_groups(data, unpinned_groups, target_count, is_held_out)
    training = replace(data, images=list(compress(data.images, ~is_held_out)))
    validation = Dataset(list(compress(data.images, is_held_out)), data.task)
    return training, validation


def _shuffle_groups(group_ids: IndexArray, seed: int) -> list[list[int]]:
    """Return the image indices of each group in `group_ids`, with the groups in a random order from `seed`."""
    indices_by_group = defaultdict(list)
    for index, group_id in enumerate(group_ids.tolist()):
        indices_by_group[group_id].append(index)
    groups = list(indices_by_group.values())
    return [groups[index] for index in np.random.default_rng(seed).permutation(len(groups))]


def _find_pinned_images(
    images: list[LabelledImage], is_video_frame: BoolArray, history: SplitHistory
) -> tuple[BoolArray, BoolArray]:
    """Return which `images` must be trained on, and which held out, given `history`. Training takes precedence."""
    identities = get_identities(images)
    must_train = history.find_trained(images)
    must_hold_out = history.held_out.find_copies(identities)
    new_indices = (~must_train & ~must_hold_out).nonzero()[0]
    earlier_images = history.trained.identities + history.held_out.identities
    if earlier_images and len(new_indices):
        new_images = [identities[index] for index in new_indices]
        pairs = find_earlier_neighbours(new_images, is_video_frame[new_indices], earlier_images)
        has_trained_neighbour = pairs[:, 1] < len(history.trained.identities)
        must_train[new_indices[pairs[has_trained_neighbour, 0]]] = True
        must_hold_out[new_indices[pairs[~has_trained_neighbour, 0]]] = True
    must_train |= np.array([image.is_model_labelled for image in images], bool)
    return must_train, must_hold_out & ~must_train


def _hold_out_groups(data: Dataset, groups: list[list[int]], target_count: int, is_held_out: BoolArray) -> None:
    """Hold out whole groups: first one for each class, from the rarest, and then more up to `target_count` images.

    Args:
        groups: The candidates, in order of preference. Each is a list of indices into `data.images`.
        is_held_out: [images], updated in place.
    """
    labels_by_image = [np.unique(image.objects.labels[~image.objects.ignored]) for image in data.images]
    class_counts_by_group = []
    group_indices_by_label = defaultdict(list)
    for group_index, group in enumerate(groups):
        group_labels = np.concatenate([labels_by_image[index] for index in group])
        labels, image_counts = np.unique(group_labels, return_counts=True)
        class_counts_by_group.append((labels, image_counts))
        for label in labels.tolist():
            group_indices_by_label[label].append(group_index)

    total_counts = np.bincount(np.concatenate(labels_by_image), minlength=len(data.task.classes))
    quotas = total_counts // 2  # At least half of a class's images are trained on.
    for index in is_held_out.nonzero()[0]:
        quotas[labels_by_image[index]] -= 1
    held_out_count = int(is_held_out.sum())

    def hold_out_first_group(group_indices: Iterable[int], max_count: int) -> None:
        """Hold out the first of `group_indices` that fits the class quotas and a total of `max_count` images."""
        nonlocal held_out_count
        for group_index in group_indices:
            group = groups[group_index]
            labels, image_counts = class_counts_by_group[group_index]
            is_too_large = held_out_count + len(group) > max_count
            if is_held_out[group[0]] or is_too_large or (image_counts > quotas[labels]).any():
                continue
            quotas[labels] -= image_counts
            is_held_out[group] = True
            held_out_count += len(group)
            return

    for label in total_counts.argsort().tolist():
        is_class_held_out = quotas[label] != total_counts[label] // 2
        if not is_class_held_out:
            hold_out_first_group(group_indices_by_label[label], 2 * target_count)
    for group_index in range(len(groups)):
        hold_out_first_group([group_index], target_count)
    if target_count and not held_out_count:  # Every group is too large, so the smallest is held out.
        size_order = sorted(range(len(groups)), key=lambda group_index: len(groups[group_index]))
        hold_out_first_group(size_order, len(data.images) // 2)
