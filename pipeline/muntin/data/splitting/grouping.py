"""Grouping the images that must stay in one split: copies, near-duplicates and neighbouring frames."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from muntin.data.image_index import (
    BoolArray,
    ImageIndex,
    find_connected_components,
    get_match_pairs,
    is_near_duplicate,
)
from muntin.data.image_record import ImageIdentity
from muntin.data.nearest_neighbours import IndexArray
from muntin.data.samples import LabelledImage, get_identities
from muntin.data.thumbnails import normalise_thumbnails, stack_thumbnails

_NEXT_FRAME_CORRELATION = 0.9  # Between consecutive files of a numbered sequence.
_SAME_SCENE_CORRELATION = 0.7  # Between a fixed camera's frames.
_MAX_GROUP_FRACTION = 0.25
_MAX_SQUARED_DISTANCE_RATIO = 0.25
_BLOCK_COUNT = 2
_DEFAULT_HOLDOUT_FRACTION = 0.1


class ImageGroups:
    """The groups of similar `images`, for a split that holds out `target_count` of them.

    A scene is a connected set of near-duplicates and consecutive frames. One that is too large to hold out whole is a
    video, and is divided into blocks.
    """

    def __init__(self, images: Sequence[LabelledImage], target_count: int) -> None:
        identities = get_identities(images)
        vectors = normalise_thumbnails(stack_thumbnails(identities))
        matches = ImageIndex(identities).find_internal_matches()
        self._block_size = max(1, target_count // _BLOCK_COUNT)
        self._copy_pairs = get_match_pairs(matches[matches["is_copy"]])
        self._name_order = _argsort_by_name(images)
        if _is_fixed_camera(vectors):
            self._scene_ids = np.zeros(len(images), np.intp)
        else:
            near_duplicate_pairs = get_match_pairs(matches[is_near_duplicate(matches)])
            consecutive_pairs = self._find_consecutive_frames(identities, vectors)
            scene_pairs = np.concatenate([near_duplicate_pairs, consecutive_pairs])
            self._scene_ids = find_connected_components(len(images), scene_pairs)
        max_group_size = max(_MAX_GROUP_FRACTION * len(images), 2 * target_count, 2)
        self.is_video_frame: BoolArray = np.bincount(self._scene_ids)[self._scene_ids] > max_group_size

    def assign_ids(self, is_pinned: BoolArray) -> IndexArray:
        """Return a group id for each image.

        A video's frames form blocks of consecutive ones, which exclude those whose split `is_pinned` already.
        """
        image_count = len(self._scene_ids)
        scene_pairs = np.column_stack([self._scene_ids, np.arange(image_count)])
        pairs = [self._copy_pairs, scene_pairs[~self.is_video_frame]]
        is_unpinned_frame = self.is_video_frame & ~is_pinned
        unpinned_frames = self._name_order[is_unpinned_frame[self._name_order]]
        for scene_id in np.unique(self._scene_ids[unpinned_frames]):
            frames = unpinned_frames[self._scene_ids[unpinned_frames] == scene_id]
            block_starts = np.arange(len(frames)) // self._block_size * self._block_size
            pairs.append(np.column_stack([frames[block_starts], frames]))
        return find_connected_components(image_count, np.concatenate(pairs))

    def _find_consecutive_frames(self, identities: list[ImageIdentity], vectors: NDArray[Any]) -> IndexArray:
        """Return [n, 2] pairs of images that are adjacent in one numbered sequence, and whose `vectors` correlate."""
        earlier_indices = self._name_order[:-1]
        later_indices = self._name_order[1:]
        sequence_digests = np.array([identity.sequence_digest for identity in identities])
        is_same_sequence = sequence_digests[earlier_indices] == sequence_digests[later_indices]
        correlations = np.einsum("ij,ij->i", vectors[earlier_indices], vectors[later_indices])
        is_consecutive = is_same_sequence & (correlations > _NEXT_FRAME_CORRELATION)
        return np.column_stack([earlier_indices[is_consecutive], later_indices[is_consecutive]])


def group_images(images: list[LabelledImage]) -> IndexArray:
    """Return a group id for each of `images`, which copies, near-duplicates and neighbouring frames share."""
    if not images:
        return np.zeros(0, np.intp)
    groups = ImageGroups(images, target_count=round(_DEFAULT_HOLDOUT_FRACTION * len(images)))
    return groups.assign_ids(is_pinned=np.zeros(len(images), bool))


def find_earlier_neighbours(
    new_images: Sequence[ImageIdentity], is_video_frame: BoolArray, earlier_images: Sequence[ImageIdentity]
) -> IndexArray:
    """Return [n, 2] pairs of an index into `new_images` and one into `earlier_images` that must share a split.

    `is_video_frame` has an entry for each of `new_images`.
    """
    matches = ImageIndex(earlier_images).find_matches(new_images)
    internal_matches = ImageIndex(new_images).find_internal_matches()
    internal_matches = internal_matches[~internal_matches["is_copy"]]
    best_internal_correlations = np.zeros(len(new_images))
    np.maximum.at(best_internal_correlations, internal_matches["query"], internal_matches["correlation"])
    # All frames of a fixed camera are near-duplicates. A neighbour is far closer than any of the new frames is.
    max_distances = _MAX_SQUARED_DISTANCE_RATIO * (1 - best_internal_correlations[matches["query"]])
    is_closest = 1 - matches["correlation"] < np.minimum(max_distances, 1 - _NEXT_FRAME_CORRELATION)
    is_neighbour = is_closest | (is_near_duplicate(matches) & ~is_video_frame[matches["query"]])
    similar_pairs = get_match_pairs(matches[is_neighbour])
    return np.concatenate([similar_pairs, _find_neighbours_by_number(new_images, earlier_images)])


class _FrameSequence(NamedTuple):
    """The images whose file names differ only in their last number, in ascending order of that number."""

    frame_numbers: list[int]
    image_indices: list[int]


def _find_neighbours_by_number(
    new_images: Sequence[ImageIdentity], earlier_images: Sequence[ImageIdentity]
) -> IndexArray:
    """Return [n, 2] pairs of indices into `new_images` and `earlier_images`: near in number, and of one scene."""
    new_sequences = _group_by_sequence(new_images)
    pairs_by_sequence = [np.zeros((0, 2), np.intp)]
    for sequence_digest, earlier_sequence in _group_by_sequence(earlier_images).items():
        if sequence_digest in new_sequences:
            pairs_by_sequence.append(_pair_nearest_frames(new_sequences[sequence_digest], earlier_sequence))
    pairs = np.concatenate(pairs_by_sequence)
    new_vectors = normalise_thumbnails(stack_thumbnails(new_images)[pairs[:, 0]])
    earlier_vectors = normalise_thumbnails(stack_thumbnails(earlier_images)[pairs[:, 1]])
    is_same_scene: BoolArray = np.einsum("ij,ij->i", new_vectors, earlier_vectors) > _SAME_SCENE_CORRELATION
    return pairs[is_same_scene]


def _pair_nearest_frames(new_sequence: _FrameSequence, earlier_sequence: _FrameSequence) -> IndexArray:
    """Pair each frame of `new_sequence` with the nearest of `earlier_sequence`, up to the median gap between those."""
    earlier_numbers = np.array(earlier_sequence.frame_numbers)
    new_numbers = np.array(new_sequence.frame_numbers)
    gaps = np.diff(np.unique(earlier_numbers))
    max_gap = np.median(gaps) if len(gaps) else 1
    next_positions = np.searchsorted(earlier_numbers, new_numbers)
    positions = np.column_stack([next_positions - 1, next_positions]).clip(0, len(earlier_numbers) - 1)
    distances = abs(earlier_numbers[positions] - new_numbers[:, None])
    is_nearest = distances == distances.min(axis=1, keepdims=True)
    rows, columns = (is_nearest & (distances <= max_gap)).nonzero()
    new_indices = np.take(new_sequence.image_indices, rows)
    earlier_indices = np.take(earlier_sequence.image_indices, positions[rows, columns])
    return np.column_stack([new_indices, earlier_indices])


def _group_by_sequence(identities: Sequence[ImageIdentity]) -> dict[str, _FrameSequence]:
    """Return the numbered images among `identities`, by their sequence digest."""
    sequences = defaultdict[str, _FrameSequence](lambda: _FrameSequence([], []))
    for index, identity in sorted(enumerate(identities), key=lambda entry: entry[1].frame_number):
        if identity.frame_number >= 0:
            sequences[identity.sequence_digest].frame_numbers.append(identity.frame_number)
            sequences[identity.sequence_digest].image_indices.append(index)
    return sequences


def _is_fixed_camera(vectors: NDArray[Any]) -> bool:
    """Test whether most of the normalised thumbnails `vectors` correlate with their mean."""
    mean = vectors.mean(axis=0)
    return bool(np.median(vectors @ mean) > _SAME_SCENE_CORRELATION * np.linalg.norm(mean))


def _argsort_by_name(images: Sequence[LabelledImage]) -> IndexArray:
    """Return the indices of `images` in the natural order of their paths, in which 9 comes before 10."""
    names = [re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(image.path)) for image in images]
    return np.array(sorted(range(len(names)), key=names.__getitem__), np.intp)
