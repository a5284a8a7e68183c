"""A run's image history recognises its images and their copies, and no new image."""

import shutil
import zlib
from base64 import b64decode
from hashlib import shake_128

import numpy as np
import pytest
from PIL import Image, ImageOps

from muntin.data.image_record import scan_image
from muntin.data.reading.readers import read_labels
from muntin.runs.history import DamagedHistoryError, ImageHistory, find_listed_images, get_image_keys, load_run_history
from muntin.runs.stored_split import StoredSplit
from support.blobs import draw_blob_image
from support.label_sets import REGISTRY, make_noise_image
from support.paths import REPOSITORY_ROOT
from support.yolo_sets import create_dataset, get_image_numbers, split_round

VERSION_1_RECORD_PATH = REPOSITORY_ROOT / "tests/support/version_1_image_record.txt"


def make_block_image(seed):
    """Return an image of 8x8 blocks. The version 1 record holds that of seed 0."""
    noise = np.frombuffer(shake_128(bytes([seed])).digest(8 * 8 * 3), np.uint8)
    return Image.fromarray(noise.reshape(8, 8, 3).repeat(30, 0).repeat(40, 1))


def render_frame(background, frame_number, object_side):
    image = background.copy()
    left = (37 * frame_number) % 150
    top = (23 * frame_number) % 86
    image.paste("white", (left, top, left + object_side, top + object_side))
    return image


@pytest.mark.parametrize(
    ("old_suffix", "new_suffix", "object_side"), [("jpg", "jpg", 1), ("png", "png", 1), ("png", "jpg", 12)]
)
def test_find_trained_excludes_new_frames_of_30_fixed_cameras(tmp_path, old_suffix, new_suffix, object_side):
    old_frames = {}
    new_frames = {}
    for camera in range(30):
        background = make_noise_image(camera, (160, 96))
        old_frames[f"{camera}.{old_suffix}"] = render_frame(background, 0, object_side)
        for frame_number in range(1, 6):
            new_frames[f"{camera}_{frame_number}.{new_suffix}"] = render_frame(background, frame_number, object_side)
    old_data = create_dataset(tmp_path / "old", old_frames)
    history = split_round(old_data, val_share=0).history
    assert history.find_trained(old_data.images).all()
    assert not history.find_trained(create_dataset(tmp_path / "new", new_frames).images).any()


@pytest.mark.parametrize("suffix", ["png", "bmp"])  # Bitmaps all have one file size.
def test_partition_trained_separates_frames_of_one_fixed_camera(tmp_path, suffix):
    background = draw_blob_image([(0, 64, 48, 30)]).resize((640, 480))
    frames = {}
    for index in range(30):
        frames[f"{index}.{suffix}"] = frame = background.copy()
        frame.paste("black", (20 * index, 5, 20 * index + 2, 7))
    data = create_dataset(tmp_path, frames)
    training, validation, history = split_round(data)
    _, unseen = history.partition_trained(data)
    assert validation.images
    assert len(training.images) + len(validation.images) == 30
    assert [image.path for image in unseen.images] == [image.path for image in validation.images]


def test_find_listed_images_matches_copies(tmp_path):
    keys = get_image_keys(create_dataset(tmp_path / "listed", {"0.png": make_noise_image(0)}).images)
    queries = {"1.jpg": ImageOps.mirror(make_noise_image(0)), "2.jpg": make_noise_image(2)}
    assert find_listed_images(keys, create_dataset(tmp_path / "queries", queries).images).tolist() == [True, False]


def test_stored_history_is_small_and_has_no_path(trained, blobs):
    content = zlib.decompress(b64decode(str(trained.read_image_history()).removeprefix("2:"))).decode()
    assert ".png" not in content
    assert blobs.parent.name not in content
    assert len(content) < 48 * 500


def test_absent_history_is_rebuilt_from_split_with_missing_files(tmp_path):
    data = create_dataset(tmp_path / "old", {f"{seed}.png": make_noise_image(seed) for seed in range(10)})
    training, validation, _ = split_round(data)
    copies = read_labels(shutil.copytree(tmp_path / "old", tmp_path / "copies"), REGISTRY)
    for image in data.images[::2]:
        image.path.unlink()
    history = load_run_history(None, lambda: StoredSplit.from_datasets(data, training, validation))
    assert get_image_numbers(history.partition_trained(copies)[0]) == get_image_numbers(training)
    assert get_image_numbers(split_round(copies, history, seed=9).validation) == get_image_numbers(validation)


@pytest.mark.parametrize(("file_name", "scale"), [("a.png", 1), ("a.bmp", 1), ("a.jpg", 1), ("a.png", 0.5)])
def test_version_1_record_recognises_copies(tmp_path, file_name, scale):
    stored_text = str(ImageHistory.parse(VERSION_1_RECORD_PATH.read_text()))
    history = ImageHistory.parse(stored_text)
    path = tmp_path / file_name
    for seed in (0, 1):
        ImageOps.scale(make_block_image(seed), scale).save(path, quality=90)
        assert history.contains_image(scan_image(path).identity, path) == (seed == 0)


@pytest.mark.parametrize("text", ["", "2:", "2:e30=", "not base64"])
def test_parse_rejects_damaged_text(text):
    with pytest.raises(DamagedHistoryError):
        ImageHistory.parse(text)
