"""Drawing a reproducible, bounded sample of images."""

import numpy as np

from muntin.data.samples import LabelledImage


def shuffle_images(images: list[LabelledImage]) -> list[LabelledImage]:
    """Return `images` in a random order that is the same in every call."""
    return [images[index] for index in np.random.default_rng(0).permutation(len(images))]


def limit_images(images: list[LabelledImage], max_count: int, max_pixels: float) -> list[LabelledImage]:
    """Return the first `images`, up to `max_count` of them and `max_pixels` in total, but at least one."""
    sizes = np.array([image.size for image in images[:max_count]]).reshape(-1, 2)
    cumulative_pixels = sizes.prod(axis=1).cumsum()
    image_count = int((cumulative_pixels <= max_pixels).sum())
    return images[: max(1, image_count)]
