from dataclasses import replace

import numpy as np
import pytest

import motion
from muntin.inference.smoothing import smooth_tracks
from muntin_plugins.rotated import CORNERS
from support.predictions import make_point_detections
from support.rotated_tracks import make_corners, make_rotated_detections


def smooth_frames(frames):
    return [detections for _, detections in smooth_tracks(enumerate(frames))]


def smooth_rotated_track(corner_arrays):
    """Smooth one track, with a random first corner and direction in each frame. None is a frame without the object."""
    generator = np.random.default_rng(0)
    frames = []
    for corners in corner_arrays:
        if corners is None:
            frames.append(make_rotated_detections())
        else:
            rolled_corners = np.roll(corners, generator.integers(4), 0)
            frames.append(make_rotated_detections(rolled_corners[:: generator.choice([1, -1])]))
    return smooth_frames(frames)


def list_smoothed_frames(frames):
    return [index for index, detections in enumerate(frames) if detections.smoothed[0, 0]]


def assert_same_rectangle(detections, expected_corners):
    distances = np.linalg.norm(detections.fields[CORNERS][0][:, None] - expected_corners, axis=-1)
    assert distances.min(0).max() < 0.01
    np.testing.assert_allclose(detections.boxes[0], [*expected_corners.min(0), *expected_corners.max(0)], atol=0.01)


def test_generated_motion_keeps_its_ids_and_loses_outliers_and_gaps():
    tracked, smoothed = motion.measure_generated_motion(400, 3, seed=0)
    assert tracked["switches"] == 0
    assert 0.01 < tracked["missing"] < 0.045
    assert tracked["over_10_px"] > 0.01
    assert smoothed["missing"] < 0.003
    assert smoothed["over_10_px"] < 0.003
    assert smoothed["error_px"] < 1.4


@pytest.mark.parametrize("outlier_frame", [3, 14, 24, 40])
def test_only_outliers_and_short_gaps_are_changed_and_marked(outlier_frame):
    short_gap = list(range(outlier_frame + 6, outlier_frame + 11))
    long_gap = list(range(outlier_frame + 20, outlier_frame + 26))
    frames = []
    for number in range(80):
        detections = replace(make_point_detections((5 * number, 0.9)), track_ids=np.array([4]), frame=number)
        frames.append(detections[:0] if number in short_gap + long_gap else detections)
    frames[outlier_frame].landmarks[0, 0, 1] += 50
    smoothed = smooth_frames(frames)
    assert [detections.frame for detections in smoothed if not len(detections)] == long_gap
    rows = {detections.frame: detections.to_json()[0] for detections in smoothed if len(detections)}
    assert [number for number, row in rows.items() if row["smoothed_box"]] == short_gap
    assert [number for number, row in rows.items() if row["smoothed_points"]] == [outlier_frame, *short_gap]
    positions = [row["landmarks"][0][:2] for row in rows.values()]
    np.testing.assert_allclose(positions, [[5 * number, 10] for number in rows], atol=1e-3)


@pytest.mark.parametrize(
    ("start_degrees", "end_degrees", "height"),
    [(0, 85, 16), (30, 60, 16), (170, 200, 16), (100, 20, 16), (35, 55, 50), (-40, 40, 16)],
)
def test_gap_is_filled_by_the_shortest_rotation(start_degrees, end_degrees, height):
    angles = np.interp(range(20), [7, 12], [start_degrees, end_degrees])
    expected = [make_corners(100 + 2 * index, degrees, height=height) for index, degrees in enumerate(angles)]
    smoothed = smooth_rotated_track([None if 8 <= index < 12 else corners for index, corners in enumerate(expected)])
    assert list_smoothed_frames(smoothed) == [8, 9, 10, 11]
    for detections, corners in zip(smoothed, expected, strict=True):
        assert_same_rectangle(detections, corners)


@pytest.mark.parametrize("height", [16, 50])
def test_angle_outlier_with_the_same_upright_box_is_removed(height):
    angles = [-25 if index == 6 else 25 for index in range(14)]
    smoothed = smooth_rotated_track([make_corners(100, degrees, height=height) for degrees in angles])
    assert list_smoothed_frames(smoothed) == [6]
    assert_same_rectangle(smoothed[6], make_corners(100, 25, height=height))


@pytest.mark.parametrize("degrees_per_frame", [1, 5, 15])
def test_steady_rotation_is_unchanged(degrees_per_frame):
    smoothed = smooth_rotated_track([make_corners(100, degrees_per_frame * index) for index in range(80)])
    assert not any(detections.smoothed.any() for detections in smoothed)


@pytest.mark.parametrize("false_frame_count", [1, 2, 6])
@pytest.mark.parametrize("gap_length", [1, 3, 5])
def test_gap_to_a_distant_false_detection_is_not_filled(gap_length, false_frame_count):
    positions = [100] * 8 + [None] * gap_length + [3100] * false_frame_count + [None] * gap_length + [100] * 8
    smoothed = smooth_rotated_track([None if x is None else make_corners(x, 0) for x in positions])
    left_edges = np.concatenate([detections.boxes[:, 0] for detections in smoothed])
    assert set(np.round(left_edges + 25).tolist()) <= {100, 3100}


def test_gap_in_fast_motion_is_filled():
    smoothed = smooth_rotated_track([None if 8 <= index < 12 else make_corners(100 * index, 0) for index in range(20)])
    assert_same_rectangle(smoothed[10], make_corners(1000, 0))


def test_keyboard_interrupt_flushes_the_buffer():
    def generate_frames():
        yield from ((index, make_rotated_detections(make_corners(100, 0))) for index in range(35))
        raise KeyboardInterrupt

    indices = []
    with pytest.raises(KeyboardInterrupt):
        indices.extend(index for index, _ in smooth_tracks(generate_frames()))
    assert indices == list(range(35))
