"""Active learning: selecting the unlabelled images that would improve a model most."""

import numpy as np

from muntin.data.image_index import ImageIndex, find_connected_components, get_match_pairs
from muntin.evaluation.pick_candidates import PickCandidate
from muntin.structures import Array

_MIN_RETAINED_COUNT = 500
_INITIAL_DISTANCE = 1e9
_RESERVED_FRACTION = 0.5  # Of the picks, which is divided equally among the sources.


class CandidateSelector:
    """A streaming selector of `count` candidates, whose memory does not grow with the number that are added."""

    def __init__(self, count: int) -> None:
        self.labelled_appearances: list[Array] = []
        """The appearances of images that are labelled already. Candidates that resemble them score less."""
        self._count = count
        self._retained_count = max(_MIN_RETAINED_COUNT, 2 * count)
        self._candidates: list[PickCandidate] = []

    def __len__(self) -> int:
        return len(self._candidates)

    def add_candidate(self, candidate: PickCandidate) -> None:
        """Add `candidate`. When the buffer is full, only its better half is retained."""
        self._candidates.append(candidate)
        if len(self._candidates) == 2 * self._retained_count:
            self._candidates = self._select_greedily(self._retained_count, np.arange(len(self._candidates)))

    def select_candidates(self) -> list[PickCandidate]:
        """Return the selection, best first. It has fewer than `count` if all other candidates are copies."""
        matches = ImageIndex(candidate.identity for candidate in self._candidates).find_internal_matches()
        copy_groups = find_connected_components(len(self._candidates), get_match_pairs(matches[matches["is_copy"]]))
        return self._select_greedily(self._count, copy_groups)

    def _select_greedily(self, count: int, copy_groups: Array) -> list[PickCandidate]:
        """Select up to `count` candidates, and at most one for each value of the [candidates] `copy_groups`.

        Each component of the utility has diminishing returns, an image that resembles a selected one scores less, and
        each source gets a minimum share.
        """
        if not self._candidates:
            return []
        appearances = np.array([candidate.appearance for candidate in self._candidates])
        utilities = np.array([candidate.utility for candidate in self._candidates])
        _, source_ids = np.unique([str(candidate.source) for candidate in self._candidates], return_inverse=True)
        source_count = source_ids.max() + 1
        quotas = np.full(source_count, max(1, int(_RESERVED_FRACTION * count / source_count)))
        labelled_distances = np.full(len(appearances), _INITIAL_DISTANCE)
        for appearance in self.labelled_appearances:
            labelled_distances = np.minimum(labelled_distances, np.linalg.norm(appearances - appearance, axis=1))
        # The factor is at least 1, because a failure on a familiar scene is still worth labelling.
        novelty_factors = 1 + _compute_novelty(labelled_distances)

        selected_distances = np.full(len(appearances), _INITIAL_DISTANCE)
        total_utility = np.ones(utilities.shape[1])
        selected: list[PickCandidate] = []
        while len(selected) < count and selected_distances.any():
            gains = (np.sqrt(total_utility + utilities) - np.sqrt(total_utility)).sum(1)
            scores = novelty_factors * _compute_novelty(selected_distances) * gains
            is_within_quota = (quotas[source_ids] > 0) & (selected_distances > 0)
            reserved_count = quotas[np.unique(source_ids[is_within_quota])].sum()
            if reserved_count >= count - len(selected):
                scores = np.where(is_within_quota, scores, -1)
            best_index = int(scores.argmax())
            selected.append(self._candidates[best_index])
            quotas[source_ids[best_index]] -= 1
            total_utility += utilities[best_index]
            distances = np.linalg.norm(appearances - appearances[best_index], axis=1)
            selected_distances = np.minimum(selected_distances, distances)
            selected_distances[copy_groups == copy_groups[best_index]] = 0
        return selected


def _compute_novelty(distances: Array) -> Array:
    """Map `distances` between appearances to the range 0 to 1. The median of the positive ones maps to 0.5."""
    median_distance = float(np.median(distances[distances > 0])) if distances.any() else 1.0
    return np.asarray(distances / (distances + median_distance))
