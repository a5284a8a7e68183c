import pytest
from PIL import Image

from muntin import MuntinError
from support.label_sets import (
    BOX_DATASETS,
    CAT_BOXES,
    EXPECTED_BOXES,
    EXPECTED_POINTS,
    GENERATED_IMAGE,
    LABEL_STUDIO_INFO,
    POINT_DATASETS,
    YOLO_ROWS,
    assert_contains,
    get_boxes_by_file_name,
    get_named_boxes,
    get_visible_points,
    make_coco_document,
    make_label_studio_region,
    make_label_studio_tasks,
    make_voc_xml,
    read_single_image_labels,
    write_and_read_labels,
)

(TASK,) = BOX_DATASETS["label studio"]["project-3.json"]
UPLOAD_STEM = "0a1b2c3d-my_cat_1"
NOTES = {"categories": [{"id": 1, "name": "dog"}, {"id": 0, "name": "cat"}], **LABEL_STUDIO_INFO}
ZERO_BASED_BOXES = [(name, [x1 - 1, y1 - 1, x2, y2]) for name, (x1, y1, x2, y2) in EXPECTED_BOXES]
VOC_EXPORT = make_voc_xml(ZERO_BASED_BOXES, f"{UPLOAD_STEM}.jpg").replace(
    "<size>", "<owner><name>Label Studio</name></owner><size>"
)
EXPORTS = {
    "json": {"t.json": [TASK | {"data": {"image": f"/data/upload/1/{UPLOAD_STEM}.jpg"}}]},
    "proxy": {"t.json": [TASK | {"data": {"img": f"/storage-data/uploaded/?filepath=upload/1/{UPLOAD_STEM}.jpg"}}]},
    "coco": {"result.json": make_coco_document(f"images/99aa99aa__{UPLOAD_STEM}.jpg") | LABEL_STUDIO_INFO},
    "yolo": {f"labels/{UPLOAD_STEM}.txt": YOLO_ROWS, "classes.txt": "dog\ncat\n", "notes.json": NOTES},
    "voc": {f"Annotations/{UPLOAD_STEM}.xml": VOC_EXPORT},
}


@pytest.mark.parametrize("image_name", [f"{UPLOAD_STEM}.jpg", "my cat (1).jpg"])
@pytest.mark.parametrize("export_name", EXPORTS)
def test_export_finds_uploaded_or_original_image(tmp_path, export_name, image_name):
    dataset = write_and_read_labels(tmp_path, EXPORTS[export_name] | {f"images/{image_name}": GENERATED_IMAGE})
    assert get_boxes_by_file_name(dataset) == {image_name: EXPECTED_BOXES}
    assert dataset.problems == []


def test_two_uploads_with_one_name_do_not_share_original(tmp_path):
    tasks = [TASK, TASK | {"data": {"image": "/data/upload/3/77777777-a.jpg"}}]
    dataset = read_single_image_labels(tmp_path, "labels.json", tasks)
    assert (len(dataset.images), len(dataset.unusable_images)) == (0, 2)


def test_yolo_export_uses_edited_class_list(tmp_path):
    notes = NOTES | {"categories": NOTES["categories"][::-1]}
    files = {"notes.json": notes, "classes.txt": "lynx\ndog", "labels/a.txt": YOLO_ROWS}
    assert write_and_read_labels(tmp_path, files | {"images/a.jpg": GENERATED_IMAGE}).task.classes == ("lynx", "dog")


def test_yolo_export_takes_point_names_from_notes(tmp_path):
    notes = {"categories": [{"id": 0, "name": "cat", "keypoints": ["nose", "ear", "tail"]}], **LABEL_STUDIO_INFO}
    files = {"notes.json": notes, "labels/a.txt": POINT_DATASETS["yolo"]["a.txt"], "images/a.jpg": GENERATED_IMAGE}
    assert get_visible_points(write_and_read_labels(tmp_path, files)) == EXPECTED_POINTS


def test_latest_annotation_is_read_and_rectangle_rotates_about_its_corner(tmp_path):
    def make_annotation(x, day, **extra_keys):
        region = make_label_studio_region("rectangle", "cat", (1000, 500), x=x, y=20, width=30, height=20, rotation=90)
        return {"result": [region], "updated_at": f"2024-01-0{day}"} | extra_keys

    tasks = make_label_studio_tasks(
        make_annotation(x=20, day=2), make_annotation(x=50, day=1), make_annotation(x=60, day=3, was_cancelled=True)
    )
    dataset = read_single_image_labels(tmp_path, "export.json", tasks, Image.new("RGB", (1000, 500)))
    assert get_named_boxes(dataset) == [("cat", [100, 100, 200, 400])]


@pytest.mark.parametrize(
    ("task_data", "image_references"),
    [
        ({"left": "a.jpg", "right": "b.jpg"}, [{"to_name": "left"}, {"to_name": "right"}]),
        ({"pages": ["a.jpg", "b.jpg"]}, [{"to_name": "image", "item_index": index} for index in (0, 1)]),
    ],
)
def test_shapes_of_multi_image_task_go_to_their_images(tmp_path, task_data, image_references):
    regions = TASK["annotations"][0]["result"]
    results = [region | reference for region, reference in zip(regions, image_references, strict=True)]
    task = {"data": task_data, "annotations": [{"result": results}]}
    dataset = write_and_read_labels(tmp_path, {"t.json": [task], "a.jpg": GENERATED_IMAGE, "b.jpg": GENERATED_IMAGE})
    assert get_boxes_by_file_name(dataset) == {"a.jpg": CAT_BOXES, "b.jpg": EXPECTED_BOXES[1:]}

    with pytest.raises(MuntinError) as caught:
        write_and_read_labels(tmp_path, {"t.json": [task | {"data": {"front": "a.jpg", "back": "b.jpg"}}]})
    assert_contains(caught.value, "t.json: [0]: ", "front or back")
