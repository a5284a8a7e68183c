"""Image identity: which images are copies of each other, and which are near-duplicates.

Two images are copies if they have the same file or content digest, or the same Roboflow source, or if their thumbnails
agree in every pixel after a flip or a rotation by 90 degrees. A fixed camera's new frame is no copy of an old one:
it differs where an object moved, and it has the same encoding but other content.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import batched
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from muntin.data.image_record import ImageIdentity, identify_image
from muntin.data.nearest_neighbours import IndexArray, NeighbourSearch
from muntin.data.thumbnails import (
    compare_thumbnails,
    compute_flip_invariants,
    get_flip_permutations,
    normalise_thumbnails,
    stack_thumbnails,
)
from muntin.io.images import ImageSource
from muntin.utils.parallel import DECODE_THREAD_COUNT, map_in_threads

BoolArray = NDArray[np.bool_]

MATCH_DTYPE = np.dtype([("query", np.intp), ("indexed", np.intp), ("correlation", np.float32), ("is_copy", bool)])
"""A query's index, an indexed image's index, and the highest correlation of their thumbnails under any flip."""
NEAR_DUPLICATE_CORRELATION = 0.98

_CANDIDATE_COUNT = 9
_QUERY_BATCH_SIZE = 256
_EXACT_FLIP_CORRELATION = 0.998  # Without resizing, a flipped copy differs only by compression noise.
_STATIC_FRAME_COUNT = 3  # This many different frames with one thumbnail show that it cannot distinguish them.
_MAX_AUGMENTED_COPIES = 50  # Roboflow makes no more of one image, so a more frequent name belongs to several.


class _CopyCandidate(NamedTuple):
    """An indexed image whose thumbnail agrees with that of a query."""

    match_index: int
    flip_index: int
    """The symmetry under which they agree, as an index into `get_flip_permutations()`. 0 is the identity."""
    correlation: np.float32
    identity: ImageIdentity


class ImageIndex:
    """A set of images that can be searched for copies and near-duplicates, in O(log n) time a query."""

    def __init__(self, identities: Iterable[ImageIdentity] = ()) -> None:
        self.identities = list(identities)

    @classmethod
    def from_images(cls, images: Iterable[ImageSource]) -> Self:
        """Index `images`, which are paths, files' bytes, Pillow images or arrays."""
        return cls(map_in_threads(identify_image, images, DECODE_THREAD_COUNT))

    def contains_copy(self, image: ImageSource) -> bool:
        """Test whether `image` is an indexed image, possibly resized, stretched, recompressed or flipped."""
        return bool(self.find_copies([identify_image(image)])[0])

    def contains_near_duplicate(self, image: ImageSource) -> bool:
        """Test whether `image` is a copy, a slight crop, a colour variant or another frame of an indexed image."""
        matches = self.find_matches([identify_image(image)])
        return bool(is_near_duplicate(matches).any())

    def find_copies(self, queries: Sequence[ImageIdentity]) -> BoolArray:
        """Return, for each of `queries`, whether it is a copy of an indexed image."""
        matches = self.find_matches(queries)
        return mask_queries(matches[matches["is_copy"]], len(queries))

    def find_internal_matches(self) -> NDArray[Any]:
        """Return `MATCH_DTYPE` rows that match each indexed image with the most similar other ones."""
        matches = self.find_matches(self.identities)
        return np.compress(matches["query"] != matches["indexed"], matches)

    def find_matches(self, queries: Sequence[ImageIdentity]) -> NDArray[Any]:
        """Return `MATCH_DTYPE` rows for the few indexed images that are most similar to each of `queries`.

        Many copies of one image are therefore connected by a chain of matches, and not each with each.
        """
        matches = [np.zeros(0, MATCH_DTYPE)]
        if not self.identities:
            return matches[0]
        for batch_index, batch in enumerate(batched(queries, _QUERY_BATCH_SIZE, strict=False)):
            batch_matches = np.concatenate([self._match_digests(batch), self._match_thumbnails(batch)])
            batch_matches["query"] += batch_index * _QUERY_BATCH_SIZE
            matches.append(batch_matches)
        return np.concatenate(matches)

    @cached_property
    def _thumbnails(self) -> NDArray[np.uint8]:
        return stack_thumbnails(self.identities)

    @cached_property
    def _neighbour_search(self) -> NeighbourSearch:
        return NeighbourSearch(compute_flip_invariants(self._thumbnails))

    @cached_property
    def _first_index_by_digest(self) -> dict[str, int]:
        source_counts = Counter(identity.source_digest for identity in self.identities)
        first_indices: dict[str, int] = {}
        for index, identity in enumerate(self.identities):
            first_indices.setdefault(identity.file_digest, index)
            first_indices.setdefault(identity.content_digest, index)
            if source_counts[identity.source_digest] <= _MAX_AUGMENTED_COPIES:
                first_indices.setdefault(identity.source_digest, index)
        first_indices.pop("", None)  # An empty digest is unknown.
        return first_indices

    def _match_digests(self, queries: Sequence[ImageIdentity]) -> NDArray[Any]:
        """Match each of `queries` with the first indexed image of the same file, content or source digest."""
        rows = []
        for query_index, query in enumerate(queries):
            for digest in (query.file_digest, query.content_digest, query.source_digest):
                if digest in self._first_index_by_digest:
                    rows.append((query_index, self._first_index_by_digest[digest], 1.0, True))
        return np.array(list(dict.fromkeys(rows)), MATCH_DTYPE)

    def _match_thumbnails(self, queries: Sequence[ImageIdentity]) -> NDArray[Any]:
        """Match each of `queries` with the indexed images whose thumbnails are nearest, under any flip."""
        query_thumbnails = stack_thumbnails(queries)
        query_features = compute_flip_invariants(query_thumbnails)
        query_indices, image_indices = self._neighbour_search.find_nearest(query_features, _CANDIDATE_COUNT)
        permutations = get_flip_permutations()
        flipped_queries = normalise_thumbnails(query_thumbnails)[:, permutations].take(query_indices, axis=0)
        indexed_vectors = normalise_thumbnails(self._thumbnails[image_indices])
        correlations = (flipped_queries @ indexed_vectors[:, :, None])[:, :, 0]  # [matches, flips]
        matches = np.zeros(len(image_indices), MATCH_DTYPE)
        matches["query"] = query_indices
        matches["indexed"] = image_indices
        matches["correlation"] = correlations.max(axis=1)

        rows = is_near_duplicate(matches).nonzero()[0]
        query_levels = query_thumbnails[query_indices[rows]]
        indexed_levels = self._thumbnails[image_indices[rows]]
        # An image that also agrees without a flip is symmetric, and so gives no evidence of one.
        flip_indices = np.where(compare_thumbnails(query_levels, indexed_levels), 0, correlations[rows].argmax(axis=1))
        flipped_levels = np.take_along_axis(query_levels, permutations[flip_indices], axis=1)
        is_equal = compare_thumbnails(flipped_levels, indexed_levels)

        candidates_by_query = defaultdict(list)
        best_correlations = matches["correlation"]
        for row, flip_index in zip(rows[is_equal].tolist(), flip_indices[is_equal].tolist(), strict=True):
            candidate = _CopyCandidate(row, flip_index, best_correlations[row], self.identities[image_indices[row]])
            candidates_by_query[query_indices[row]].append(candidate)
        for query_index, candidates in candidates_by_query.items():
            matches["is_copy"][_select_copies(queries[query_index], candidates)] = True
        return matches


def is_near_duplicate(matches: NDArray[Any]) -> BoolArray:
    """Return, for each of `matches`, whether its images are near-duplicates or copies."""
    return np.asarray(matches["correlation"] > NEAR_DUPLICATE_CORRELATION)


def mask_queries(matches: NDArray[Any], query_count: int) -> BoolArray:
    """Return, for each of `query_count` queries, whether it has a row in `matches`."""
    return np.bincount(matches["query"], minlength=query_count) > 0


def get_match_pairs(matches: NDArray[Any]) -> IndexArray:
    """Return [n, 2]: the index of the query and that of the indexed image, for each of `matches`."""
    return np.column_stack([matches["query"], matches["indexed"]])


def find_connected_components(count: int, pairs: IndexArray) -> IndexArray:
    """Return, for each of `count` nodes, the lowest node that the [n, 2] edges `pairs` connect it to."""
    roots = np.arange(count)
    while True:
        pairs = pairs[roots[pairs[:, 0]] != roots[pairs[:, 1]]]
        if not len(pairs):
            return roots
        pair_roots = roots[pairs]
        np.minimum.at(roots, pair_roots.max(axis=1), pair_roots.min(axis=1))
        while (roots != roots[roots]).any():  # Path compression.
            roots = roots[roots]


def _select_copies(query: ImageIdentity, candidates: list[_CopyCandidate]) -> list[int]:
    """Return the match indices of those `candidates` that are copies of `query`, and not other frames of its camera."""
    contents_by_camera = defaultdict(set)
    for _, flip_index, _, identity in candidates:
        if identity.encoding_digest:
            contents_by_camera[flip_index, identity.encoding_digest].add(identity.content_digest)
    match_indices = []
    for match_index, flip_index, correlation, identity in candidates:
        has_same_encoding = bool(query.encoding_digest) and query.encoding_digest == identity.encoding_digest
        is_exact_flip = flip_index != 0 and correlation > _EXACT_FLIP_CORRELATION
        if has_same_encoding and not is_exact_flip:
            continue
        is_static_scene = len(contents_by_camera[flip_index, identity.encoding_digest]) >= _STATIC_FRAME_COUNT
        has_same_name = (
            query.sequence_digest == identity.sequence_digest and query.frame_number == identity.frame_number
        )
        if has_same_name or not is_static_scene:
            match_indices.append(match_index)
    return match_indices
