import json

import numpy as np
from pycocotools.coco import COCO

from muntin.data import ABSENT, UNLABELLED, VISIBLE
from muntin.data.coco import CocoBuilder, encode_coco_boxes, encode_coco_keypoints


def test_builder_output_loads_in_pycocotools(tmp_path):
    builder = CocoBuilder()
    builder.add_category(7, "cat", keypoints=["nose", "tail"])
    builder.add_image(3, "a.png", (100, 50), split="val")
    builder.add_annotation(3, 7, (10, 20, 30, 4), keypoints=[11, 21, 2, 0, 0, 0])
    builder.add_annotation(3, 7, (0, 0, 5, 5), is_crowd=True, segmentation=[])
    (tmp_path / "labels.json").write_text(json.dumps(builder.to_dict({"description": "cats"})))

    reference = COCO(tmp_path / "labels.json")

    shared_keys = {"image_id": 3, "category_id": 7}
    keypoint_keys = {"keypoints": [11, 21, 2, 0, 0, 0], "num_keypoints": 1}
    assert reference.anns == {
        1: {"id": 1, "bbox": [10, 20, 30, 4], "area": 120, "iscrowd": 0} | shared_keys | keypoint_keys,
        2: {"id": 2, "bbox": [0, 0, 5, 5], "area": 25, "iscrowd": 1, "segmentation": []} | shared_keys,
    }
    assert reference.imgs == {3: {"id": 3, "file_name": "a.png", "width": 100, "height": 50, "split": "val"}}
    assert reference.cats == {7: {"id": 7, "name": "cat", "keypoints": ["nose", "tail"]}}
    assert reference.dataset["info"] == {"description": "cats"}


def test_builder_rounds_area_and_keeps_standard_keys():
    builder = CocoBuilder(area_decimals=2)
    builder.add_annotation(3, 7, (0, 0, 0.33, 0.5), fields={"weight": 4, "id": 9, "image_id": 9, "area": 9})
    (annotation,) = builder.to_dict()["annotations"]
    assert [annotation[key] for key in ("weight", "id", "image_id", "area")] == [4, 1, 3, 0.17]


def test_encode_coco_boxes_subtracts_in_float64():
    assert encode_coco_boxes(np.float32([[0.25, 2, 2**24, 7]])).tolist() == [[0.25, 2, 2**24 - 0.25, 5]]
    assert encode_coco_boxes([]).shape == (0, 4)


def test_encode_coco_keypoints_zeroes_points_that_are_not_visible():
    points = np.float32([[10, 20, VISIBLE], [1, 2, UNLABELLED], [3, 4, ABSENT]])
    assert encode_coco_keypoints(points) == [10, 20, 2, 0, 0, 0, 0, 0, 0]
    assert encode_coco_keypoints(points[:1], unit=(30, 40), decimals=3) == [0.333, 0.5, 2]
