"""The checks that every reader's labels go through."""

import numpy as np
import pytest
from PIL import ExifTags, Image

from muntin.data import UNLABELLED, VISIBLE, read_image
from support.coco_files import COCO_BOX, COCO_IMAGE, write_and_read_coco


def read_oriented_image(path, image, orientation, box):
    """Save `image` with an EXIF `orientation`, label it with `box` at a declared size of 100x50, and read it."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    image.save(path, exif=exif)
    data = write_and_read_coco(path.parent, [{"bbox": box}], images=[COCO_IMAGE | {"file_name": path.name}])
    (labelled_image,) = data.images
    return labelled_image


def test_overhanging_box_is_clipped_and_empty_box_is_reported(tmp_path):
    data = write_and_read_coco(tmp_path, [{"bbox": [0, 0, 100.1, 50]}, {"bbox": [5, 5, 0, 9]}])
    assert data.images[0].objects.boxes.tolist() == [[0, 0, 100, 50]]
    assert data.problems == [
        f"{tmp_path / 'a.png'}: the 'cat' box (5, 5, 5, 14) has no area inside the image and is left out."
    ]


@pytest.mark.parametrize("nose", [[0, 0, 0], [-3, 20, 2], [None, None, 0], [float("nan"), 5, 2], [15, 15, 0]])
def test_unlabelled_or_outside_point_is_masked(tmp_path, nose):
    data = write_and_read_coco(tmp_path, [{"bbox": COCO_BOX, "keypoints": [*nose, 25, 20, 1]}])
    (points,) = data.images[0].objects.fields["landmarks"]
    assert points[0, 2] == UNLABELLED
    assert points[1].tolist() == [25, 20, VISIBLE]


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_labels_with_stored_size_rotate_with_image(tmp_path, orientation, suffix):
    pixels = np.zeros((50, 100, 3), np.uint8)
    pixels[8:24, 16:40] = 255
    image = read_oriented_image(tmp_path / f"rotated.{suffix}", Image.fromarray(pixels), orientation, [16, 8, 24, 16])
    ys, xs = np.nonzero(read_image(image.path)[..., 0] > 128)
    assert image.size == (50, 100)
    assert image.objects.boxes.tolist() == [[xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]]


def test_labels_with_upright_size_are_unchanged(tmp_path):
    image = read_oriented_image(tmp_path / "rotated.jpg", Image.new("RGB", (50, 100)), 6, COCO_BOX)
    assert image.size == (100, 50)
    assert image.objects.boxes.tolist() == [[10, 10, 30, 30]]


def test_unusable_images_are_reported_and_excluded(tmp_path):
    truncated_path = tmp_path / "cut.jpg"
    Image.effect_noise((100, 50), 50).save(truncated_path)
    truncated_path.write_bytes(truncated_path.read_bytes()[:1500])
    images = [
        COCO_IMAGE,
        COCO_IMAGE | {"id": 2, "file_name": "missing.png"},
        COCO_IMAGE | {"id": 3, "file_name": "cut.jpg"},
        COCO_IMAGE | {"id": 4, "width": 640},
    ]
    data = write_and_read_coco(tmp_path, [{"bbox": COCO_BOX}], images=images)
    assert len(data.images) == 1
    for problem, cause in zip(data.problems, ["missing.png", "truncated", "640x50"], strict=True):
        assert cause in problem
