"""Selecting candidates for labelling."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from muntin.evaluation.active_learning import CandidateSelector
from muntin.evaluation.pick_candidates import PickCandidate
from support.evaluations import make_detections
from support.structures import make_task


def test_selector_is_bounded_and_prefers_uncertain_rare_and_novel_images():
    """Image 5 is labelled already, 11 looks like 10, and only 2500 is uncertain about the second class."""
    appearances = np.random.default_rng(0).random((3000, 8))
    appearances[11] = appearances[10]
    uncertainties = {5: [7, 0], 10: [8, 0], 11: [8, 0], 12: [7, 0], 2500: [0, 3]}
    selector = CandidateSelector(3)
    selector.labelled_appearances.append(appearances[5])
    for index, appearance in enumerate(appearances):
        uncertainty = np.array(uncertainties.get(index, [0.1, 0]))
        selector.add_candidate(PickCandidate(Path(), index, appearance, uncertainty, None))
    assert len(selector) < 1000
    assert {candidate.frame for candidate in selector.select_candidates()} in ({10, 12, 2500}, {11, 12, 2500})


def test_point_that_jumps_in_one_frame_is_counted():
    steady = make_detections(make_task(1, 2), [[0, 0, 100, 100]], landmarks=[[[20, 20, 1], [60, 60, 1]]])
    jumped = replace(steady, fields={"landmarks": np.float32([[[20, 21, 1], [60, 80, 1]]])})
    candidate = PickCandidate(Path(), 1, np.zeros(0), np.zeros(1), jumped)
    candidate.count_temporal_errors(steady, steady)
    assert (candidate.flicker_count, candidate.jump_count) == (0, 1)
    assert candidate.describe_reason() == "1 points jump"
