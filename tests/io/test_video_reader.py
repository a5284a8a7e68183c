import errno
from itertools import islice

import av
import numpy as np
import pytest
from PIL import Image

from muntin.io.video import VideoReader, open_video
from muntin.io.video_errors import CameraTimeoutError, DamagedVideoError, TruncatedVideoError, UnreadableVideoError
from muntin.io.video_sources import VideoSource, parse_video_file
from muntin.utils.errors import UnreadableImageError
from support.blobs import draw_blob_image
from support.files import write_video
from support.predictions import TWO_BLOB_IMAGE


def iterate_frames(path):
    with open_video(parse_video_file(str(path))) as reader:
        yield from reader


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("rotation", [0, 90, 180, -90])
def test_display_matrix_is_applied(tmp_path, rotation, mirror):
    stored_image = TWO_BLOB_IMAGE.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if mirror else TWO_BLOB_IMAGE
    stored_image = stored_image.rotate(-rotation, expand=True)
    (frame,) = iterate_frames(write_video(tmp_path / "a.mov", [stored_image], rotation=rotation, mirror=mirror))
    np.testing.assert_array_equal(frame.pixels, TWO_BLOB_IMAGE)


def test_tags_that_are_not_utf_8_are_tolerated(tmp_path):
    path = write_video(tmp_path / "a.mkv", [TWO_BLOB_IMAGE] * 2)
    content = path.read_bytes()
    assert b"Lavf" in content
    path.write_bytes(content.replace(b"Lavf", b"Caf\xe9"))
    assert len(list(iterate_frames(path))) == 2


@pytest.mark.parametrize("name", ["a.avi", "a.asf", "a.h264", "a.ts", "a.flv", "a.mp4"])
def test_b_frames_do_not_reorder_timestamps(tmp_path, name):
    frame_count = 11
    with av.open(tmp_path / name, "w") as container:
        stream = container.add_stream("h264", 25, {"x264-params": "bframes=3:b-adapt=0"}, width=128, height=96)
        for index in range(frame_count):
            container.mux(stream.encode(av.VideoFrame.from_image(draw_blob_image([(0, 24 + 8 * index, 22, 14)]))))
        container.mux(stream.encode(None))
    with open_video(parse_video_file(str(tmp_path / name))) as reader:
        assert [frame.timestamp for frame in reader] == pytest.approx(np.arange(frame_count) / 25)
    assert reader.header_frame_count in (0, frame_count)


@pytest.mark.parametrize(
    ("name", "frame_count", "kept_fraction", "expected_count", "error_type"),
    [("a.mov", 10, 0.75, 7, DamagedVideoError), ("a.mkv", 40, 0.5, 19, TruncatedVideoError)],
)
def test_truncated_video_gives_its_frames_and_then_fails(
    tmp_path, name, frame_count, kept_fraction, expected_count, error_type
):
    path = write_video(tmp_path / name, [TWO_BLOB_IMAGE] * frame_count)
    path.write_bytes(path.read_bytes()[: int(kept_fraction * path.stat().st_size)])
    frames = iterate_frames(path)
    assert [frame.number for frame in islice(frames, expected_count)] == list(range(expected_count))
    with pytest.raises(error_type):
        next(frames)


def test_empty_file_missing_file_and_playlist_cannot_be_opened(tmp_path):
    write_video(tmp_path / "a.mkv", [TWO_BLOB_IMAGE])
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "playlist.avi").write_text("ffconcat version 1.0\nfile a.mkv\n")
    for name in ("empty.mp4", "missing.mp4", "playlist.avi"):
        with pytest.raises(UnreadableVideoError) as raised:
            next(iterate_frames(tmp_path / name))
        assert isinstance(raised.value, UnreadableImageError)
        assert raised.value.path == tmp_path / name
        assert isinstance(raised.value.__cause__, av.FFmpegError)
        assert raised.value.__cause__.strerror in str(raised.value)


class NonBlockingContainer:
    """A container that raises EAGAIN twice before each packet, as a macOS camera does, and always after the last."""

    def __init__(self, container, packet_count):
        self._container = container
        self._readiness = iter([False, False, True] * packet_count)

    def __getattr__(self, name):
        return getattr(self._container, name)

    def demux(self):
        packets = self._container.demux()
        while next(self._readiness, False):
            yield next(packets)
        raise av.error.BlockingIOError(errno.EAGAIN, "Resource temporarily unavailable")


def test_camera_is_polled_between_frames_until_the_timeout(tmp_path):
    path = write_video(tmp_path / "a.mkv", [TWO_BLOB_IMAGE] * 7)
    camera = VideoSource(path, "0", "avfoundation")
    with av.open(path) as container:
        frames = iter(VideoReader(NonBlockingContainer(container, 5), camera, is_live=True, timeout_seconds=0.5))
        assert [frame.timestamp for frame in islice(frames, 5)] == [0, 0.1, 0.2, 0.3, 0.4]
        with pytest.raises(CameraTimeoutError):
            next(frames)
