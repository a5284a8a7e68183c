"""`read_labels` on COCO files: what it accepts, and how it reports what it cannot read."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO

from muntin.data.errors import AmbiguousImageError, LabelFileError, UntrainableLabelsError
from muntin.data.reading.readers import read_labels
from support.coco_files import COCO_BOX, COCO_IMAGE, write_and_read_coco, write_coco_file
from support.label_sets import REGISTRY
from support.paths import SHARED_DIRECTORY, requires_shared_data

COORDINATES = st.integers(0, 20)
SIDES = st.integers(1, 30)


@pytest.fixture(scope="module")
def reused_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("boxes")


def test_read_accepts_string_ids_unused_categories_and_crowds(tmp_path):
    categories = [
        {"id": 3, "name": "animals"},
        {"id": 0, "name": "a"},
        {"id": 7, "name": " b "},
        {"id": "90", "name": "c"},
    ]
    annotations = [
        {"id": 0, "category_id": 90, "bbox": ["1", "2", "3", "4.5"]},
        {"category_id": "7", "bbox": COCO_BOX, "iscrowd": 1},
        {"category_id": 0, "bbox": COCO_BOX, "image_id": "1"},
    ]
    data = write_and_read_coco(tmp_path, annotations, categories)
    objects = data.images[0].objects
    assert data.task.classes == ("a", "b", "c")
    assert objects.labels.tolist() == [2, 1, 0]
    assert objects.ignored.tolist() == [False, True, False]
    assert objects.boxes[0].tolist() == [1, 2, 4, 6.5]


@given(st.lists(st.tuples(COORDINATES, COORDINATES, SIDES, SIDES), min_size=1, max_size=5))
def test_read_keeps_box_coordinates(reused_directory, boxes):
    objects = write_and_read_coco(reused_directory, [{"bbox": box} for box in boxes]).images[0].objects
    assert np.hstack([objects.boxes[:, :2], objects.sizes]).tolist() == [list(box) for box in boxes]


@pytest.mark.parametrize("box_keys", [{}, {"bbox": []}, {"bbox": [0, 0, 0, 0]}])
def test_read_derives_missing_box_from_points(tmp_path, box_keys):
    data = write_and_read_coco(tmp_path, [box_keys | {"keypoints": [10, 20, 2, 40, 20, 2]}])
    assert data.images[0].objects.boxes.tolist() == [[10, 18, 40, 22]]


@pytest.mark.parametrize(
    ("annotations", "pattern"),
    [
        ([], r"labels\.json"),
        ([{"bbox": [1, 2, 3]}], r"labels\.json.*annotations\[0\]: bbox"),
        ([{"bbox": [1, 2, 3, float("inf")]}], r"labels\.json.*annotations\[0\]: bbox"),
        ([{"bbox": COCO_BOX, "category_id": 5}], r"labels\.json.*annotations\[0\]: .*category_id 5"),
        ([{"bbox": COCO_BOX, "image_id": 5}], r"labels\.json.*annotations\[0\]: .*image_id 5"),
        ([{"bbox": COCO_BOX, "keypoints": [1, 2, 2]}], r"labels\.json.*annotations\[0\]: .*3 keypoint"),
    ],
)
def test_read_without_valid_object_reports_file_and_location(tmp_path, annotations, pattern):
    with pytest.raises(UntrainableLabelsError, match=pattern) as raised:
        write_and_read_coco(tmp_path, annotations)
    assert raised.value.path == tmp_path / "labels.json"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_read_accepts_windows_encodings_and_paths(tmp_path, encoding):
    path = write_coco_file(tmp_path, [{"bbox": COCO_BOX}], images=[COCO_IMAGE | {"file_name": ".\\a.png"}])
    text = json.dumps(json.loads(path.read_text()), indent=1).replace("\n", "\r\n")
    path.write_bytes(text.encode(encoding))
    assert len(read_labels(tmp_path, REGISTRY).images[0].objects) == 1


def test_read_rejects_image_with_two_label_files(tmp_path):
    write_coco_file(tmp_path, [{"bbox": COCO_BOX}])
    write_coco_file(tmp_path, [{"bbox": COCO_BOX}], file_name="more.json")
    with pytest.raises(AmbiguousImageError, match=r"labels\.json.*more\.json") as raised:
        read_labels(tmp_path, REGISTRY)
    assert raised.value.path == tmp_path / "a.png"


def test_read_reports_line_of_truncated_json(tmp_path):
    path = write_coco_file(tmp_path, [{"bbox": COCO_BOX}])
    text = json.dumps(json.loads(path.read_text()), indent=1)[:-9]
    path.write_text(text)
    with pytest.raises(LabelFileError, match="JSON") as raised:
        read_labels(path, REGISTRY)
    assert (raised.value.path, raised.value.location) == (path, text.count("\n") + 1)


@requires_shared_data
@pytest.mark.parametrize("name", ["bccd", "raccoon", "aquarium", "mirror-mouse", "faces-london", "glue-tubes"])
def test_read_keeps_every_object_of_public_set(name):
    path = SHARED_DIRECTORY / "splits" / name / "test.json"
    reference = COCO(path)
    expected_counts = [len(reference.imgToAnns[image_id]) for image_id in reference.imgs]
    assert [len(image.objects) for image in read_labels(path, REGISTRY).images] == expected_counts
