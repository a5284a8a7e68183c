"""`ImageIndex` finds copies and near-duplicates, and no other image."""

import time

import numpy as np
import pytest
from PIL import ImageEnhance, ImageOps

from muntin.data import ImageIndex
from muntin.data.image_record import ImageIdentity
from support.label_sets import make_noise_image

COPY_TRANSFORMS = {
    "lossless.bmp": lambda image: image,
    "compressed.jpg": lambda image: image,
    "resized.png": lambda image: ImageOps.scale(image, 0.5),
    "stretched.jpg": lambda image: image.resize((97, 203)),
    "mirrored.png": ImageOps.mirror,
    "flipped.jpg": ImageOps.flip,
    "rotated.jpg": lambda image: image.rotate(90, expand=True),
    "darker.jpg": lambda image: ImageEnhance.Brightness(image).enhance(0.7),
}
INDEXED_COUNT = 8


@pytest.fixture(scope="module")
def images():
    return [make_noise_image(seed, (160, 120)) for seed in range(2 * INDEXED_COUNT)]


@pytest.fixture(scope="module")
def file_index(images, tmp_path_factory):
    directory = tmp_path_factory.mktemp("indexed")
    paths = [directory / f"{index}.png" for index in range(INDEXED_COUNT)]
    for path, image in zip(paths, images, strict=False):
        image.save(path, compress_level=0)
    return ImageIndex.from_images(paths)


@pytest.mark.parametrize("file_name", COPY_TRANSFORMS)
def test_contains_copy_accepts_only_copies_of_indexed_images(tmp_path, images, file_index, file_name):
    memory_index = ImageIndex.from_images(map(np.asarray, images[:INDEXED_COUNT]))
    for index, image in enumerate(images):
        copy = COPY_TRANSFORMS[file_name](image)
        copy.save(tmp_path / file_name, compress_level=0)
        assert file_index.contains_copy(tmp_path / file_name) == (index < INDEXED_COUNT)
        assert memory_index.contains_copy(copy) == (index < INDEXED_COUNT)


def test_contains_near_duplicate_accepts_slight_crop():
    image = make_noise_image(0, (320, 240))
    index = ImageIndex.from_images([image])
    assert index.contains_near_duplicate(image.crop((3, 2, 320, 240)))
    assert not index.contains_near_duplicate(make_noise_image(1))


def test_empty_index_contains_no_copy():
    assert not ImageIndex().contains_copy(make_noise_image(0))


@pytest.mark.slow
def test_search_finds_flipped_copies_in_subquadratic_time():
    rng = np.random.default_rng(0)
    seconds = {}
    for count in (4_000, 40_000):
        thumbnails = rng.integers(8, 248, (count, 4, 4), np.uint8).repeat(4, 1).repeat(4, 2)
        thumbnails[: count // 2] = thumbnails[0]  # Half of the images are one camera's frames.
        thumbnails[-1000:] = thumbnails[-2000:-1000, :, ::-1]
        thumbnails += rng.integers(0, 3, thumbnails.shape, np.uint8)
        start_time = time.process_time()
        matches = ImageIndex(ImageIdentity(thumbnail=row.tobytes()) for row in thumbnails).find_internal_matches()
        seconds[count] = time.process_time() - start_time
        copies = matches[matches["is_copy"] & (matches["query"] >= count // 2)]
        assert set(abs(copies["query"] - copies["indexed"])) == {1000}
        assert len(set(copies["query"])) == 2000
    assert seconds[40_000] < 30 * seconds[4_000]
