"""Copies, neighbouring frames and test images stay in their split, in every round."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from muntin import InvalidPipelineError, UnknownNameError
from muntin.config.pipeline import DataSection
from muntin.data.checking.audit import audit_dataset
from muntin.data.reading.data_section import read_data_section
from muntin.data.reading.readers import read_labels
from muntin.data.splitting.train_val import split_dataset
from muntin.runs.history import ImageHistory
from support.label_sets import REGISTRY, make_noise_image
from support.paths import SHARED_DIRECTORY, requires_shared_data
from support.yolo_sets import (
    create_dataset,
    get_image_numbers,
    make_flipped_copies,
    make_roboflow_copies,
    split_round,
    write_yolo_set,
)

BACKGROUND = make_noise_image(0, (320, 96))
PANORAMA = Image.fromarray(np.random.default_rng(0).integers(256, size=(6, 60), dtype=np.uint8)).resize((960, 96))


def render_moving_object(frame_number):
    image = BACKGROUND.copy()
    image.paste("white", (frame_number, 30, frame_number + 20, 50))
    return image


def render_panning_camera(frame_number):
    return PANORAMA.crop((2 * frame_number, 0, 2 * frame_number + 128, 96))


@pytest.fixture(scope="module")
def blob_labels(blobs):
    return read_labels(blobs, REGISTRY)


@pytest.fixture
def set_with_test_split(tmp_path):
    images = {f"{'test' if seed < 3 else 'train'}/{seed}.png": make_noise_image(seed) for seed in range(10)}
    return write_yolo_set(tmp_path / "published", images)


def test_classes_and_flip_pairs_are_selected_by_name(blob_labels):
    section = DataSection(classes=["鱼"], flip_pairs=[("left", "right")], val_share=0)
    training, _ = split_dataset(blob_labels, section, 0)
    assert training.task.classes == ("鱼",)
    assert training.task.mirrored_points == (1, 0)
    expected_counts = [image.objects.labels.sum() for image in blob_labels.images]
    assert [len(image.objects) for image in training.images] == expected_counts


def test_flip_pairs_reject_unknown_point(blob_labels):
    with pytest.raises(UnknownNameError) as raised:
        split_dataset(blob_labels, DataSection(flip_pairs=[("left", "rihgt")]), 0)
    assert (raised.value.name, raised.value.valid_names) == ("rihgt", ["left", "right"])


def test_flip_pairs_reject_point_in_two_pairs(blob_labels):
    with pytest.raises(InvalidPipelineError) as raised:
        split_dataset(blob_labels, DataSection(flip_pairs=[("left", "right"), ("right", "left")]), 0)
    assert raised.value.key == "data.flip_pairs"


@pytest.mark.parametrize("make_copies", [make_roboflow_copies, make_flipped_copies])
def test_augmented_copies_stay_in_one_split(tmp_path, make_copies):
    data = create_dataset(tmp_path, make_copies(20))
    for seed in range(3):
        training, validation = split_dataset(data, DataSection(val_share=0.2), seed)
        assert (len(training.images), len(validation.images)) == (48, 12)
        assert get_image_numbers(training).isdisjoint(get_image_numbers(validation))


@pytest.mark.parametrize("make_copies", [make_roboflow_copies, make_flipped_copies])
def test_copies_across_published_splits_are_reported_and_not_trained_on(tmp_path, make_copies):
    images = {}
    for index, (name, image) in enumerate(make_copies(6).items()):
        images[f"{'valid' if index == 0 else 'train'}/{Path(name).name}"] = image
    data = create_dataset(tmp_path, images)
    problems = audit_dataset(data)
    assert problems
    for problem in problems:
        assert "/0" in problem and "is a copy of" in problem and "across" in problem
    training, validation, _ = split_round(data)
    assert (get_image_numbers(training), get_image_numbers(validation)) == ({1, 2, 3, 4, 5}, {0})


@pytest.mark.parametrize("render_frame", [render_moving_object, render_panning_camera])
def test_neighbouring_frames_keep_their_split_across_rounds(tmp_path, render_frame):
    frame_numbers = range(0, 300, 10)
    first_frames = {f"{number}.bmp": render_frame(number) for number in frame_numbers}
    first_round = split_round(create_dataset(tmp_path / "first", first_frames))
    assert len(first_round.validation.images) == 6
    next_frames = {number + 1: render_frame(number + 1) for number in frame_numbers}
    write_yolo_set(tmp_path / "next", {f"{number}.bmp": image for number, image in next_frames.items()})
    write_yolo_set(tmp_path / "renamed", {f"{number}_other.bmp": image for number, image in next_frames.items()})
    for directory_names in (["next"], ["first", "next"], ["renamed"]):
        data = read_data_section(DataSection(train=[tmp_path / name for name in directory_names]), REGISTRY)
        validation = split_round(data, first_round.history, seed=1).validation
        previous_numbers = {number - 1 for number in get_image_numbers(validation) if number % 10}
        assert previous_numbers == get_image_numbers(first_round.validation), directory_names


def test_later_part_of_video_gets_own_validation_frames(tmp_path):
    early_frames = {f"{number}.bmp": render_moving_object(number) for number in range(20)}
    late_frames = {f"{number}.bmp": render_moving_object(number) for number in range(200, 220)}
    history = split_round(create_dataset(tmp_path / "first", early_frames)).history
    training, validation, _ = split_round(create_dataset(tmp_path / "second", late_frames), history)
    assert (len(training.images), len(validation.images)) == (16, 4)


def test_held_out_images_stay_held_out_after_round_without_them(tmp_path):
    images = [(f"{seed}.bmp", make_noise_image(seed)) for seed in range(60)]
    first = split_round(create_dataset(tmp_path / "first", dict(images[:20])))
    second = split_round(create_dataset(tmp_path / "second", dict(images[20:40])), first.history)
    resized_images = {name: ImageOps.scale(image, 2) for name, image in images}
    third = split_round(create_dataset(tmp_path / "third", resized_images), second.history, seed=5)
    first_validation = get_image_numbers(first.validation)
    assert first_validation | get_image_numbers(second.validation) < get_image_numbers(third.validation)
    assert get_image_numbers(first.training) | get_image_numbers(second.training) < get_image_numbers(third.training)

    published_images = {f"train/{name}": image for name, image in images[:20]} | {"val/99.bmp": make_noise_image(99)}
    fourth = split_round(create_dataset(tmp_path / "fourth", published_images), third.history)
    assert get_image_numbers(fourth.validation) == first_validation | {99}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("split", ["train", "val"])
def test_test_split_takes_precedence_over_split_of_another_set(tmp_path, set_with_test_split, order, split):
    images = {
        f"{split}/0.png": make_noise_image(0),
        f"{split}/1.jpg": ImageOps.mirror(make_noise_image(1)),
        "train/10.png": make_noise_image(10),
        "val/11.png": make_noise_image(11),
    }
    directories = [set_with_test_split, write_yolo_set(tmp_path / "second", images)]
    training, validation, _ = split_round(read_data_section(DataSection(train=directories[::order]), REGISTRY))
    assert (get_image_numbers(training), get_image_numbers(validation)) == (set(range(3, 11)), {11})


def test_test_images_of_earlier_round_are_neither_trained_nor_tuned_on(tmp_path, set_with_test_split):
    published = read_labels(set_with_test_split, REGISTRY)
    history = split_round(published, val_share=0).history
    unsplit = create_dataset(tmp_path / "all", {f"{seed}.jpg": make_noise_image(seed) for seed in range(12)})
    training, validation, _ = split_round(unsplit, history)
    assert get_image_numbers(training) | get_image_numbers(validation) == set(range(3, 12))
    assert list(map(get_image_numbers, history.select_tuning_images(unsplit))) == [set(range(3, 10)), {10, 11}]
    assert get_image_numbers(ImageHistory().select_tuning_images(published)[1]) == set(range(3, 10))


@requires_shared_data
@pytest.mark.slow
def test_image_in_public_train_and_test_splits_is_not_trained_on():
    data = read_labels(SHARED_DIRECTORY / "splits/street", REGISTRY)
    test_names = {image.path.name for image in data.select_split("test")}
    training, validation = split_dataset(data, DataSection(val_share=0.2), 0)
    assert "004962.jpg" in test_names
    assert test_names.isdisjoint(image.path.name for image in training.images + validation.images)
