import pytest

from muntin import MuntinError
from muntin.data import read_image
from support.label_sets import (
    CAT_BOXES,
    GENERATED_IMAGE,
    assert_contains,
    encode_oriented_jpeg,
    get_named_boxes,
    make_voc_xml,
    read_single_image_labels,
    write_and_read_labels,
)


def test_pixels_count_from_one_and_parts_are_not_objects(tmp_path):
    part = "<part><name>head</name><bndbox><xmin>2</xmin><ymin>2</ymin><xmax>3</xmax><ymax>3</ymax></bndbox></part>"
    document = make_voc_xml([("cat", [0, 0, 10, 10])], extra_xml=f"<difficult>1</difficult>{part}")
    assert "<xmin>1</xmin><ymin>1</ymin><xmax>10</xmax>" in document
    dataset = write_and_read_labels(tmp_path, {"a.xml": document, "a.jpg": GENERATED_IMAGE, "b.jpg": GENERATED_IMAGE})
    assert get_named_boxes(dataset) == [("cat", [0, 0, 10, 10])]
    assert dataset.images[0].objects.ignored.tolist() == [True]
    part_problem, unlabelled_problem = dataset.problems
    assert "a.xml: object 1: parts" in part_problem
    assert_contains(unlabelled_problem, "b.jpg: ", "no labels")


@pytest.mark.parametrize(
    ("tool_xml", "expected_origin"),
    [
        ("<source><annotation>Unknown</annotation><image>Unknown</image></source>", [40, 20]),
        ("<owner><name>Label Studio</name></owner>", [40, 20]),
        ("<source><database>Unknown</database></source>", [39, 19]),
    ],
    ids=["cvat", "label studio", "labelimg"],
)
def test_first_pixel_follows_exporting_tool(tmp_path, tool_xml, expected_origin):
    document = make_voc_xml([("cat", [39, 19, 60, 30])]).replace("<size>", f"{tool_xml}<size>")
    dataset = read_single_image_labels(tmp_path, "a.xml", document)
    assert get_named_boxes(dataset) == [("cat", [*expected_origin, 60, 30])]


def encode_document(declared_encoding, actual_encoding):
    declaration = f'<?xml version="1.0" encoding="{declared_encoding}"?>'
    return (declaration + make_voc_xml([("猫", [1, 1, 9, 9])])).encode(actual_encoding)


@pytest.mark.parametrize(("declared", "actual"), [("gb2312", "gb2312"), ("utf-8", "utf-16"), ("utf-16", "utf-8")])
def test_xml_is_decoded_by_declaration_or_byte_order_mark(tmp_path, declared, actual):
    assert read_single_image_labels(tmp_path, "a.xml", encode_document(declared, actual)).task.classes == ("猫",)


def test_unknown_xml_encoding_is_rejected(tmp_path):
    with pytest.raises(MuntinError) as caught:
        read_single_image_labels(tmp_path, "a.xml", encode_document("ansi-0", "gb2312"))
    assert_contains(caught.value, "a.xml:1: ", "ANSI-0", "UTF-8")


@pytest.mark.parametrize("orientation", [2, 3, 4])
def test_size_preserving_orientation_follows_convention_of_other_images(tmp_path, orientation):
    """The declared size shows whether the tool applied EXIF only if the orientation swaps width and height."""
    document = make_voc_xml(CAT_BOXES)
    dataset = write_and_read_labels(tmp_path, {"a.jpg": encode_oriented_jpeg(orientation), "a.xml": document})
    assert get_named_boxes(dataset) == CAT_BOXES

    dataset = write_and_read_labels(tmp_path, {"b.jpg": encode_oriented_jpeg(6, seed=1), "b.xml": document})
    x1, y1, x2, y2 = dataset.images[0].objects.boxes[0].round().astype(int)
    stored_crop = read_image(encode_oriented_jpeg(1))[10:40, 10:30]
    assert read_image(dataset.images[0].path)[y1:y2, x1:x2].sum() == stored_crop.sum()
    assert_contains(dataset.notes[-1], "rotated", "2 in all")

    upright_document = document.replace("<width>100", "<width>50").replace("<height>50", "<height>100")
    dataset = write_and_read_labels(tmp_path, {"c.jpg": encode_oriented_jpeg(6, seed=2), "c.xml": upright_document})
    assert get_named_boxes(dataset) == CAT_BOXES
    assert_contains(dataset.problems[0], "a.jpg: ", "may or may not")
