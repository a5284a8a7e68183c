"""`muntin predict` on network streams, from servers on loopback."""

import os
import signal
import time
from itertools import islice

import pytest

import muntin
from muntin.inference.errors import UnsupportedInputError
from muntin.inference.tracking import Tracker
from support.files import write_video
from support.predictions import TWO_BLOB_IMAGE, load_shared_model, parse_json_lines
from support.stream_servers import CAMERA_PASSWORD, MjpegHandler, RtspHandler, encode_clip, serve_camera, serve_content


@pytest.fixture
def model(trained):
    return load_shared_model(trained.model)


@pytest.mark.parametrize("handler_class", [MjpegHandler, RtspHandler])
def test_slow_consumer_gets_the_newest_frames(model, handler_class):
    frames = []
    with serve_camera(handler_class, 400) as server:
        for _, detections in islice(muntin.predict(model, f"{server.url}/live"), 4):
            frames.append(detections)
            time.sleep(0.2)
    assert sorted(frames[-1].names) == ["disc", "鱼"]
    assert frames[-1].frame > 12
    assert frames[-1].timestamp > 0.5


def test_stream_is_reconnected_and_its_password_is_neither_printed_nor_stored(trained, tmp_path, monkeypatch, cli):
    assign_ids = Tracker.assign_ids

    def interrupt_second_connection(tracker, detections):
        if detections.frame > 25:
            os.kill(os.getpid(), signal.SIGINT)
        return assign_ids(tracker, detections)

    monkeypatch.setattr(Tracker, "assign_ids", interrupt_second_connection)
    with serve_camera(MjpegHandler, 20) as server:
        url = f"{server.url}/live?key={CAMERA_PASSWORD}"
        _, stdout, stderr = cli("predict", trained.model, url, "--track", "--draw", tmp_path)
    redacted_url = f"http://127.0.0.1:{server.server_address[1]}/live"
    assert {row["image"] for row in parse_json_lines(stdout)} == {redacted_url}
    assert server.connection_count > 1
    assert "Reconnecting" in stderr
    assert CAMERA_PASSWORD not in stdout + stderr
    assert [path.name for path in tmp_path.iterdir()] == ["stream.mp4"]


def test_failures_are_reported_without_the_password(trained, cli):
    with serve_camera(MjpegHandler, 5) as server:
        unauthorised = cli("predict", trained.model, server.url.replace(CAMERA_PASSWORD, f"{CAMERA_PASSWORD}@2"))
        disconnected = cli("predict", trained.model, server.url, "--reconnect", 0, "--format", "csv")
        wrong_command = cli("check", server.url)
    for status, stdout, stderr in (unauthorised, disconnected, wrong_command):
        assert status == 1
        assert CAMERA_PASSWORD not in stdout + stderr
    assert "401" in unauthorised[2]
    assert "\nhttp://127.0.0.1" in disconnected[1]
    assert " 0 seconds" in disconnected[2]


def test_recording_is_read_completely_and_once(model, tmp_path):
    content = write_video(tmp_path / "a.mkv", [TWO_BLOB_IMAGE] * 9).read_bytes()
    with serve_content(content, len(content)) as server:
        assert [detections.frame for _, detections in muntin.predict(model, f"{server.url}/a.mkv")] == list(range(9))


def test_live_source_before_another_input_is_rejected(model):
    with serve_content(encode_clip("mpegts")) as server:
        for name, expected_path in [(f"{server.url}/a?key=secret", f"{server.url}/a"), ("camera:977", "camera:977")]:
            with pytest.raises(UnsupportedInputError) as raised:
                muntin.predict(model, name, f"{server.url}/b")
            assert str(raised.value).startswith(f"{expected_path}: ")
            assert "secret" not in str(raised.value)


def test_urls_that_differ_only_in_their_query_get_a_file_each(model, tmp_path, capsys):
    content = encode_clip("mpegts")
    with serve_content(content, len(content)) as server:
        urls = [f"{server.url}/clip?key=secret{number}" for number in (1, 2)]
        muntin.predict(model, *urls, out=tmp_path, draw=tmp_path)
    assert "secret" not in capsys.readouterr().err
    for number in (1, 2):
        rows = parse_json_lines((tmp_path / f"stream-{number}.jsonl").read_text())
        assert [row["image"] for row in rows] == [f"{server.url}/clip ({number})"] * 10
        assert (tmp_path / f"stream-{number}.mp4").exists()
