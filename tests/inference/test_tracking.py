import numpy as np
import pytest

import muntin
from muntin import Detections
from muntin.inference.tracking import InstanceTracker, MotionTracker
from muntin.utils.errors import InvalidArgumentError
from support.blobs import draw_blob_image
from support.files import write_video
from support.predictions import BLANK_IMAGE, load_shared_model, make_point_detections
from support.rotated_tracks import make_corners, make_rotated_detections
from support.structures import assert_same_detections

THRESHOLDS = np.array([0.5])


def test_motion_tracker_gives_each_box_in_a_crowd_a_stable_id():
    generator = np.random.default_rng(0)
    tracker = MotionTracker(30)
    positions = np.stack(np.meshgrid(np.arange(8), np.arange(8)), -1).reshape(-1, 2) * 50.0
    object_id_pairs = set()
    for _ in range(60):
        positions += np.add([6, 2], generator.normal(0, 0.5, positions.shape))
        visible_indices = generator.permutation(len(positions))[:58]
        boxes = np.float32(np.hstack([positions, positions + 12])[visible_indices])
        detections = tracker(Detections(boxes, np.ones(58, np.float32), generator.integers(2, size=58), ("a", "b")))
        assert len(set(detections.track_ids)) == 58
        assert detections[3].track_ids == detections.track_ids[3]
        object_id_pairs |= set(zip(visible_indices.tolist(), detections.track_ids.tolist(), strict=True))
    assert len(object_id_pairs) <= len(positions) + 2


def test_instance_ids_survive_absence_and_weak_detections_only_continue_tracks():
    tracker = InstanceTracker(2, THRESHOLDS)

    def assign_ids_by_x(*positions):
        detections = tracker(make_point_detections(*positions))
        return dict(zip(detections.landmarks[:, 0, 0].tolist(), detections.track_ids.tolist(), strict=True))

    assert assign_ids_by_x((500, 0.3)) == {}
    assert assign_ids_by_x((100, 0.9)) == {100: 1}
    assert assign_ids_by_x((300, 0.95), (100, 0.9), (700, 0.6)) == {100: 1, 300: 2}
    assert assign_ids_by_x((300, 0.9), (700, 0.4), (302, 0.3), (101, 0.1)) == {101: 1, 300: 2}
    assert all(assign_ids_by_x((300, 0.9)) == {300: 2} for _ in range(200))
    assert assign_ids_by_x((900, 0.99), (300, 0.9)) == {900: 1, 300: 2}


@pytest.mark.parametrize("instance_count", [2, 3, 5])
def test_new_instance_ids_follow_score_order(instance_count):
    detections = make_point_detections(*[(900 - 150 * index, 0.95 - 0.01 * index) for index in range(instance_count)])
    tracked = InstanceTracker(instance_count, THRESHOLDS)(detections)
    assert tracked.track_ids.tolist() == list(range(1, instance_count + 1))


def test_crossed_rotated_boxes_keep_their_ids():
    tracker = InstanceTracker(2, THRESHOLDS)
    rising, falling = make_corners(100, 45), make_corners(100, -45)
    assert tracker(make_rotated_detections(rising, falling)).track_ids.tolist() == [1, 2]
    assert tracker(make_rotated_detections(np.roll(falling, 1, 0), rising[::-1])).track_ids.tolist() == [2, 1]


def test_weak_parallel_neighbour_is_not_a_duplicate():
    tracker = InstanceTracker(2, THRESHOLDS)
    corners = make_corners(100, 45)
    neighbour = corners + np.array([13, -13])
    tracker(make_rotated_detections(corners, neighbour))
    assert tracker(make_rotated_detections(corners, neighbour, scores=[0.9, 0.2])).track_ids.tolist() == [1, 2]


def test_tracker_matches_predict_on_a_video_and_on_a_reused_buffer(trained, tmp_path):
    model = load_shared_model(trained.model)
    frames = [draw_blob_image([(0, 24 + 6 * index, 40, 14)]) for index in range(6)]

    def fill_one_buffer():
        buffer = np.array(BLANK_IMAGE)
        for frame in frames:
            np.copyto(buffer, frame)
            yield buffer

    tracker = muntin.Tracker(model, max_instances=1)
    expected_frames = [tracker(frame) for frame in frames]
    for source in (write_video(tmp_path / "a.mkv", frames), fill_one_buffer()):
        results = muntin.predict(model, source, max_instances=1)
        for number, ((_, actual), expected) in enumerate(zip(results, expected_frames, strict=True)):
            assert actual.frame == expected.frame == number
            assert expected.track_ids.tolist() == [1]
            assert_same_detections(actual.to_json(), expected.to_json())


@pytest.mark.parametrize(
    ("parameter", "value", "expected_text"),
    [
        ("model", "model.onnx", r"muntin\.Tracker.*Model.*str"),
        ("fps", None, "float"),
        ("fps", float("nan"), "nan"),
        ("fps", float("inf"), "inf"),
        ("max_instances", "2", "int"),
        ("max_instances", 0, "1000"),
        ("min_score", "0.5", "float"),
        ("min_score", 2, "2"),
    ],
)
def test_tracker_rejects_invalid_arguments(trained, parameter, value, expected_text):
    with pytest.raises(InvalidArgumentError, match=expected_text) as raised:
        muntin.Tracker(**{"model": load_shared_model(trained.model), parameter: value})
    assert raised.value.parameter == parameter
