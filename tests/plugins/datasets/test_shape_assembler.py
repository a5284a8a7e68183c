"""Assembling objects from grouped shapes and separate points, and the marks of ignored regions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import muntin
from support.label_sets import (
    CAT_BOXES,
    CVAT_CAT_ATTRIBUTES,
    EXPECTED_BOXES,
    LABEL_STUDIO_INFO,
    assert_contains,
    get_named_boxes,
    get_visible_points,
    make_coco_with_annotations,
    make_cvat_xml,
    make_label_studio_region,
    make_label_studio_tasks,
    make_labelme_document,
    read_single_image_labels,
)

CAT_HALVES = [[10, 10], [15, 40]], [[25, 10], [30, 40]]
DOG_CORNERS = [[50, 5], [90, 25]]


def make_labelme_web_object(object_id, class_name, parent_id, vertices):
    """Return an `object` element of the LabelMe web tool."""
    points = "".join(f"<pt><x>{x}</x><y>{y}</y></pt>" for x, y in vertices)
    parts = f"<parts><ispartof>{parent_id}</ispartof></parts>"
    return f"<object><name>{class_name}</name><id>{object_id}</id>{parts}<polygon>{points}</polygon></object>"


def make_cvat_skeleton(class_name, attributes=""):
    points = '<points label="nose" points="12,12"/><points label="tail" points="20,30"/>'
    return f'<skeleton label="{class_name}" {attributes}>{points}</skeleton>'


GROUPED_PARTS = {
    "a.json": make_labelme_document(
        ("cat", "rectangle", CAT_HALVES[0], 0),
        ("cat", "rectangle", CAT_HALVES[1], 0),
        ("dog", "rectangle", DOG_CORNERS, 0),
    ),
    "a.xml": make_cvat_xml(
        '<polygon label="cat" group_id="2" points="10,10;15,10;15,40"/>'
        '<mask label="cat" group_id="2" left="25" top="10" width="5" height="30"/>'
        '<box label="dog" group_id="2" xtl="50" ytl="5" xbr="90" ybr="25"/>'
    ),
    "web.xml": "<annotation><filename>a.jpg</filename>"
    + make_labelme_web_object(0, "cat", "", CAT_HALVES[0])
    + make_labelme_web_object(1, "cat", 0, CAT_HALVES[1])
    + make_labelme_web_object(2, "dog", 0, DOG_CORNERS)
    + "</annotation>",
    "tasks.json": make_label_studio_tasks(
        {
            "result": [
                make_label_studio_region("rectangle", "cat", x=10, y=20, width=5, height=60, id="a"),
                make_label_studio_region("rectangle", "cat", x=25, y=20, width=5, height=60, id="b", parentID="a"),
                make_label_studio_region("rectangle", "dog", x=50, y=10, width=40, height=40, id="c", parentID="a"),
            ]
        }
    ),
}


@pytest.mark.parametrize("file_name", GROUPED_PARTS)
def test_grouped_parts_of_one_class_are_merged(tmp_path, file_name):
    assert get_named_boxes(read_single_image_labels(tmp_path, file_name, GROUPED_PARTS[file_name])) == EXPECTED_BOXES


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 80), st.integers(0, 30)), min_size=1, max_size=6))
def test_merged_box_bounds_its_parts(tmp_path_factory, parts):
    document = make_labelme_document(*(("cat", "rectangle", [[x + 9, y + 9], [x, y]], group) for group, x, y in parts))
    origins_by_group = {}
    for group, x, y in parts:
        origins_by_group.setdefault(group, []).append((x, y))
    expected = [("cat", [*np.min(origins, 0), *np.max(origins, 0) + 9]) for origins in origins_by_group.values()]
    assert get_named_boxes(read_single_image_labels(tmp_path_factory.mktemp("parts"), "a.json", document)) == expected


DOCUMENTS_WITH_POINTS = {
    "skeleton_in_box.xml": make_cvat_xml(f'<box label="cat" {CVAT_CAT_ATTRIBUTES}/>' + make_cvat_skeleton("cat")),
    "skeleton_grouped_with_parts.xml": make_cvat_xml(
        '<box label="cat" group_id="1" xtl="10" ytl="10" xbr="15" ybr="40"/>'
        '<box label="cat" group_id="1" xtl="25" ytl="10" xbr="30" ybr="40"/>'
        + make_cvat_skeleton("pose", 'group_id="1"')
    ),
    "points_in_separate_group.json": make_labelme_document(
        ("cat", "rectangle", [[10, 10], [30, 40]]), ("nose", "point", [[12, 12]], 3), ("tail", "point", [[20, 30]], 3)
    ),
    "label_studio_coco.json": make_coco_with_annotations(
        {"bbox": [10, 10, 20, 30]},
        {"category_id": 8, "bbox": [12, 12, 8, 18], "keypoints": [12, 12, 2, 20, 30, 2]},
        categories=[{"id": 7, "name": "cat"}, {"id": 8, "name": "default", "keypoints": ["nose", "tail"]}],
        **LABEL_STUDIO_INFO,
    ),
}


@pytest.mark.parametrize("file_name", DOCUMENTS_WITH_POINTS)
def test_points_are_attached_to_their_box(tmp_path, file_name):
    dataset = read_single_image_labels(tmp_path, file_name, DOCUMENTS_WITH_POINTS[file_name])
    assert get_named_boxes(dataset) == CAT_BOXES
    assert get_visible_points(dataset) == [{"nose": [12, 12], "tail": [20, 30]}]


def test_skeleton_in_box_of_another_class_is_separate_object(tmp_path):
    document = make_cvat_xml(f'<box label="cage" {CVAT_CAT_ATTRIBUTES}/>' + make_cvat_skeleton("mouse"))
    dataset = read_single_image_labels(tmp_path, "a.xml", document)
    assert [class_name for class_name, _ in get_named_boxes(dataset)] == ["cage", "mouse"]


def test_point_inside_two_boxes_is_reported(tmp_path):
    document = make_labelme_document(
        ("cat", "rectangle", [[0, 0], [20, 20]]),
        ("cat", "rectangle", [[0, 0], [30, 30]]),
        ("nose", "point", [[5, 5]]),
        ("tail", "point", [[25, 25]]),
    )
    dataset = read_single_image_labels(tmp_path, "a.json", document)
    assert get_visible_points(dataset) == [{}, {"tail": [25, 25]}]
    assert_contains(dataset.problems[0], "a.json: points", "1 in all")


@pytest.mark.parametrize("class_name", ["__ignore__", "DontCare", "ignored regions"])
def test_ignore_region_applies_to_every_class(tmp_path, class_name):
    named_boxes = [(class_name, [1, 2, 8, 9]), *EXPECTED_BOXES, ("_background_", [3, 3, 9, 9])]
    document = make_labelme_document(*((name, "rectangle", [box[:2], box[2:]]) for name, box in named_boxes))
    dataset = read_single_image_labels(tmp_path, "a.json", document)
    assert get_named_boxes(dataset) == [*EXPECTED_BOXES, ("cat", [1, 2, 8, 9]), ("dog", [1, 2, 8, 9])]
    assert dataset.images[0].objects.ignored.tolist() == [False, False, True, True]
    report = muntin.check(tmp_path)
    assert (report["objects"], report["ignored_objects"], report["problems"]) == ({"cat": 1, "dog": 1}, 1, [])


CAT_BBOX = {"bbox": [10, 10, 20, 30]}
FLAGGED_DOCUMENTS = {
    "coco.json": make_coco_with_annotations(CAT_BBOX | {"ignore": 1}),
    "attribute.json": make_coco_with_annotations(CAT_BBOX | {"attributes": {"occluded": False, "is_crowd": True}}),
    "mask.json": make_coco_with_annotations(CAT_BBOX | {"iscrowd": 1, "segmentation": {"counts": [5000]}}),
    "cvat.xml": make_cvat_xml(
        f'<box label="cat" {CVAT_CAT_ATTRIBUTES}><attribute name="difficult">true</attribute></box>'
    ),
    "a.json": make_labelme_document()
    | {"shapes": [{"label": "cat", "points": [[10, 10], [30, 40]], "flags": {"iscrowd": True}}]},
    "a.csv": "image,kind,xmin,ymin,xmax,ymax,Difficult\na.jpg,cat,10,10,30,40,TRUE\n",
}


@pytest.mark.parametrize("file_name", FLAGGED_DOCUMENTS)
def test_crowd_flag_marks_object_as_ignored(tmp_path, cli, file_name):
    dataset = read_single_image_labels(tmp_path, file_name, FLAGGED_DOCUMENTS[file_name])
    assert get_named_boxes(dataset) == CAT_BOXES
    assert dataset.images[0].objects.ignored.tolist() == [True]
    _, _, stderr = cli("check", tmp_path)
    assert "`iscrowd`" in stderr
