"""The built-in augmentations keep pixels and labels aligned, within the limits of their settings."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from muntin.data import PADDING, Sample, resize_sample
from muntin.structures import UNLABELLED, VISIBLE
from muntin_plugins.augment.affine import Affine
from muntin_plugins.augment.colour import Colour
from muntin_plugins.augment.crops import Crops
from muntin_plugins.augment.flip import Flip
from muntin_plugins.augment.mosaic import Mosaic
from support.structures import make_objects, make_task

TASK = make_task(point_count=2, mirrored_points=(0, 1))
SEEDS = st.integers(0, 10_000)
GREY_SAMPLE = Sample(np.full((4, 4, 3), 128, np.uint8), make_objects([]))


def make_square_sample():
    """Return a red square on grey, labelled with a box, a point at its centre and one unlabelled point."""
    pixels = np.full((80, 100, 3), PADDING, np.uint8)
    pixels[30:42, 50:62, 0] = 255
    pixels.flags.writeable = False
    return Sample(pixels, make_objects([[50, 30, 62, 42]], landmarks=[[[56, 36, VISIBLE], [0, 0, UNLABELLED]]]))


def blur_sample(sample):
    """Blur symmetrically, which keeps the square's area and centre. A hard edge would alias in a zoom."""
    return Sample(cv2.GaussianBlur(sample.pixels, (3, 3), 0), sample.objects)


def apply_augment(augment, sample, seed=0):
    return augment(sample, np.random.default_rng(seed), make_square_sample)


def compute_red_mask(sample):
    """Return the [H, W] fraction of each pixel that the square covers."""
    return (sample.pixels[..., 0].astype(float) - PADDING) / (255 - PADDING)


def compute_red_centroid(sample):
    weights = compute_red_mask(sample)
    y, x = np.indices(weights.shape) + 0.5
    return np.average(x, weights=weights), np.average(y, weights=weights)


@pytest.mark.parametrize(
    "augment",
    [
        Affine(TASK, scale=0.5, degrees=180),
        Affine(TASK, scale=0.5, quarter_turns=True, patch=120, on_objects=1),
        Flip(TASK),
        Crops(TASK, 14, margin=12, on_objects=1),
        lambda sample, rng, draw: resize_sample(sample, rng.integers(40, 200, 2).tolist(), TASK),
    ],
    ids=["affine", "patch", "flip", "crops", "resize"],
)
@given(seed=SEEDS)
def test_labels_follow_pixels_and_keep_unlabelled_state(augment, seed):
    sample = apply_augment(augment, blur_sample(make_square_sample()), seed)
    centroid = compute_red_centroid(sample)
    np.testing.assert_allclose(sample.objects.fields["landmarks"][0, 0], [*centroid, VISIBLE], atol=0.15)
    np.testing.assert_allclose(sample.objects.centres[0], centroid, atol=0.15)
    assert sample.objects.sizes[0].prod() == pytest.approx(compute_red_mask(sample).sum(), rel=0.05)
    assert sample.objects.fields["landmarks"][0, 1, 2] == UNLABELLED


@given(seed=SEEDS, patch=st.integers(5, 60))
def test_patch_grows_to_contain_its_object(seed, patch):
    sample = apply_augment(Affine(TASK, scale=0, patch=patch, on_objects=1), make_square_sample(), seed)
    assert sample.size == (max(patch, 13),) * 2
    np.testing.assert_allclose(sample.objects.sizes, [[12, 12]], atol=1e-3)


@pytest.mark.parametrize(("patch", "expected_side"), [(50, 150), (400, 900)])
def test_patch_growth_is_limited(patch, expected_side):
    sample = Sample(np.zeros((900, 900, 3), np.uint8), make_objects([[0, 0, 900, 900]]))
    assert apply_augment(Affine(make_task(), scale=0, patch=patch, on_objects=1), sample).size[0] == expected_side


def test_patches_oversample_rare_class():
    objects = make_objects([[x, 0, x + 8, 8] for x in range(0, 1000, 100)], labels=[0] * 9 + [1])
    sample = Sample(np.zeros((16, 1000, 3), np.uint8), objects)
    augment = Affine(make_task(2), patch=16, on_objects=1)
    labels = [apply_augment(augment, sample, seed).objects.labels for seed in range(400)]
    assert np.mean(labels) == pytest.approx(0.25, abs=0.05)


def test_patches_reach_every_quadrant_of_empty_image():
    levels = np.array([[0, 50], [100, 200]], np.uint8).repeat(50, 0).repeat(50, 1)
    sample = Sample(np.dstack([levels] * 3), make_objects([]))
    augment = Affine(make_task(2), patch=16, on_objects=1)
    assert {apply_augment(augment, sample, seed).pixels[8, 8, 0] for seed in range(40)} >= {0, 50, 100, 200}


@given(seed=SEEDS)
def test_mosaic_boxes_cover_exactly_its_objects(seed):
    sample = apply_augment(Mosaic(TASK, chance=1), make_square_sample(), seed)
    box_mask = np.zeros((80, 100))
    for x1, y1, x2, y2 in sample.objects.boxes.round().astype(int):
        box_mask[y1:y2, x1:x2] = 1
    np.testing.assert_array_equal(box_mask, compute_red_mask(sample))


def test_flip_swaps_paired_points():
    objects = make_objects([[5, 0, 80, 9]], landmarks=[[[10, 5, VISIBLE], [70, 6, VISIBLE]]])
    flip = Flip(make_task(point_count=2, mirrored_points=(1, 0)), chance=1)
    mirrored = apply_augment(flip, Sample(np.zeros((10, 100, 3), np.uint8), objects)).objects
    assert mirrored.fields["landmarks"].tolist() == [[[30, 6, VISIBLE], [90, 5, VISIBLE]]]
    assert mirrored.boxes.tolist() == [[20, 0, 95, 9]]


@pytest.mark.parametrize("task", [make_task(point_count=2), make_task(fields={"tip": "points"})])
def test_flip_skips_points_with_unknown_pairs(task):
    sample = make_square_sample()
    assert apply_augment(Flip(task, chance=1), sample) is sample


def test_brightness_spans_its_limit():
    augment = Colour(brightness=0.25, cast=0)
    levels = [apply_augment(augment, GREY_SAMPLE, seed).pixels[0, 0, 0] for seed in range(50)]
    assert 96 <= min(levels) < 105
    assert 150 < max(levels) <= 160


def test_colour_cast_tints_grey_both_ways():
    red, _, blue = np.transpose([apply_augment(Colour(), GREY_SAMPLE, seed).pixels[0, 0] for seed in range(100)])
    assert 0.66 < min(blue / red) < 0.77
    assert 1.3 < max(blue / red) < 1.51


@given(seed=SEEDS, width=st.integers(1, 40), height=st.integers(1, 40))
def test_crops_pad_image_smaller_than_window(seed, width, height):
    sample = Sample(np.zeros((height, width, 3), np.uint8), make_objects([[0, 0, width, height]]))
    assert apply_augment(Crops(make_task(), 14), sample, seed).pixels.shape == (26, 26, 3)
