"""The first release's choice of validation images.

Its runs stored no split, so this must keep giving the same result. It therefore shares no rule with `data.splitting`.
"""

import re
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from muntin.data.image_index import find_connected_components
from muntin.data.nearest_neighbours import IndexArray
from muntin.data.samples import Dataset, LabelledImage
from muntin.runs.legacy_records import compute_legacy_thumbnail
from muntin.utils.parallel import DECODE_THREAD_COUNT, map_in_threads

_THUMBNAIL_PIXELS = 256
_SAME_SCENE_CORRELATION = 0.7
_NEAR_DUPLICATE_CORRELATION = 0.98
_MAX_GROUP_FRACTION = 0.25
_HASH_COUNT = 12
_BITS_PER_HASH = 24
_MAX_NEIGHBOUR_GAP = 8


def select_legacy_training_images(data: Dataset, fraction: float, seed: int) -> list[LabelledImage]:
    """Return the images that remain after `fraction` of `data` is held out, at random from `seed`."""
    target_count = round(fraction * len(data.images))
    indices_by_group = defaultdict(list)
    for index, group_id in enumerate(_group_images(data.images, target_count).tolist()):
        indices_by_group[group_id].append(index)
    ordered_groups = list(indices_by_group.values())
    groups = [ordered_groups[index] for index in np.random.default_rng(seed).permutation(len(ordered_groups))]

    labels_by_image = [np.unique(image.objects.labels[~image.objects.ignored]) for image in data.images]
    class_counts_by_group = []
    for group in groups:
        group_labels = np.concatenate([labels_by_image[index] for index in group])
        class_counts_by_group.append(np.unique(group_labels, return_counts=True))
    total_counts = np.bincount(np.concatenate(labels_by_image), minlength=len(data.task.classes))
    quotas = total_counts // 2
    held_out_indices: set[int] = set()

    def try_hold_out(group_index: int, max_count: int) -> bool:
        """Hold out the group if it fits the class quotas and a total of `max_count` images."""
        group = groups[group_index]
        labels, image_counts = class_counts_by_group[group_index]
        is_too_large = len(held_out_indices) + len(group) > max_count
        if group[0] in held_out_indices or is_too_large or (image_counts > quotas[labels]).any():
            return False
        quotas[labels] -= image_counts
        held_out_indices.update(group)
        return True

    for label in total_counts.argsort().tolist():
        if quotas[label] != total_counts[label] // 2:
            continue
        for group_index, (labels, _) in enumerate(class_counts_by_group):
            if label in labels and try_hold_out(group_index, 2 * target_count):
                break
    for group_index in range(len(groups)):
        try_hold_out(group_index, target_count)
    return [image for index, image in enumerate(data.images) if index not in held_out_indices]


def _group_images(images: list[LabelledImage], target_count: int) -> IndexArray:
    """Return a group id for each of `images`. A group that is too large for `target_count` is divided into blocks."""
    image_count = len(images)
    thumbnails = map_in_threads(compute_legacy_thumbnail, (image.path for image in images), DECODE_THREAD_COUNT)
    vectors = np.frombuffer(b"".join(thumbnails), np.uint8).reshape(-1, _THUMBNAIL_PIXELS).astype(np.float32)
    vectors -= vectors.mean(axis=1, keepdims=True)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-6)
    names = [re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(image.path)) for image in images]
    name_order = np.array(sorted(range(image_count), key=names.__getitem__), np.intp)
    first_indices: dict[str, int] = {}
    originals = [first_indices.setdefault(image.identity.file_digest, index) for index, image in enumerate(images)]
    copy_pairs = np.column_stack([originals, np.arange(image_count)])

    mean = vectors.mean(axis=0)
    if np.median(vectors @ mean) > _SAME_SCENE_CORRELATION * np.linalg.norm(mean):
        scene_ids = np.zeros(image_count, np.intp)
    else:
        similar_pairs = _find_similar_pairs(vectors, name_order)
        scene_ids = find_connected_components(image_count, np.concatenate([*similar_pairs, copy_pairs]))
    is_oversized = np.bincount(scene_ids) > max(_MAX_GROUP_FRACTION * image_count, 2 * target_count, 2)
    pairs = [np.column_stack([scene_ids, np.arange(image_count)])[~is_oversized[scene_ids]]]
    block_size = max(1, target_count // 2)
    for scene_id in is_oversized.nonzero()[0]:
        frames = name_order[scene_ids[name_order] == scene_id]
        block_starts = np.arange(len(frames)) // block_size * block_size
        pairs.append(np.column_stack([frames[block_starts], frames]))
    return find_connected_components(image_count, np.concatenate([*pairs, copy_pairs]))


def _find_similar_pairs(vectors: NDArray[Any], name_order: IndexArray) -> list[IndexArray]:
    """Return [n, 2] arrays of correlated `vectors` that are close in `name_order` or in the order of a random hash."""
    orders = [name_order]
    hyperplanes = np.random.default_rng(0).standard_normal((_HASH_COUNT, _THUMBNAIL_PIXELS, _BITS_PER_HASH), np.float32)
    for normals in hyperplanes:
        hashes = (vectors @ normals > 0) @ 2 ** np.arange(_BITS_PER_HASH)
        orders.append(hashes.argsort(kind="stable"))
    pairs = []
    for order in orders:
        sorted_vectors = vectors[order]
        for gap in range(1, min(_MAX_NEIGHBOUR_GAP + 1, len(order))):
            correlations = np.einsum("ij,ij->i", sorted_vectors[:-gap], sorted_vectors[gap:])
            is_similar = correlations > _NEAR_DUPLICATE_CORRELATION
            pairs.append(np.column_stack([order[:-gap][is_similar], order[gap:][is_similar]]))
    return pairs
