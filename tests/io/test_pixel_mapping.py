"""Mapping levels of any depth to 8 bits."""

import numpy as np
import pytest
from PIL import Image

import muntin
from muntin.io.pixel_mapping import describe_flattening
from muntin.runs.legacy_records import compute_legacy_thumbnail
from support.tiff_files import INFRARED, RGB, encode_five_bands, encode_tiff


@pytest.mark.parametrize(
    ("image_range", "level_range", "is_reported"),
    [
        ((0, 4080), (0, 65535), True),
        ((100, 900), (7000, 8000), True),
        ((0, 65535), (7000, 8000), True),
        ((0.0, 1.0), (0, 4095), True),
        ((6900, 8100), (7000, 8000), False),
        ((1000, 1020), (1000, 1255), False),
        ((7000, 7000), (7000, 8000), False),
    ],
)
def test_flattened_image_is_reported(image_range, level_range, is_reported):
    levels = np.linspace(*image_range, 200 * 300).reshape(200, 300).astype(type(image_range[0]))
    assert (describe_flattening(levels, level_range) is not None) == is_reported


def test_small_object_that_keeps_its_contrast_is_not_reported():
    levels = np.random.default_rng(0).integers(500, 900, (640, 640), np.uint16)
    levels[1::10, 1:41] = 30_000  # Between the sampled rows.
    assert describe_flattening(levels, (500, 30_000)) is None


@pytest.mark.parametrize(("dtype", "white"), [("uint16", 1023), ("uint16", 4095), ("int32", 255), ("float32", 1)])
def test_8_bit_model_infers_bit_depth_and_logs_it_once(trained, capsys, dtype, white):
    model = muntin.load(trained.model)
    levels = (RGB / 255 * white if white == 1 else np.round(RGB / 255 * white)).astype(dtype)
    for source in (encode_tiff(levels), levels):
        np.testing.assert_array_equal(model.read_pixels(source), RGB)
    assert capsys.readouterr().err.count(f"the range 0 to {white}") == 1


@pytest.mark.parametrize("bit_depth", [10, 12, 16])
def test_high_bit_depth_frame_maps_like_its_png(trained, capsys, bit_depth):
    model = muntin.load(trained.model)
    frame = RGB.astype(np.uint16) + 300
    model.metadata.range_16_bit = (300, 555)
    np.testing.assert_array_equal(model.convert_video_frame(frame, bit_depth, "a.mkv"), RGB)
    scale = 65535 / (2**bit_depth - 1)  # As FFmpeg extracts frames.
    model.metadata.range_16_bit = (round(300 * scale), round(555 * scale))
    np.testing.assert_array_equal(model.convert_video_frame(frame, bit_depth, "a.mkv"), RGB)
    assert capsys.readouterr().err == ""
    for _ in range(2):
        model.convert_video_frame(frame // 8, bit_depth, "a.mkv")
    assert capsys.readouterr().err.count("a.mkv: its levels are") == 1


def test_version_1_thumbnails_keep_pillow_decoding(tmp_path):
    """Version 1 clipped signed levels, did not invert 16-bit WhiteIsZero, and composited any fourth band."""
    grey = RGB[..., 0].astype(np.uint16) * 4
    signed = grey.astype(np.int16) - 500
    with_infrared = np.dstack([RGB, INFRARED])
    composited = Image.alpha_composite(Image.new("RGBA", (32, 18), "white"), Image.fromarray(with_infrared))
    for content, old_levels in [
        (encode_tiff(signed), signed.clip(0).astype(np.uint16)),
        (encode_tiff(grey, photometric="miniswhite"), grey),
        (encode_tiff(with_infrared, photometric="rgb"), np.asarray(composited.convert("RGB"))),
    ]:
        (tmp_path / "a.tif").write_bytes(content)
        assert compute_legacy_thumbnail(tmp_path / "a.tif") == compute_legacy_thumbnail(old_levels) != b""
    (tmp_path / "a.tif").write_bytes(encode_five_bands(RGB[..., 0] > 99))
    assert compute_legacy_thumbnail(tmp_path / "a.tif") == b""
