"""The readers on public data sets, in the layouts in which they are published."""

import pytest

import muntin
from muntin.data.reading.readers import read_labels
from support.label_sets import REGISTRY
from support.paths import SHARED_DIRECTORY, requires_shared_data

pytestmark = requires_shared_data


@pytest.mark.parametrize(
    ("path", "image_count", "object_count"),
    [
        ("bccd", 364, 4888),
        ("bccd/test.csv", 364, 4886),
        ("raccoon", 200, 217),
        ("raccoon/data", 200, 217),
        ("aquarium", 638, 4815),
        ("mirror-mouse", 90, 90),
        ("formats/coco-keypoints", 4, 14),
        ("formats/label-studio/test_export_yolo/data_obb.json", 3, 25),
        ("formats/datumaro/coco_dataset/coco_panoptic", 2, 3),
        ("formats/datumaro/coco_dataset/coco_person_keypoints", 2, 3),
        ("formats/datumaro/coco_dataset/mmdet_coco", 2, 3),
        ("formats/datumaro/cvat_dataset/for_images/export_project", 6, 9),
        ("formats/datumaro/cvat_dataset/for_video", 3, 2),
        ("formats/datumaro/labelme_dataset", 1, 7),
        ("formats/datumaro/voc_dataset/voc_dataset1", 2, 2),
        ("formats/datumaro/yolo_dataset/annotations", 1, 2),
        ("formats/datumaro/yolo_dataset/strict", 1, 2),
    ],
)
def test_public_dataset_has_expected_counts(path, image_count, object_count):
    report = muntin.check(SHARED_DIRECTORY / "data" / path)
    assert (report["images"], sum(report["objects"].values())) == (image_count, object_count)


@pytest.mark.parametrize(
    ("name", "tolerance", "offset"),
    [("bccd", 1, 0), ("raccoon", 1, 0), ("aquarium", 0.02, 0), ("mirror-mouse", 0.02, 0.5)],
)
def test_public_dataset_matches_independent_coco_copy(name, tolerance, offset):
    """`offset` converts the copy of mirror-mouse, which keeps DeepLabCut's pixel centres."""
    published_images = read_labels(SHARED_DIRECTORY / "data" / name, REGISTRY).images
    published_boxes = {image.path.resolve(): image.objects.boxes for image in published_images}
    for image in read_labels(SHARED_DIRECTORY / "splits" / name / "test.json", REGISTRY).images:
        expected_boxes = image.objects.boxes + offset
        distances = abs(expected_boxes[:, None] - published_boxes[image.path.resolve()]).max(-1)
        assert (distances.min(1, initial=9) <= tolerance).all()
