"""The automatic choice of validation images."""

from dataclasses import replace

import pytest

from muntin.data.splitting.holdout import hold_out_images
from support.label_sets import make_noise_image
from support.yolo_sets import create_dataset, get_image_numbers


def create_numbered_dataset(directory, images):
    return create_dataset(directory, {f"{index}.bmp": image for index, image in enumerate(images)})


def assign_rare_class(data, image_numbers):
    """Return `data` with the objects of the images `image_numbers` in a second class."""
    images = []
    for image in data.images:
        if int(image.path.stem) in image_numbers:
            image = replace(image, objects=replace(image.objects, labels=image.objects.labels + 1))
        images.append(image)
    return replace(data, images=images, task=data.task.model_copy(update={"classes": ("common", "rare")}))


def get_held_out_numbers(data, fraction, seed):
    train_numbers, val_numbers = map(get_image_numbers, hold_out_images(data, fraction, seed))
    assert train_numbers | val_numbers == set(range(len(data.images)))
    assert train_numbers.isdisjoint(val_numbers)
    return val_numbers


@pytest.fixture(scope="module")
def distinct_images(tmp_path_factory):
    return create_numbered_dataset(tmp_path_factory.mktemp("distinct"), map(make_noise_image, range(30)))


def test_holdout_depends_only_on_seed(distinct_images):
    first, repeated, reseeded = (get_held_out_numbers(distinct_images, 0.2, seed) for seed in (1, 1, 2))
    assert first == repeated != reseeded


def test_only_image_of_class_is_trained_on(distinct_images):
    data = assign_rare_class(distinct_images, {7})
    for seed in range(10):
        val_numbers = get_held_out_numbers(data, 0.1, seed)
        assert len(val_numbers) == 3
        assert 7 not in val_numbers


def test_class_with_two_images_is_in_both_splits(distinct_images):
    data = assign_rare_class(distinct_images, {7, 20})
    for seed in range(10):
        assert len(get_held_out_numbers(data, 0.1, seed) & {7, 20}) == 1


def test_near_duplicates_stay_in_one_split(tmp_path):
    """Each image is there three times, far apart in name order: as it is, slightly cropped, and downscaled."""
    originals = [make_noise_image(seed, (320, 160)) for seed in range(40)]
    cropped = [image.crop((2, 1, 320, 160)) for image in originals]
    downscaled = [image.resize((90, 45)) for image in originals]
    data = create_numbered_dataset(tmp_path, originals + cropped + downscaled)
    for seed in range(5):
        val_numbers = get_held_out_numbers(data, 0.25, seed)
        assert len(val_numbers) == 30
        assert len({number % 40 for number in val_numbers}) == 10


@pytest.mark.parametrize("camera_count", [1, 2])
def test_fixed_camera_frames_are_held_out_in_blocks(tmp_path, camera_count):
    backgrounds = [make_noise_image(camera) for camera in range(camera_count)]
    frames = [backgrounds[index * camera_count // 100].copy() for index in range(100)]
    for index, frame in enumerate(frames):
        frame.paste("white", (index % 90, 20, index % 90 + 4, 24 + index // 90))
    val_numbers = get_held_out_numbers(create_numbered_dataset(tmp_path, frames), 0.2, 0)
    block_count = sum(number + 1 not in val_numbers for number in val_numbers)
    assert len(val_numbers) == 20
    assert block_count <= 2
