"""The range by which a task maps 16-bit images to 8 bits."""

import cv2
import numpy as np
import pytest

from muntin.config.pipeline import DataSection
from muntin.data import read_image
from muntin.data.splitting.train_val import split_dataset
from support.coco_files import COCO_BOX, COCO_IMAGE, write_and_read_coco


def fit_level_range(directory, images, validation_count=0):
    """Write the uint16 `images`, of which the first `validation_count` validate, and return the training range."""
    records = []
    for index, levels in enumerate(images):
        cv2.imwrite(directory / f"{index}.png", levels)
        split = "val" if index < validation_count else "train"
        records.append(COCO_IMAGE | {"id": index, "file_name": f"{index}.png", "split": split})
    annotations = [{"bbox": COCO_BOX, "image_id": record["id"]} for record in records]
    data = write_and_read_coco(directory, annotations, images=records)
    return split_dataset(data, DataSection(val_share=0), 0).training.task.range_16_bit


@pytest.fixture
def noise_images():
    return np.random.default_rng(0).integers(100, 341, (8, 50, 100), np.uint16)


@pytest.mark.parametrize("channel_count", [1, 3])
def test_range_preserves_low_contrast(tmp_path, channel_count):
    levels = np.full((50, 100, channel_count), 1000, np.uint16)
    levels[10:30, 10:30] = 1020
    cv2.imwrite(tmp_path / "deep.png", levels)
    data = write_and_read_coco(tmp_path, [{"bbox": COCO_BOX}], images=[COCO_IMAGE | {"file_name": "deep.png"}])
    assert np.unique(read_image(tmp_path / "deep.png", data.task.range_16_bit)).tolist() == [0, 255]


@pytest.mark.parametrize(
    "saturated_pixels",
    [np.s_[0, 3, 3], np.s_[:, 3, 3:6], np.s_[0, :20]],
    ids=["one hot pixel", "hot pixels in every image", "one overexposed image"],
)
def test_range_ignores_outliers(tmp_path, noise_images, saturated_pixels):
    noise_images[saturated_pixels] = 65535
    assert fit_level_range(tmp_path, noise_images) == (100, 340)


def test_range_ignores_validation_images(tmp_path, noise_images):
    noise_images[0] += 100
    assert fit_level_range(tmp_path, noise_images, validation_count=1) == (100, 340)


def test_range_keeps_tiny_objects_on_flat_background_visible(tmp_path):
    images = np.full((3, 50, 100), 1000, np.uint16)
    images[:, 10:12, 10:12] = 30_000
    low, high = fit_level_range(tmp_path, images)
    assert low == 1000 < high <= 30_000
