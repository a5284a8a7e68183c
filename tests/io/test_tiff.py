"""Reading TIFF files of any sample type, layout and number of bands."""

import subprocess
import sys
from io import BytesIO

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from muntin import UnreadableImageError
from muntin.data.image_record import scan_image
from muntin.io.errors import BandSelectionError, ImageTooLargeError
from muntin.io.images import read_image, read_raster, read_upright_size
from muntin.io.pixel_mapping import PixelMapping, compute_image_range
from muntin.io.stacks import read_first_page
from support.files import encode_image
from support.tiff_files import BANDS, INFRARED, RGB, encode_tiff, expand_grey

LEVEL_OFFSETS = {"uint16": 1000, "int16": -900, "uint32": 3 * 10**9, "int32": -(10**9), "float32": -0.5, "float64": 1e9}


@pytest.mark.parametrize("dtype", LEVEL_OFFSETS)
@pytest.mark.parametrize(
    "options",
    [{}, {"planar": True}, {"compression": "lzw", "byteorder": ">"}, {"compression": "zstd", "tile": (16, 16)}],
)
def test_every_sample_type_and_layout_gives_same_pixels_from_every_source(tmp_path, dtype, options):
    offset = LEVEL_OFFSETS[dtype]
    levels = (RGB.astype(float) + offset).astype(dtype)
    content = encode_tiff(levels, **options)
    (tmp_path / "a.tif").write_bytes(content)
    for source in (tmp_path / "a.tif", content, levels):
        np.testing.assert_array_equal(read_image(source, (offset, offset + 255)), RGB)
    assert scan_image(tmp_path / "a.tif").bit_range == (levels.min(), levels.max())


def test_undecoded_pillow_image_is_read_from_its_file():
    image = Image.open(BytesIO(encode_tiff(RGB.astype(np.uint16) + 1000, planar=True)))
    np.testing.assert_array_equal(read_image(image, (1000, 1255)), RGB)


@pytest.mark.parametrize(
    ("inverted", "options"),
    [
        (255 - RGB[..., 0], {}),
        (65535 - 257 * RGB[..., 0].astype(np.uint16), {}),
        (4095 - np.round(RGB[..., 0] / 255 * 4095).astype(np.uint16), {"bitspersample": 12}),
        (1 - RGB[..., 0] / np.float32(255), {}),
    ],
)
def test_white_is_zero_is_inverted_at_every_depth(inverted, options):
    content = encode_tiff(inverted, photometric="miniswhite", **options)
    np.testing.assert_array_equal(read_image(content), expand_grey(RGB[..., 0]))


@pytest.mark.parametrize("orientation", range(10))
def test_tiff_orientation_equals_pillow_png_orientation(tmp_path, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    expected = ImageOps.exif_transpose(Image.open(BytesIO(encode_image(Image.fromarray(RGB), "PNG", exif=exif))))
    (tmp_path / "a.tif").write_bytes(encode_tiff(RGB, extratags=[(274, "H", 1, orientation)]))
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), expected)
    assert read_upright_size(tmp_path / "a.tif") == scan_image(tmp_path / "a.tif").upright_size == expected.size


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("RGB", name) for name in ("raw", "tiff_lzw", "packbits", "tiff_adobe_deflate", "jpeg", "lzma", "zstd")]
    + [("L", "jpeg"), ("YCbCr", "jpeg"), ("1", "group3"), ("1", "group4"), ("P", "tiff_lzw"), ("CMYK", "raw")],
)
def test_ordinary_tiff_equals_pillow_decoding(mode, compression):
    content = encode_image(Image.fromarray(RGB).convert(mode), "TIFF", compression=compression)
    np.testing.assert_array_equal(read_image(content), Image.open(BytesIO(content)).convert("RGB"))


@pytest.mark.parametrize("extra_sample", ["unspecified", "unassalpha", "assocalpha"])
def test_infrared_band_is_never_composited(extra_sample):
    levels = np.dstack([RGB, INFRARED])
    levels[0, 0, 3] = 255  # One saturated pixel.
    content = encode_tiff(levels, photometric="rgb", extrasamples=[extra_sample])
    for source in (content, levels):
        np.testing.assert_array_equal(read_image(source), RGB)
        np.testing.assert_array_equal(read_image(source, PixelMapping(bands=(4, 1, 2))), levels[..., [3, 0, 1]])
    assert "4 bands" in read_first_page(content, PixelMapping()).notes[0].text


@pytest.mark.parametrize("extra_sample", ["unassalpha", "assocalpha"])
@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_alpha_band_is_composited_unless_selected(extra_sample, scale):
    translucent_red = 40 if extra_sample == "assocalpha" else 200
    levels = np.array([[[9, 9, 9, 255], [0, 0, 0, 0], [translucent_red, 0, 0, 51]]], np.uint8)
    content = encode_tiff(levels * scale, photometric="rgb", extrasamples=[extra_sample])
    assert read_image(content).tolist() == [[[9, 9, 9], [255, 255, 255], [244, 204, 204]]]
    np.testing.assert_array_equal(read_image(content, PixelMapping(bands=(4,))), expand_grey(levels[..., 3]))
    np.testing.assert_array_equal(read_image(content, PixelMapping((0, 65535), (3, 2, 1))), levels[..., 2::-1])


@pytest.mark.parametrize("planar", [False, True])
def test_bands_are_selected_by_number(planar):
    content = encode_tiff(BANDS, planar)
    for source in (content, BANDS):
        np.testing.assert_array_equal(read_image(source, PixelMapping(bands=(8, 2, 5))), BANDS[..., [7, 1, 4]])
        with pytest.raises(BandSelectionError, match="--bands") as raised:
            read_image(source)
        assert (raised.value.band_count, raised.value.bands) == (8, None)
        with pytest.raises(BandSelectionError) as raised:
            read_image(source, PixelMapping(bands=(9,)))
        assert (raised.value.band_count, raised.value.bands) == (8, (9,))


@pytest.mark.parametrize("band_count", [2, 3])
def test_up_to_three_grey_bands_are_all_read(band_count):
    content = encode_tiff(RGB[..., :band_count], planar=True, photometric="minisblack", compression="zlib")
    np.testing.assert_array_equal(read_image(content), RGB * (np.arange(3) < band_count))


@pytest.mark.parametrize(("dtype", "missing"), [("float32", np.nan), ("float32", -3.4028235e38), ("int16", -9999)])
def test_no_data_pixels_do_not_widen_range(dtype, missing):
    levels = (RGB[..., 0] + 500.0).astype(dtype)
    levels[:9] = missing
    content = encode_tiff(levels, extratags=[(42113, "s", 0, str(missing))])
    assert compute_image_range(read_raster(content).levels) == (levels[9:].min(), levels[9:].max())
    np.testing.assert_array_equal(read_image(content, (500, 755))[..., 0], np.where(levels >= 500, RGB[..., 0], 0))


def test_small_file_that_declares_gigabytes_of_bands_is_refused(tmp_path):
    (tmp_path / "a.tif").write_bytes(encode_tiff(BANDS.astype(np.float64)))
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        for name in ("ImageWidth", "ImageLength"):
            file.pages[0].tags[name].overwrite(10_000)
    with pytest.raises(ImageTooLargeError, match=r"6\.4 GB") as raised:
        read_image(tmp_path / "a.tif")
    assert (raised.value.size, raised.value.limit) == (6.4e9, 2e9)


def test_small_file_with_huge_tiles_is_refused(tmp_path):
    content = encode_image(Image.fromarray(RGB), "TIFF", tiffinfo={65_000: 20_000, 65_001: 20_000})
    for private_tag, tile_tag in ((65_000, 322), (65_001, 323)):  # Pillow writes no tiles, and drops their tags.
        content = content.replace(private_tag.to_bytes(2, "little"), tile_tag.to_bytes(2, "little"), 1)
    (tmp_path / "a.tif").write_bytes(content)
    with pytest.raises(ImageTooLargeError) as raised:
        read_image(tmp_path / "a.tif")
    assert raised.value.size == 20_000**2


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"compression": "lzw", "rowsperstrip": 2}])
@pytest.mark.parametrize("length", [6, 100, -200])
def test_truncated_tiff_is_refused(options, length):
    with pytest.raises(UnreadableImageError):
        read_image(encode_tiff(RGB.astype(np.int16), **options)[:length])


def test_base_install_reads_common_lzw_files_and_names_extra_for_others(tmp_path):
    generator = np.random.default_rng(0)
    common = {"grey": (np.uint8, ()), "16-bit": (np.uint16, ()), "rgb": (np.uint8, (3,)), "rgba": (np.uint8, (4,))}
    for name, (dtype, bands) in (common | {"signed": (np.int16, ())}).items():
        levels = generator.integers(0, np.iinfo(dtype).max, (20, 30, *bands), dtype)
        if name == "rgba":
            levels[:10, :, 3] = 255
        rotated = [("Orientation", "H", 1, 6, True)]
        tifffile.imwrite(tmp_path / f"{name}.tif", levels, compression="lzw", predictor=True, extratags=rotated)
    code = (
        "import sys; sys.modules['imagecodecs'] = None\n"
        "import numpy; from muntin.io.images import read_image\n"
        "for name in sys.argv[1:]: numpy.save(name, read_image(f'{name}.tif'))"
    )
    command = [sys.executable, "-c", code, *common, "signed"]
    assert "[tiff] extra" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    for name in common:
        np.testing.assert_array_equal(np.load(tmp_path / f"{name}.npy"), read_image(tmp_path / f"{name}.tif"))
