"""The AP50 that each type of error costs, as TIDE defines it (Bolya et al., 2020)."""

import numpy as np

from muntin.evaluation.average_precision import compute_mean_precision, compute_precision_curves, rank_by_class
from muntin.evaluation.matching import Matching, MatchType, Outcomes
from muntin.structures import Array


def compute_error_costs(matching: Matching) -> dict[str, float]:
    """Return the AP50 that fixing only one type of error would add, by the name of that type."""
    is_scored = (matching.match_types != MatchType.IGNORED) & (matching.is_crowded | ~matching.is_over_cap)
    is_wrong_class = matching.match_types == MatchType.WRONG_CLASS
    is_badly_placed = matching.match_types == MatchType.BADLY_PLACED
    is_background = matching.match_types == MatchType.BACKGROUND

    # Of the errors about an unmatched object, only the one with the highest score can become its true positive.
    is_missed = np.ones(matching.object_count, bool)
    is_missed[matching.object_indices[matching.is_true_positive & is_scored]] = False
    is_about_missed = np.append(is_missed, False)[matching.object_indices]
    fixable_rows = matching.select_best_per_object((is_wrong_class | is_badly_placed) & is_scored & is_about_missed)
    is_missed[matching.object_indices[fixable_rows]] = False

    def compute_fixed_ap(is_error: Array, object_counts: Array) -> float:
        """Turn the fixable detections in the [N] mask `is_error` into true positives, and remove the others in it."""
        fixed_rows = fixable_rows[is_error[fixable_rows]]
        labels = matching.labels.copy()
        labels[fixed_rows] = matching.object_labels[matching.object_indices[fixed_rows]]
        is_true_positive = matching.is_true_positive.copy()
        is_true_positive[fixed_rows] = True
        is_kept = is_scored & (is_true_positive | ~is_error)
        outcomes = Outcomes(is_true_positive[:, None], np.zeros((len(labels), 1), bool), object_counts)
        rankings = rank_by_class(labels, matching.scores, is_kept, matching.class_count)
        return compute_mean_precision(compute_precision_curves(outcomes, rankings)) or 0.0

    no_errors = np.zeros(len(is_scored), bool)
    all_counts = matching.count_objects_by_class()
    actual_ap = compute_fixed_ap(no_errors, all_counts)

    def compute_cost(is_error: Array, object_counts: Array = all_counts) -> float:
        return max(0.0, compute_fixed_ap(is_error, object_counts) - actual_ap)

    counts_without_missed = np.bincount(matching.object_labels[~is_missed], minlength=matching.class_count)
    # TIDE has a type of its own for a box that is both badly placed and of the wrong class.
    is_double_error = is_background & matching.is_near_other_class
    return {
        "missed": compute_cost(no_errors, counts_without_missed),
        "background": compute_cost(is_background & ~is_double_error) + compute_cost(is_double_error),
        "wrong_class": compute_cost(is_wrong_class),
        "badly_placed": compute_cost(is_badly_placed),
        "duplicate": compute_cost(matching.match_types == MatchType.DUPLICATE),
    }
