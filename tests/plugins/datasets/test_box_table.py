import pytest

from muntin import MuntinError
from muntin_plugins.datasets.box_table import CsvReader
from muntin_plugins.datasets.errors import LabelSchemaError
from support.label_sets import (
    CAT_BOXES,
    GENERATED_IMAGE,
    assert_contains,
    get_named_boxes,
    read_single_image_labels,
    write_and_read_labels,
    write_files,
)


@pytest.mark.parametrize(
    ("row", "expected_values"),
    [
        ('a.jpg,cat,1,1,"1,234",9', ["xmax", "'1,234'", "1.234", "1234"]),
        ("a.jpg,cat,1,1,#REF!,9", ["xmax", "'#REF!'"]),
        ("a.jpg,cat,1,5,1,1,9,9", ["more cells"]),
    ],
)
def test_invalid_row_is_reported_with_line_number(tmp_path, row, expected_values):
    with pytest.raises(MuntinError) as caught:
        write_and_read_labels(tmp_path, {"a.csv": f"file,class,xmin,ymin,xmax,ymax\n{row}"})
    assert_contains(caught.value, "a.csv:2: ", *expected_values)


def test_width_and_height_are_image_size_unless_they_match_box(tmp_path):
    table = "image,class,x1,y1,x2,y2,x_center,y_center,width,height\na.jpg,cat,10,10,30,40,20,25,"
    assert get_named_boxes(read_single_image_labels(tmp_path, "a.csv", table + "20,30\n")) == CAT_BOXES
    assert "200x100" in read_single_image_labels(tmp_path, "a.csv", table + "200,100\n").problems[0]


def test_label_setting_selects_class_column_or_names_missing_one(tmp_path):
    table = "file,kind,colour,x1,y1,x2,y2\na.jpg,cat,black,1,1,9,9\n"
    write_files(tmp_path, {"a.csv": table, "a.jpg": GENERATED_IMAGE})
    assert CsvReader(label="Colour").read(tmp_path).task.classes == ("black",)
    with pytest.raises(LabelSchemaError) as caught:
        CsvReader(label="breed").read(tmp_path)
    assert_contains(caught.value, "`label`", "'breed'", "kind, colour")


def test_point_columns_are_read_above_score_threshold(tmp_path):
    header = "file,class,xmin,ymin,xmax,ymax,nose.x,nose.y,nose.score,tail.x,tail.y,tail.score"
    dataset = read_single_image_labels(tmp_path, "a.csv", f"{header}\na.jpg,cat,10,10,30,40,12,14,0.9,20,30,0.01\n")
    assert (dataset.task.points, dataset.problems) == (("nose", "tail"), [])
    assert dataset.images[0].objects.fields["landmarks"].tolist() == [[[12, 14, 1], [0, 0, 0]]]
