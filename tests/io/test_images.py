"""Reading an image from a path, bytes, Pillow or NumPy."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from imagecodecs import png_encode
from PIL import Image, ImageOps

from muntin import InvalidArgumentError, UnreadableImageError
from muntin.data.image_record import scan_image
from muntin.io.errors import ImageTooLargeError
from muntin.io.images import find_images, read_image, read_raster
from muntin.io.pixel_mapping import PixelMapping
from muntin.io.raster_files import choose_suffix, write_raster
from muntin.io.stacks import read_first_page
from support.files import encode_image
from support.tiff_files import BANDS, INFRARED, RGB, expand_grey

RGB_IMAGE = Image.fromarray(np.random.default_rng(0).integers(256, size=(6, 9, 3), dtype=np.uint8))


@pytest.mark.parametrize("orientation", [*range(9), 65535])
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_exif_orientation_equals_pillow(tmp_path, orientation, suffix):
    file, exif = tmp_path / f"a.{suffix}", Image.Exif()
    exif[0x0112] = orientation
    RGB_IMAGE.save(file, exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(file)))
    assert expected.shape[:2] == ((9, 6) if 5 <= orientation <= 8 else (6, 9))
    np.testing.assert_array_equal(read_image(file), expected)
    np.testing.assert_array_equal(read_image(Image.open(file)), expected)


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA", "P", "CMYK", "1", "LA"])
def test_every_mode_gives_same_pixels_from_every_source(tmp_path, mode):
    image = RGB_IMAGE.convert(mode)
    image.save(tmp_path / "misnamed.jpg", "TIFF")
    arrays = [np.asarray(image)] if mode in ("RGB", "L", "RGBA") else []
    for source in [tmp_path / "misnamed.jpg", image, *arrays]:
        np.testing.assert_array_equal(read_image(source), image.convert("RGB"))


def test_transparent_pixels_become_white():
    assert read_image(np.array([[[9, 9, 9, 0], [9, 9, 9, 255]]], np.uint8)).tolist() == [[[255] * 3, [9] * 3]]


@pytest.mark.parametrize(
    "array", [np.zeros((4, 4), complex), np.zeros((3, 8, 8), np.uint8), np.zeros((0, 4, 3), np.uint8)]
)
def test_ambiguous_array_is_refused(array):
    with pytest.raises(InvalidArgumentError) as raised:
        read_image(array)
    assert str(array.dtype if array.dtype == complex else list(array.shape)) in str(raised.value)


@pytest.mark.parametrize("content", [b"text", encode_image(RGB_IMAGE)[:100], encode_image(RGB_IMAGE.resize((90, 60)))])
def test_error_for_bytes_has_no_path(content):
    with pytest.raises(UnreadableImageError, match=r"^upload: ") as raised:
        read_image(content, max_pixels=5000)
    assert raised.value.path is None


def test_find_images_lists_in_name_order_without_hidden_files(tmp_path):
    for name in ["b.png", "données/새 1.JPG", "a.jpg", "._a.jpg", ".DS_Store", "__MACOSX/a.jpg", "notes.txt"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert list(find_images([tmp_path])) == [tmp_path / name for name in ["a.jpg", "b.png", "données/새 1.JPG"]]


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("channels", [1, 3])
def test_16_bit_image_keeps_low_byte_from_every_source(tmp_path, suffix, channels):
    import cv2

    levels = np.random.default_rng(0).integers(1000, 1256, (6, 9, channels), np.uint16)
    cv2.imwrite(file := tmp_path / f"16-bit.{suffix}", levels[..., ::-1])
    opened = Image.open(file)
    for source in (file, opened, opened, levels):
        np.testing.assert_array_equal(read_image(source, (1000, 1255)), np.broadcast_to(levels - 1000, (6, 9, 3)))


def test_16_bit_png_of_grey_and_alpha_keeps_low_byte():
    levels = np.dstack([RGB[..., 0].astype(np.uint16) + 1000, np.full((18, 32), 65535, np.uint16)])
    np.testing.assert_array_equal(read_image(bytes(png_encode(levels)), (1000, 1255)), expand_grey(RGB[..., 0]))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "name", ["a.jpg", "a.png", "a.bmp", "a.avif", "a.tif", "rotated.tif", "compressed.tif", "16-bit.tif"]
)
def test_max_pixels_applies_and_host_pillow_limit_is_unchanged(tmp_path, monkeypatch, name):
    image = RGB_IMAGE.resize((90, 60))
    options = {"rotated.tif": {"tiffinfo": {274: 6}}, "compressed.tif": {"compression": "tiff_lzw"}}.get(name, {})
    (image.convert("L").convert("I;16") if name == "16-bit.tif" else image).save(tmp_path / name, **options)
    with Image.open(tmp_path / name) as opened:
        expected = read_image(opened)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    np.testing.assert_array_equal(read_image(tmp_path / name), expected)
    with pytest.raises(ImageTooLargeError) as raised:
        read_image(tmp_path / name, max_pixels=5000)
    assert (raised.value.path, raised.value.size, raised.value.limit) == (tmp_path / name, 5400, 5000)
    with pytest.raises(Image.DecompressionBombError):
        Image.open(tmp_path / name)


def test_concurrent_reads_leave_host_pillow_limit_unchanged(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    content = encode_image(RGB_IMAGE.resize((90, 60)), "JPEG")
    with ThreadPoolExecutor(8) as pool:
        assert {pixels.shape for pixels in pool.map(read_image, [content] * 3000)} == {(60, 90, 3)}
    assert Image.MAX_IMAGE_PIXELS == 1000


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_image_at_max_pixels_is_read(tmp_path, name):
    Image.new("1", (20_000, 12_500), 1).save(tmp_path / name)
    assert read_image(tmp_path / name)[-1, -1].tolist() == [255] * 3


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_slightly_truncated_jpeg_is_read_with_warning(tmp_path, mode, options):
    content = encode_image(Image.fromarray(RGB).resize((320, 240)).convert(mode), "JPEG", **options)
    (tmp_path / "a.jpg").write_bytes(content[:-20])
    page = read_first_page(tmp_path / "a.jpg", PixelMapping())
    np.testing.assert_array_equal(page.pixels[:200], read_image(content)[:200])
    assert "truncated" in page.notes[0].text
    assert "truncated" in scan_image(tmp_path / "a.jpg").problems[0]
    assert not read_first_page(content + b"a camera's trailer", PixelMapping()).notes
    with pytest.raises(UnreadableImageError, match="truncated"):
        read_image(content[: len(content) // 2])


@pytest.mark.parametrize("levels", [RGB[..., 0], RGB.astype(np.uint16), RGB / 7, BANDS, np.dstack([RGB, INFRARED])])
def test_raster_is_written_without_loss(tmp_path, levels):
    raster = read_raster(levels)
    write_raster(raster, path := tmp_path / f"a{choose_suffix(raster)}")
    saved = read_raster(path)
    expected = levels if saved.band_count == raster.band_count else expand_grey(levels)
    np.testing.assert_array_equal(saved.levels, expected, strict=True)
