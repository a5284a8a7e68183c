import pytest

from support.label_sets import (
    CAT_BOXES,
    EXPECTED_BOXES,
    LABEL_STUDIO_INFO,
    assert_contains,
    encode_oriented_jpeg,
    get_boxes_by_file_name,
    get_named_boxes,
    make_coco_document,
    make_coco_with_annotations,
    read_single_image_labels,
)


@pytest.mark.parametrize("first_key", ["images", "annotations", "categories"])
def test_large_file_is_detected_with_any_key_order(tmp_path, first_key):
    document = make_coco_document()
    document[first_key][0]["remark"] = "x" * 70_000
    dataset = read_single_image_labels(tmp_path, "a.json", {first_key: document[first_key]} | document)
    assert get_named_boxes(dataset) == EXPECTED_BOXES


def test_cvat_mask_is_not_crowd_and_is_not_rotated_again(tmp_path):
    mask = {
        "bbox": [10, 10, 20, 30],
        "iscrowd": 1,
        "segmentation": {"counts": [5000]},
        "attributes": {"occluded": False, "rotation": 90},
    }
    dataset = read_single_image_labels(tmp_path, "a.json", make_coco_with_annotations(mask))
    assert get_named_boxes(dataset) == CAT_BOXES
    assert dataset.images[0].objects.ignored.tolist() == [False]


def test_roboflow_class_keeps_id_that_annotations_use(tmp_path):
    categories = [{"id": 0, "name": "cat"}, {"id": 7, "name": "cat"}]
    document = make_coco_with_annotations({"bbox": [1, 1, 9, 9]}, categories=categories)
    assert read_single_image_labels(tmp_path, "a.json", document).task.class_ids == {"cat": 7}


def test_label_studio_export_is_upright_despite_declared_size(tmp_path):
    def read_annotations(*annotations):
        document = make_coco_with_annotations(*annotations, **LABEL_STUDIO_INFO)
        return read_single_image_labels(tmp_path, "a.json", document, encode_oriented_jpeg(6))

    box = {"bbox": [10, 20, 20, 30]}
    polygon = {"bbox": [20, 10, 40, 15], "segmentation": [[20, 10, 60, 10, 60, 25]]}
    for annotation in (box, polygon):
        dataset = read_annotations(annotation)
        assert dataset.images[0].size == (50, 100)
        assert get_named_boxes(dataset) == [("cat", [10, 20, 30, 50])]
    assert_contains(read_annotations(box, polygon).problems[0], "a.jpg: ", "distorts")


def test_label_studio_export_keeps_first_record_of_repeated_image(tmp_path):
    annotations = [{"bbox": [10, 10, 20, 30]}, {"bbox": [1, 1, 9, 9], "image_id": 2}]
    document = make_coco_with_annotations(*annotations, **LABEL_STUDIO_INFO)
    document["images"].append(document["images"][0] | {"id": 2})
    dataset = read_single_image_labels(tmp_path, "a.json", document)
    assert get_boxes_by_file_name(dataset) == {"a.jpg": CAT_BOXES}
    assert len(dataset.images) == 1
    assert_contains(dataset.problems[0], "a.json: a.jpg: ", "latest", "1 in all")


@pytest.mark.parametrize(
    ("declared_fields", "expected_fields"),
    [({"weight": "value", "remark": "text"}, {"weight": "value"}), (["weight"], {})],
)
def test_info_declares_only_fields_of_built_in_types(tmp_path, declared_fields, expected_fields):
    annotation = {"bbox": [1, 1, 9, 9], "weight": 3, "remark": "a"}
    document = make_coco_with_annotations(annotation, info={"fields": declared_fields})
    assert read_single_image_labels(tmp_path, "a.json", document).task.fields == expected_fields
