"""Which files and directories are splits, and what becomes of one that is absent."""

import pytest

from support.label_sets import (
    GENERATED_IMAGE,
    POINT_DATASETS,
    YOLO_ROWS,
    make_coco_document,
    make_cvat_xml,
    make_labelme_document,
    make_voc_xml,
    write_and_read_labels,
)

LABEL_FILES_BY_FORMAT = {
    "yolo": ("a.txt", YOLO_ROWS),
    "voc": ("a.xml", make_voc_xml()),
    "labelme": ("a.json", make_labelme_document(("cat", "rectangle", [[1, 1], [9, 9]])) | {"imagePath": "a.jpg"}),
    "coco": ("labels.json", make_coco_document()),
}
DIRECTORY_LAYOUTS = [
    {"Train": "train", "Validation": "val", "test-dev2017": "test"},
    {"trainset": "train", "ValImages": "val", "obj_Test_data": "test"},
    {"training": "train", "dev": "val", "testing": "test"},
    {"pets_training": "train", "pets_val": "val", "pets_test": "test"},
    {"train": "train", "real_test": "test", "test_tubes": None},
    {"test_tubes/train": "train", "test_tubes/valid": "val"},
    {"test_tubes": None, "beakers": None},
    {"m1_training": None, "m1_test": None, "2024-05-01_test": None},
]
YOLO_TRAIN_FILES = {"images/train/a.jpg": GENERATED_IMAGE, "labels/train/a.txt": YOLO_ROWS}
YOLO_FILES = YOLO_TRAIN_FILES | {"images/val/a.jpg": GENERATED_IMAGE, "labels/val/a.txt": YOLO_ROWS}
YOLO_SPLITS = {"images/train/a.jpg": "train", "images/val/a.jpg": "val"}


def get_splits_by_path(data, directory):
    return {image.path.relative_to(directory).as_posix(): image.split for image in data.images}


@pytest.mark.parametrize("splits_by_directory", DIRECTORY_LAYOUTS, ids=" ".join)
@pytest.mark.parametrize("format_name", LABEL_FILES_BY_FORMAT)
def test_directory_is_split_unless_name_has_topic(tmp_path, format_name, splits_by_directory):
    file_name, content = LABEL_FILES_BY_FORMAT[format_name]
    files = {}
    for directory in splits_by_directory:
        files |= {f"{directory}/{file_name}": content, f"{directory}/a.jpg": GENERATED_IMAGE}
    data = write_and_read_labels(tmp_path, files)
    expected_splits = {f"{directory}/a.jpg": split for directory, split in splits_by_directory.items()}
    assert get_splits_by_path(data, tmp_path) == expected_splits
    for directory, split in splits_by_directory.items():
        assert (f"The {split} split is 1 of the images in {tmp_path / directory}." in data.notes) == bool(split)


def test_name_that_only_mentions_split_is_noted(tmp_path):
    data = write_and_read_labels(tmp_path, {"pets_val/a.txt": YOLO_ROWS, "pets_val/a.jpg": GENERATED_IMAGE})
    assert any("'pets_val'" in note and "--val" in note for note in data.notes)


def test_class_directory_is_not_split(tmp_path):
    files = {}
    for name in ("valid", "forged"):
        files |= {f"{name}/a.xml": make_voc_xml([(name, [1, 1, 9, 9])]), f"{name}/a.jpg": GENERATED_IMAGE}
    assert [image.split for image in write_and_read_labels(tmp_path, files).images] == [None, None]


@pytest.mark.parametrize("video_names", [("m1_training", "m1_test"), ("train", "test")])
def test_video_directory_is_not_split(tmp_path, video_names):
    files = {}
    for video_name in video_names:
        for path, content in POINT_DATASETS["deeplabcut"].items():
            renamed_content = content.replace("day1", video_name) if isinstance(content, str) else content
            files[path.replace("day1", video_name)] = renamed_content
    assert [image.split for image in write_and_read_labels(tmp_path, files).images] == [None, None]


@pytest.mark.parametrize(
    ("config", "expected_message"),
    [
        ("train: images/train\nvalidation: images/val", "The val split is 1"),
        ("Train: [images/train/a.jpg]\nValidation: list.txt", "The val split is 1"),
        ("train: images/train\nval: images/val\ntest: ../test/images", "test split, ../test/images"),
        ("train: images/train\nval: images/val\ntest: images/val", "all images of the val split"),
        ("train: images/train\nval: images", "all images of the train split"),
        ("train: images\nval: images/val", "The val split is 1"),
    ],
)
def test_yolo_split_takes_no_images_of_another(tmp_path, config, expected_message):
    files = YOLO_FILES | {"data.yaml": f"{config}\nnames: [cat, dog]", "list.txt": "./images/val/a.jpg"}
    data = write_and_read_labels(tmp_path, files)
    assert get_splits_by_path(data, tmp_path) == YOLO_SPLITS
    assert expected_message in " ".join(data.notes + data.problems)


def test_absent_yolo_val_split_is_empty_and_reported(tmp_path):
    config = "train: images/train\nval: ../valid/images\nnames: [cat, dog]"
    data = write_and_read_labels(tmp_path, YOLO_TRAIN_FILES | {"data.yaml": config})
    assert get_splits_by_path(data, tmp_path) == {"images/train/a.jpg": "train"}
    assert "val split" in data.problems[0]


@pytest.mark.parametrize(
    "label_files",
    [
        {f"annotations/instances_{split}.json": make_coco_document() for split in ("train", "val")},
        {f"labels/{split}/a.xml": make_voc_xml() for split in ("train", "val")},
        {"a.csv": "file,x1,y1,x2,y2\ntrain/a.jpg,1,1,9,9\nval/a.jpg,1,1,9,9\n"},
    ],
    ids=["coco", "voc", "csv"],
)
def test_split_with_missing_images_takes_none_of_equal_name(tmp_path, label_files):
    data = write_and_read_labels(tmp_path, label_files | {"train/a.jpg": GENERATED_IMAGE})
    assert get_splits_by_path(data, tmp_path) == {"train/a.jpg": "train"}
    assert [image.split for image in data.unusable_images] == ["val"]


def test_listed_images_in_other_directory_keep_their_splits(tmp_path):
    files = {
        "obj_Train_data/a.txt": YOLO_ROWS,
        "obj_Test_data/b.txt": YOLO_ROWS,
        "Train.txt": "data/obj_Train_data/a.jpg",
        "Test.txt": "data/obj_Test_data/b.jpg",
        "photos/a.jpg": GENERATED_IMAGE,
        "photos/b.jpg": GENERATED_IMAGE,
    }
    data = write_and_read_labels(tmp_path, files)
    assert get_splits_by_path(data, tmp_path) == {"photos/a.jpg": "train", "photos/b.jpg": "test"}
    assert data.problems == []


def test_split_disambiguates_images_of_equal_name(tmp_path):
    files = {f"{split}-annotations-bbox.json": make_coco_document() for split in ("train", "validation")}
    data = write_and_read_labels(tmp_path, files | dict.fromkeys(YOLO_SPLITS, GENERATED_IMAGE))
    assert get_splits_by_path(data, tmp_path) == YOLO_SPLITS


def test_split_without_label_file_is_excluded(tmp_path):
    config = "train: images/train\ntest: images/test\nnames: [a, b]"
    data = write_and_read_labels(tmp_path, YOLO_FILES | {"images/test/b.jpg": GENERATED_IMAGE, "data.yaml": config})
    assert get_splits_by_path(data, tmp_path) == YOLO_SPLITS
    assert "has no label file" in " ".join(data.notes)


def test_voc_lists_are_splits_except_those_of_a_class(tmp_path):
    lists = {"default": "a", "Validation": "day/b", "train_val": "a -1\nday/b 1"}
    files = {f"ImageSets/Main/{name}.txt": content for name, content in lists.items()}
    for stem in ("a", "day/b"):
        files |= {f"Annotations/{stem}.xml": make_voc_xml(), f"JPEGImages/{stem}.jpg": GENERATED_IMAGE}
    data = write_and_read_labels(tmp_path, files)
    assert get_splits_by_path(data, tmp_path) == {"JPEGImages/a.jpg": None, "JPEGImages/day/b.jpg": "val"}
    assert data.unusable_images == []


def test_csv_column_names_split(tmp_path):
    names = ("TRAIN", "VALIDATE", "holdout")
    table = "file,x1,y1,x2,y2,split\n" + "".join(f"{name}.jpg,1,1,9,9,{name}\n" for name in names)
    data = write_and_read_labels(tmp_path, {"a.csv": table} | {f"{name}.jpg": GENERATED_IMAGE for name in names})
    assert [image.split for image in data.images] == ["train", "val", "unlisted"]


@pytest.mark.parametrize(("subset", "expected_split"), [("Validation", "val"), ("test tubes", "train")])
def test_cvat_subset_names_split(tmp_path, subset, expected_split):
    xml = make_cvat_xml('<box label="cat" xtl="1" ytl="1" xbr="9" ybr="9"/>')
    files = {"a.xml": xml.replace("<image", f'<image subset="{subset}"'), "a.jpg": GENERATED_IMAGE}
    assert [image.split_name for image in write_and_read_labels(tmp_path, files).images] == [expected_split]
