"""Choosing a reader, and the advice for input that no reader accepts or whose images cannot be used."""

import pytest

import muntin
from muntin import MuntinError
from muntin.data.errors import UnknownFormatError
from support.label_sets import (
    CAT_BOXES,
    CVAT_CAT_ATTRIBUTES,
    EXPECTED_BOXES,
    GENERATED_IMAGE,
    YOLO_ROWS,
    assert_contains,
    get_named_boxes,
    make_coco_document,
    make_cvat_xml,
    make_labelme_document,
    make_noise_image,
    make_voc_xml,
    write_and_read_labels,
    write_files,
)


def test_lowest_rank_wins_and_other_format_can_be_selected(tmp_path, cli):
    files = {"a.xml": make_voc_xml(CAT_BOXES), "a.jpg": GENERATED_IMAGE, "labels.json": make_coco_document()}
    _, stdout, _ = cli("check", write_files(tmp_path, files))
    assert_contains(stdout, "read as coco", "--format voc")
    assert muntin.check(tmp_path, format="voc")["objects"] == {"cat": 1}
    _, _, stderr = cli("check", tmp_path, "--format", "vok")
    assert_contains(stderr, "'vok'", "'voc'")


@pytest.mark.parametrize(
    ("coco_content", "expected_cause"),
    [('{"images": [{"file_name": "a.jpg", ', "coco.json:1: "), (make_coco_document("gone.jpg"), "None of the images")],
)
def test_unusable_format_falls_back_to_next_reader(tmp_path, coco_content, expected_cause):
    files = {"coco.json": coco_content, "a.xml": make_voc_xml(), "a.jpg": GENERATED_IMAGE}
    dataset = write_and_read_labels(tmp_path, files)
    assert get_named_boxes(dataset) == EXPECTED_BOXES
    assert dataset.notes[0] == f"{tmp_path}: read as voc."
    assert_contains(dataset.notes[1], " coco ", expected_cause)


@pytest.mark.parametrize(
    ("file_name", "content", "expected_term"),
    [
        ("export.zip", "PK", "archive"),
        ("boxes.xlsx", "PK", "CSV"),
        ("CollectedData_me.h5", "?", "DeepLabCut"),
        ("a.json", [{"image": "a.jpg", "annotations": [{"label": "cat", "coordinates": {}}]}], "Create ML"),
        ("a.json", [{"image": "a.jpg", "label": [], "annotation_id": 1, "lead_time": 2}], "JSON-MIN"),
        ("a.json", {"a.jpg": {"regions": [{"shape_attributes": {}, "region_attributes": {}}]}}, "VGG"),
        ("a.json", [{"image_id": 1, "category_id": 7, "bbox": [1, 1, 9, 9], "score": 0.5}], "COCO results"),
        ("a.txt", "Car" + " 0.5" * 14, "KITTI"),
        ("gt.txt", "1,1,10,10,20,30,1,1,1", "MOT"),
        ("a.json", "", "is empty"),
        ("a.json", "// boxes\n{}", "not valid JSON"),
        ("a.jpg", GENERATED_IMAGE, "has images"),
    ],
)
def test_unsupported_input_is_identified(tmp_path, file_name, content, expected_term):
    write_files(tmp_path, {file_name: content})
    for path in (tmp_path, tmp_path / file_name):
        with pytest.raises(UnknownFormatError, match=expected_term):
            muntin.check(path)


CVAT_VIDEO = f'<annotations><track label="cat"><box frame="0" {CVAT_CAT_ATTRIBUTES}/></track></annotations>'
LABELME_DOCUMENT = make_labelme_document(("cat", "rectangle", [[10, 10], [30, 40]]))


@pytest.mark.parametrize(
    ("files", "expected_advice"),
    [
        ({"a.xml": CVAT_VIDEO}, '"CVAT for images"'),
        ({"a.xml": make_cvat_xml(f'<box label="cat" {CVAT_CAT_ATTRIBUTES}/>')}, 'again with "Save images"'),
        ({"a.json": LABELME_DOCUMENT | {"imageData": "AAAA"}}, "`imageData`"),
        ({"labels/a.txt": YOLO_ROWS}, "a.txt: no image"),
    ],
)
def test_export_without_images_gets_advice(tmp_path, cli, files, expected_advice):
    status, stdout, stderr = cli("check", write_files(tmp_path / "set", files))
    assert status == 1
    assert expected_advice in stdout
    assert "None of the images" in stderr


@pytest.mark.parametrize(
    "files",
    [{"labels/b.txt": YOLO_ROWS}, {"b.xml": make_voc_xml(file_name="b.JP2")}, {"a.json": make_coco_document("b.JP2")}],
)
def test_image_of_unsupported_type_is_reported(tmp_path, files):
    (problem,) = write_and_read_labels(tmp_path / "set", files | {"images/b.JP2": "?"}).problems
    assert_contains(problem, "b.JP2: ", "format")


def test_labelled_stack_is_reported(tmp_path):
    make_noise_image(0).save(tmp_path / "a.tif", save_all=True, append_images=[make_noise_image(1)])
    dataset = write_and_read_labels(tmp_path, {"a.xml": make_voc_xml(file_name="a.tif")})
    assert get_named_boxes(dataset) == EXPECTED_BOXES
    assert_contains(dataset.problems[0], "a.tif: ", "pages")


def test_ambiguous_image_name_is_error(tmp_path):
    files = {"labels.json": make_coco_document(), "x/a.jpg": GENERATED_IMAGE, "y/a.jpg": GENERATED_IMAGE}
    with pytest.raises(MuntinError) as caught:
        write_and_read_labels(tmp_path, files)
    assert_contains(caught.value, tmp_path / "x/a.jpg", tmp_path / "y/a.jpg")


def test_frame_of_another_video_does_not_match(tmp_path):
    files = {"labels.json": make_coco_document("x/a.jpg"), "x/b.jpg": GENERATED_IMAGE, "y/a.jpg": GENERATED_IMAGE}
    dataset = write_and_read_labels(tmp_path, files)
    assert (len(dataset.images), len(dataset.unusable_images)) == (0, 1)


def test_check_counts_include_missing_images(tmp_path):
    files = {
        "train/a.xml": make_voc_xml(),
        "val/b.xml": make_voc_xml(CAT_BOXES),
        "val/c.xml": make_voc_xml(EXPECTED_BOXES[1:], "c.jpg"),
        "train/a.jpg": GENERATED_IMAGE,
        "val/b.jpg": GENERATED_IMAGE,
    }
    report = muntin.check(write_files(tmp_path, files))
    assert (report["images"], report["usable_images"]) == (3, 2)
    assert report["splits"]["val"]["objects"] == {"cat": 1, "dog": 1}
    assert_contains(report["notes"][-1], "Images: 1.", "objects: 1.")
    assert_contains(report["problems"][1], "c.jpg: ", "'dog'", "val split")
