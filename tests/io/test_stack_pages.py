"""Which images in a file count as pages."""

from io import BytesIO

import cv2
import numpy as np
import pytest
from PIL import Image, TiffImagePlugin

from muntin.io.stacks import read_pages
from muntin.utils.errors import MuntinError
from support.predictions import STACK_PAGES, write_stack

FULL_RANGE = (0, 255)
SUBFILE_TYPE, PHOTOMETRIC = 254, 262
PREVIEW_TAGS = {SUBFILE_TYPE: 1}
MASK_TAGS = {SUBFILE_TYPE: 4, PHOTOMETRIC: 4}
MASK = STACK_PAGES[0].convert("1")


def encode_tiff_pages(images_with_tags):
    """Return a TIFF file with a directory for each (Pillow image, tags) in `images_with_tags`."""
    buffer = BytesIO()
    with TiffImagePlugin.AppendingTiffWriter(buffer) as writer:
        for image, tags in images_with_tags:
            image.copy().save(writer, "TIFF", tiffinfo=tags)
            writer.newFrame()
    return buffer.getvalue()


def test_gif_gives_each_frame(tmp_path):
    frames = [Image.new("RGB", (9, 6), colour) for colour in ("red", "lime", "blue")]
    pages = read_pages(write_stack(tmp_path / "a.gif", frames), FULL_RANGE)
    assert [page.pixels[0, 0].tolist() for page in pages] == (255 * np.eye(3)).tolist()


@pytest.mark.parametrize("channel_count", [1, 3])
def test_16_bit_pages_keep_their_levels(tmp_path, channel_count):
    levels = np.random.default_rng(0).integers(1000, 1256, (3, 6, 9, channel_count), np.uint16)
    cv2.imwritemulti(tmp_path / "a.tif", list(levels[..., ::-1]))
    pixels = [page.pixels for page in read_pages(tmp_path / "a.tif", (1000, 1255))]
    np.testing.assert_array_equal(pixels, np.broadcast_to(levels - 1000, (3, 6, 9, 3)))


def test_previews_and_masks_are_not_pages(tmp_path):
    mpo_path = write_stack(tmp_path / "a.jpg", format="MPO")
    tiff = encode_tiff_pages([(STACK_PAGES[0], {}), (MASK, MASK_TAGS), (STACK_PAGES[0].reduce(2), PREVIEW_TAGS)])
    for file in (mpo_path, tiff):
        assert [page.number for page in read_pages(file, FULL_RANGE)] == [None]


def test_page_after_masks_is_read():
    images = [STACK_PAGES[0], STACK_PAGES[1].reduce(2)]
    mask = (MASK, MASK_TAGS)
    tiff = encode_tiff_pages([(images[0], {}), mask, mask, (images[1], {}), mask])
    assert [page.pixels.tobytes() for page in read_pages(tiff, FULL_RANGE)] == [image.tobytes() for image in images]


def test_page_with_an_unknown_pixel_mode_is_an_error():
    tiff = encode_tiff_pages([(STACK_PAGES[0], {}), (MASK, MASK_TAGS | {SUBFILE_TYPE: 0}), (STACK_PAGES[1], {})])
    with pytest.raises(MuntinError, match="PhotometricInterpretation 4"):
        list(read_pages(tiff, FULL_RANGE))
