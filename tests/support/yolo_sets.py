"""Small YOLO datasets for the tests of image identity and splitting."""

from typing import NamedTuple

from PIL import Image, ImageOps

from muntin.config.pipeline import DataSection
from muntin.data import Dataset
from muntin.data.reading.readers import read_labels
from muntin.data.splitting.train_val import split_dataset
from muntin.runs.history import ImageHistory
from support.label_sets import REGISTRY, make_noise_image


class Round(NamedTuple):
    training: Dataset
    validation: Dataset
    history: ImageHistory


def write_yolo_set(directory, images):
    """Write a YOLO set with one box in each of `images`, a mapping from relative paths to Pillow images."""
    for name, image in images.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(path, compress_level=0)
        path.with_suffix(".txt").write_text("0 0.5 0.5 0.4 0.6\n")
    return directory


def create_dataset(directory, images):
    """Write `images` as `write_yolo_set` does, and read them back."""
    return read_labels(write_yolo_set(directory, images), REGISTRY)


def get_image_numbers(data):
    """Return the number at the start of each image's name in `data`."""
    return {int(image.path.name.replace("_", ".").split(".")[0]) for image in data.images}


def split_round(data, history=None, seed=0, val_share=0.2):
    """Split `data` as one training round does. `history` passes through its stored form, as it does between runs."""
    history = ImageHistory.parse(str(history or ImageHistory()))
    training, validation = split_dataset(data, DataSection(val_share=val_share), seed, history)
    return Round(training, validation, history.add_round(data, training, validation))


def make_roboflow_copies(count):
    """Return three rotations of each of `count` images, which only their Roboflow names identify as copies."""
    return {
        f"{seed}_jpg.rf.{seed * 3 + copy:032x}.jpg": make_noise_image(seed, (64, 64)).rotate(25 * copy)
        for seed in range(count)
        for copy in range(3)
    }


def make_flipped_copies(count):
    """Return each of `count` images as it is, mirrored and flipped."""
    transforms = [Image.Image.copy, ImageOps.mirror, ImageOps.flip]
    return {
        f"{copy}/{seed}.{copy}.jpg": transforms[copy](make_noise_image(seed))
        for seed in range(count)
        for copy in range(3)
    }
