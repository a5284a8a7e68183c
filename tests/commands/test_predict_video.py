"""`muntin predict` on video files and cameras, and its files for analysis."""

import csv
import os
import signal
import struct
import sys
from io import StringIO

import av
import numpy as np
import pandas
import pytest
import sleap_io

import muntin
from muntin.inference.errors import FailedInputsError, UnsupportedInputError
from muntin.inference.tracking import Tracker
from muntin.io.video_sources import CAMERA_DRIVERS
from muntin.structures.drawing import get_palette_colour
from muntin.utils.errors import OutputExistsError
from support.blobs import BLOB_POINTS, compute_blob_points, draw_blob_image
from support.files import write_video
from support.model_files import copy_with_metadata
from support.paths import MUNTIN_COMMAND
from support.predictions import (
    BLANK_IMAGE,
    ONE_BLOB_IMAGE,
    TWO_BLOB_IMAGE,
    load_shared_model,
    parse_json_lines,
    write_stack,
)
from support.structures import assert_same_detections

# The objects in each frame: a disc and a square pass each other, and the square is absent from frames 3 and 4.
PASSING_OBJECTS = [
    [(0, 24 + 8 * index, 22, 14), (1, 104 - 8 * index, 72, 14)][: 1 if index in (3, 4) else 2] for index in range(11)
]
MOVING_DISC_FRAMES = [draw_blob_image([(0, 24 + 6 * index, 40, 14)]) for index in range(12)]


@pytest.fixture
def model(trained):
    return load_shared_model(trained.model)


@pytest.fixture(scope="module")
def single_object_model(trained, tmp_path_factory):
    """The trained model, marked as having seen one object in each image."""
    path = tmp_path_factory.mktemp("single_object") / "model.onnx"
    return load_shared_model(copy_with_metadata(trained.model, path, most_objects=1, skeleton=[[0, 1]]))


@pytest.fixture(scope="module")
def passing_video(tmp_path_factory):
    frames = [draw_blob_image(objects) for objects in PASSING_OBJECTS]
    return write_video(tmp_path_factory.mktemp("passing") / "passing.mkv", frames)


def test_every_decoded_frame_has_a_row_despite_a_wrong_header(trained, model, tmp_path, cli):
    images = [draw_blob_image([(0, 30 + index, 40, 15)]) if index % 3 else BLANK_IMAGE for index in range(12)]
    path = write_video(tmp_path / "données: 새.avi", images)
    content = bytearray(path.read_bytes())
    for chunk_id, offset in [(b"avih", 24), (b"strh", 40)]:
        struct.pack_into("<I", content, content.index(chunk_id) + offset, 10)
    path.write_bytes(content)
    with av.open(f"file:{path}") as container:
        assert container.streams.video[0].frames == 10
    status, stdout, stderr = cli("predict", trained.model, path)
    assert status == 0
    warning = stderr.partition(f"{path}: ")[2]
    assert " 10 " in warning
    assert " 12 " in warning
    for number, (row, image) in enumerate(zip(parse_json_lines(stdout), images, strict=True)):
        assert (row["image"], row["frame"], row["timestamp"]) == (str(path), number, number / 10)
        assert len(row["detections"]) == (1 if number % 3 else 0)
        assert_same_detections(row["detections"], model(image).to_json())


def test_uneven_timestamps_are_kept_and_start_at_zero(model, tmp_path):
    path = write_video(tmp_path / "uneven.mkv", [TWO_BLOB_IMAGE] * 4, times=[5, 5.1, 5.5, 5.53])
    results = muntin.predict(model, path, draw=tmp_path / "out")
    assert [detections.timestamp for _, detections in results] == [0, 0.1, 0.5, 0.53]
    with av.open(tmp_path / "out/uneven.mp4") as container:
        assert [frame.time for frame in container.decode()] == pytest.approx([0, 0.1, 0.5, 0.53])


def test_rotated_video_gives_upright_coordinates(model, tmp_path):
    path = write_video(tmp_path / "a.mov", [TWO_BLOB_IMAGE.rotate(-90, expand=True)], rotation=90)
    ((_, detections),) = muntin.predict(model, path)
    assert detections.image_size == TWO_BLOB_IMAGE.size
    assert_same_detections(detections.to_json(), model(TWO_BLOB_IMAGE).to_json())


@pytest.mark.parametrize("name", ["large.mkv", "large.png"])
def test_crop_gives_coordinates_of_the_whole_frame(trained, model, tmp_path, cli, capsys, name):
    path = tmp_path / name
    large_image = draw_blob_image([(0, 30, 30, 15)], (300, 200))
    large_image.paste(TWO_BLOB_IMAGE, (100, 50))
    if path.suffix == ".mkv":
        write_video(path, [large_image])
    else:
        large_image.save(path)
    expected = model(TWO_BLOB_IMAGE).to_json()
    for detection in expected:
        detection["box"] = np.add(detection["box"], [100, 50, 100, 50])
        detection["landmarks"] = np.add(detection["landmarks"], [100, 50, 0])
    (row,) = parse_json_lines(cli("predict", trained.model, path, "--crop", "100,50,228,146")[1])
    assert_same_detections(row["detections"], expected)
    with pytest.raises(FailedInputsError):
        next(muntin.predict(model, path, crop=(400, 0, 500, 50)))
    assert f"{path}: `crop` (400, 0, 500, 50)" in capsys.readouterr().err


def test_crop_with_three_numbers_is_rejected(trained, passing_video, cli):
    status, stdout, stderr = cli("predict", trained.model, passing_video, "--crop", "1,2,3")
    assert (status, stdout) == (1, "")
    assert " 4 " in stderr


def test_track_ids_survive_a_crossing_and_a_gap(model, passing_video):
    frames = [detections for _, detections in muntin.predict(model, passing_video, track=True)]
    assert [len(detections) for detections in frames] == [len(objects) for objects in PASSING_OBJECTS]
    label_id_pairs = set()
    for detections in frames:
        label_id_pairs.update(zip(detections.names, detections.track_ids.tolist(), strict=True))
    assert sorted(track_id for _, track_id in label_id_pairs) == [1, 2]


def test_csv_has_frame_timestamp_and_track_id(model, passing_video, capsys):
    muntin.predict(model, passing_video, format="csv", track=True)
    rows = list(csv.DictReader(StringIO(capsys.readouterr().out)))
    assert (len(rows), rows[-1]["frame"], rows[-1]["timestamp"]) == (20, "10", "1.0")
    assert {row["track_id"] for row in rows} == {"1", "2"}


def test_deeplabcut_for_several_objects_requires_tracking(model, passing_video, capsys):
    with pytest.raises(muntin.MuntinError, match="--track"):
        muntin.predict(model, passing_video, format="deeplabcut")
    assert capsys.readouterr().out == ""


def test_deeplabcut_has_columns_for_each_track(model, passing_video, capsys):
    muntin.predict(model, passing_video, format="deeplabcut", track=True)
    table = list(csv.reader(StringIO(capsys.readouterr().out)))
    assert [row[0] for row in table] == ["scorer", "individuals", "bodyparts", "coords", *map(str, range(11))]
    assert table[1][1:] == ["individual1"] * 6 + ["individual2"] * 6
    points = np.array([row[1:] for row in table[4:]], float).reshape(11, 2, 2, 3)
    disc_index, square_index = np.argsort(points[0, :, 0, 1])
    for frame_points, objects in zip(points, PASSING_OBJECTS, strict=True):
        expected = np.full((2, 2, 2), np.nan)
        expected[: len(objects)] = [compute_blob_points(x, y, radius) for _, x, y, radius in objects]
        np.testing.assert_allclose(frame_points[[disc_index, square_index], :, :2], expected, atol=4)


def test_deeplabcut_for_one_object_needs_no_tracking_and_keeps_empty_frames(single_object_model, tmp_path, capsys):
    path = write_video(tmp_path / "a.mkv", [ONE_BLOB_IMAGE, BLANK_IMAGE])
    muntin.predict(single_object_model, path, format="deeplabcut")
    table = list(csv.reader(StringIO(capsys.readouterr().out)))
    assert [row[0] for row in table] == ["scorer", "bodyparts", "coords", "0", "1"]
    assert [float(cell) for cell in table[3][1:3]] == pytest.approx([20, 40], abs=3)
    assert table[4][1:] == ["nan"] * 6


def test_smoothed_single_object_is_marked_in_csv_h5_and_slp(single_object_model, tmp_path):
    video_path = write_video(tmp_path / "a.mkv", [*MOVING_DISC_FRAMES[:5], BLANK_IMAGE, *MOVING_DISC_FRAMES[6:]])
    for format_name, name in [("deeplabcut", "a.csv"), ("deeplabcut", "a.h5"), ("sleap", "a.slp")]:
        muntin.predict(single_object_model, video_path, format=format_name, smooth=True, out=tmp_path / name)
    table = pandas.read_csv(tmp_path / "a.csv", header=[0, 1, 2], index_col=0)
    pandas.testing.assert_frame_equal(pandas.read_hdf(tmp_path / "a.h5", "df_with_missing"), table)
    assert table.columns.names == ["scorer", "bodyparts", "coords"]
    assert (table.iloc[:, 2] == 0.01).tolist() == [number == 5 for number in range(12)]
    assert table.iloc[5, 0] == pytest.approx(54 - 9.5, abs=3)
    labels = sleap_io.load_slp(str(tmp_path / "a.slp"), open_videos=False)
    assert (labels.skeleton.edge_names, len(labels.tracks)) == ([tuple(BLOB_POINTS)], 1)
    np.testing.assert_allclose([frame[0].numpy(scores=True).ravel() for frame in labels], table)


def test_several_videos_give_a_file_each_with_the_same_columns(model, tmp_path):
    videos = {"day1/a.mkv": [TWO_BLOB_IMAGE] * 2, "day2/a.mkv": [BLANK_IMAGE], "day2/b.mkv": MOVING_DISC_FRAMES[:3]}
    for name, frames in videos.items():
        (tmp_path / "videos" / name).parent.mkdir(parents=True, exist_ok=True)
        write_video(tmp_path / "videos" / name, frames)
    options = {"format": "deeplabcut", "max_instances": 2, "out": tmp_path / "out"}
    muntin.predict(model, tmp_path / "videos", **options)
    shapes = {
        path.name: pandas.read_csv(path, header=[0, 1, 2, 3], index_col=0).shape for path in options["out"].iterdir()
    }
    assert shapes == {"day1_a.csv": (2, 12), "day2_a.csv": (1, 12), "b.csv": (3, 12)}
    with pytest.raises(OutputExistsError):
        muntin.predict(model, tmp_path / "videos", **options)


def test_annotated_video_shows_the_boxes_and_overwrites_no_file(model, tmp_path):
    path = write_video(tmp_path / "a.mkv", [TWO_BLOB_IMAGE.resize((383, 287))] * 3)
    (tmp_path / "a.mp4").write_bytes(b"existing")
    *_, (_, detections) = muntin.predict(model, path, draw=tmp_path)
    with av.open(tmp_path / "a-2.mp4") as container:
        frames = [frame.to_ndarray(format="rgb24").astype(int) for frame in container.decode()]
    assert [frame.shape for frame in frames] == [(288, 384, 3)] * 3
    assert (tmp_path / "a.mp4").read_bytes() == b"existing"
    x1, _, x2, y2 = detections[detections.labels == 0].boxes[0].astype(int)
    bottom_edge_pixels = frames[-1][y2 - 3 : y2 + 3, (x1 + x2) // 2]
    assert np.abs(bottom_edge_pixels - get_palette_colour(0)).max(1).min() < 60


def test_truncated_video_gives_its_frames_and_the_next_input_continues(trained, passing_video, tmp_path, cli):
    path = write_video(tmp_path / "truncated.mov", [TWO_BLOB_IMAGE] * 10)
    path.write_bytes(path.read_bytes()[: int(0.75 * path.stat().st_size)])
    status, stdout, stderr = cli("predict", trained.model, path, passing_video)
    assert [row["frame"] for row in parse_json_lines(stdout)] == [*range(7), *range(11)]
    assert status == 1
    assert f"{path}: " in stderr


def test_unreadable_video_and_camera_are_logged_and_leave_no_drawing(model, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(CAMERA_DRIVERS, sys.platform, ("lavfi", "no_such_filter_{}"))
    (tmp_path / "empty.mp4").touch()
    with pytest.raises(FailedInputsError) as raised:
        next(muntin.predict(model, tmp_path / "empty.mp4", "camera:0", draw=tmp_path / "out"))
    assert raised.value.failure_count == 2
    video_line, camera_line = capsys.readouterr().err.splitlines()
    assert video_line.startswith(f"{tmp_path / 'empty.mp4'}: ")
    assert "camera" in camera_line.removeprefix("camera:0: ")
    assert camera_line.startswith("camera:0: ")
    assert not (tmp_path / "out").exists()


def test_input_that_the_options_do_not_support_is_rejected(model, passing_video, blobs):
    for inputs, options, expected_text in [
        ([passing_video], {"format": "coco"}, "coco.*jsonl"),
        ([passing_video] * 2, {"format": "deeplabcut", "track": True}, "deeplabcut.*--out"),
        ([blobs.with_name("0.png")], {"track": True}, "--track"),
    ]:
        with pytest.raises(UnsupportedInputError, match=expected_text):
            muntin.predict(model, *inputs, **options)


def observe_tracked_frames(monkeypatch, on_frame):
    """Call `on_frame` with the number of each frame that reaches a `Tracker`."""
    assign_ids = Tracker.assign_ids

    def observe_and_assign_ids(tracker, detections):
        on_frame(detections.frame)
        return assign_ids(tracker, detections)

    monkeypatch.setattr(Tracker, "assign_ids", observe_and_assign_ids)


@pytest.mark.parametrize("write_frames", [write_video, write_stack])
def test_sigint_writes_every_frame_that_was_detected(trained, tmp_path, monkeypatch, write_frames):
    path = write_frames(tmp_path / ("a.mkv" if write_frames is write_video else "a.tif"), [ONE_BLOB_IMAGE] * 45)
    tracked_numbers = []

    def record_and_interrupt(number):
        tracked_numbers.append(number)
        if number == 30:
            os.kill(os.getpid(), signal.SIGINT)

    observe_tracked_frames(monkeypatch, record_and_interrupt)
    output_path = tmp_path / "rows.jsonl"
    with pytest.raises(KeyboardInterrupt):
        muntin.predict(trained.model, path, smooth=True, max_instances=1, out=output_path, threads=2)
    assert 30 < len(tracked_numbers) < 45
    assert [row["frame"] for row in parse_json_lines(output_path.read_text())] == tracked_numbers


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_camera_runs_until_a_signal_and_leaves_complete_files(trained, tmp_path, monkeypatch, cli, signal_number):
    # FFmpeg's test pattern is an endless device, like a camera.
    monkeypatch.setitem(CAMERA_DRIVERS, sys.platform, ("lavfi", "testsrc=size=128x96:rate=25:n={}"))
    output_path = tmp_path / "rows.jsonl"

    def send_signal(number):
        if number == 5:
            assert list(tmp_path.glob(".rows.*.partial"))
            assert not output_path.exists()
            assert callable(signal.getsignal(signal_number))  # The default action would kill pytest.
            os.kill(os.getpid(), signal_number)

    observe_tracked_frames(monkeypatch, send_signal)
    status, _, _ = cli("predict", trained.model, "camera:0", "--track", "--out", output_path, "--draw", tmp_path)
    assert status == 130
    assert [row["frame"] for row in parse_json_lines(output_path.read_text())] == list(range(6))
    with av.open(tmp_path / "camera.mp4") as container:
        assert sum(1 for _ in container.decode()) == 6


@pytest.mark.slow
def test_memory_does_not_grow_with_the_video_length(trained, tmp_path):
    from interfaces import peak_megabytes

    images = [draw_blob_image(objects) for objects in PASSING_OBJECTS]
    options = ["--track", "--draw", tmp_path / "out", "--format", "deeplabcut"]
    peaks = []
    for repeat_count in (20, 248):
        path = write_video(tmp_path / f"{repeat_count}.mkv", images * repeat_count)
        peaks.append(peak_megabytes(*MUNTIN_COMMAND, "predict", trained.model, path, *options))
    assert peaks[1] < peaks[0] + 6  # That is 2.4 kB for each further frame, whose pixels take 37 kB.
