"""The timestamps, bit depth and aspect ratio of decoded video."""

from fractions import Fraction

import av
import numpy as np
import pytest

import muntin
from muntin.io.timeline import Timeline
from muntin.io.video import open_video
from muntin.io.video_errors import DamagedVideoError
from muntin.io.video_sources import parse_video_file
from support.blobs import draw_blob_image
from support.model_files import copy_with_metadata
from support.structures import assert_same_detections

PIXELS = np.asarray(draw_blob_image([(0, 30, 40, 15), (1, 90, 50, 15)]))


def encode_video(path, frames, codec="h264", pixel_format="yuv420p", first_pts=0, rotation=0, **stream_settings):
    """Encode `frames` to `path` at 10 frames a second, and return `path`."""
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 10, width=frames[0].width, height=frames[0].height, **stream_settings)
        stream.codec_context.pix_fmt = pixel_format
        if rotation:
            stream.set_display_rotation(rotation)
        for index, frame in enumerate(frames):
            frame.pts = first_pts + index
            frame.time_base = Fraction(1, 10)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def make_frames(frame_count):
    return [av.VideoFrame.from_ndarray(np.roll(PIXELS, index, 1), "rgb24") for index in range(frame_count)]


def decode_video(path):
    with open_video(parse_video_file(str(path))) as video:
        return list(video)


@pytest.mark.parametrize(
    ("stored_times", "expected_times"),
    [
        ([50, 51, 55, 0, 1, 4], [0, 1, 5, 6, 7, 10]),
        ([0, 1, 1, 3, 4], [0, 1, 2, 3, 4]),
        ([10, 11, -90, 13, 14], [0, 1, 2, 3, 4]),
        ([None, None, 7, 9, None], [0, 1, 2, 4, 5]),
        ([0, 1, 95000, 95001], [0, 1, 2, 3]),
        ([0, 0, 0, 0], [0, 1, 2, 3]),
    ],
)
def test_timeline_increases_strictly(stored_times, expected_times):
    timeline = Timeline(Fraction(1), allows_discontinuities=True)
    actual_times = [timeline.advance(None if time is None else Fraction(time)) for time in stored_times]
    assert actual_times == expected_times


@pytest.mark.parametrize("first_pts", [0, 36_000])
@pytest.mark.parametrize(("suffix", "codec"), [("ts", "h264"), ("ts", "mpeg2video"), ("mpg", "mpeg2video")])
def test_concatenated_clips_give_every_frame_in_order(tmp_path, capsys, suffix, codec, first_pts):
    first = encode_video(tmp_path / f"first.{suffix}", make_frames(10), codec, first_pts=first_pts)
    second = encode_video(tmp_path / f"second.{suffix}", make_frames(10), codec)
    joined = tmp_path / f"joined.{suffix}"
    joined.write_bytes(first.read_bytes() + 2 * second.read_bytes())
    assert [frame.timestamp for frame in decode_video(joined)] == pytest.approx(np.arange(30) / 10)
    assert capsys.readouterr().err.count("discontinuity at frame 10") == 1


def test_lost_transport_packets_are_an_error(tmp_path):
    path = encode_video(tmp_path / "clip.ts", make_frames(30))
    with av.open(path) as container:
        offset = [packet.pos for packet in container.demux()][12]
    content = path.read_bytes()
    path.write_bytes(content[:offset] + content[offset + 188 :])
    with pytest.raises(DamagedVideoError):
        decode_video(path)


@pytest.mark.parametrize(("rotation", "expected"), [(0, Fraction(4, 3)), (90, Fraction(3, 4))])
def test_annotated_video_keeps_the_sample_aspect_ratio(trained, tmp_path, rotation, expected):
    path = encode_video(tmp_path / "clip.mp4", make_frames(2), rotation=rotation, sample_aspect_ratio=Fraction(4, 3))
    muntin.predict(trained.model, path, draw=tmp_path / "drawn")
    with av.open(tmp_path / "drawn/clip.mp4") as container:
        assert container.streams.video[0].sample_aspect_ratio == expected


@pytest.mark.parametrize(
    ("pixel_format", "bit_depth"),
    [("gray10le", 10), ("gray12le", 12), ("gray16le", 16), ("gbrp10le", 10), ("gbrp12le", 12), ("gbrp16le", 16)],
)
def test_levels_are_decoded_exactly(tmp_path, pixel_format, bit_depth):
    shape = (21, 35) if pixel_format.startswith("gray") else (21, 35, 3)
    levels = np.random.default_rng(0).integers(0, 2**bit_depth, shape, np.uint16)
    path = encode_video(tmp_path / "a.mkv", [av.VideoFrame.from_ndarray(levels, pixel_format)], "ffv1", pixel_format)
    (frame,) = decode_video(path)
    assert frame.bit_depth == bit_depth
    np.testing.assert_array_equal(frame.pixels, levels)


@pytest.mark.parametrize(("pixel_format", "min_level"), [("gbrp16le", 7000), ("gbrp12le", 2000), ("gbrp10le", 200)])
def test_high_bit_depth_video_uses_the_pixel_mapping_of_the_model(trained, tmp_path, pixel_format, min_level):
    model_path = copy_with_metadata(trained.model, tmp_path / "deep.onnx", range_16_bit=[min_level, min_level + 510])
    frame = av.VideoFrame.from_ndarray(min_level + 2 * PIXELS.astype(np.uint16), pixel_format)
    video_path = encode_video(tmp_path / "a.mkv", [frame], "ffv1", pixel_format)
    ((_, detections),) = muntin.predict(model_path, video_path)
    assert len(detections) == 2
    assert_same_detections(detections.to_json(), muntin.load(trained.model)(PIXELS).to_json())


@pytest.mark.parametrize("pixel_format", ["yuv420p10le", "yuv444p12le", "gray10le"])
def test_high_bit_depth_video_keeps_its_brightness_for_an_8_bit_model(trained, tmp_path, pixel_format):
    path = encode_video(tmp_path / "a.mkv", make_frames(1), "ffv1", pixel_format)
    (frame,) = decode_video(path)
    actual = muntin.load(trained.model).convert_video_frame(frame.pixels, frame.bit_depth, path)
    with av.open(path) as container:
        expected = next(container.decode()).to_ndarray(format="rgb24")
    assert np.abs(actual.astype(int) - expected).mean() < 1.5
