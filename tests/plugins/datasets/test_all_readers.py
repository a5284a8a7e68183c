"""The behaviour that all built-in readers share."""

import json
import re

import pytest

import muntin
from muntin.config.pipeline import DataSection
from muntin.data.reading.readers import read_labels
from muntin.data.splitting.train_val import split_dataset
from support.label_sets import (
    BOX_DATASETS,
    EXPECTED_BOXES,
    EXPECTED_POINTS,
    GENERATED_IMAGE,
    POINT_DATASETS,
    REGISTRY,
    YOLO_ROWS,
    assert_contains,
    get_named_boxes,
    get_visible_points,
    make_coco_document,
    make_label_studio_region,
    make_label_studio_tasks,
    make_voc_xml,
    read_single_image_labels,
    write_and_read_labels,
    write_files,
)

ENCODERS = {
    "utf-8": str.encode,
    "notepad": lambda text: (text.replace("\n", "\r\n") + "\r\n\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
}
MACOS_METADATA_FILES = {
    "._a.jpg": "x",
    ".DS_Store": "x",
    "__MACOSX/a.jpg": GENERATED_IMAGE,
    "__MACOSX/a.txt": YOLO_ROWS,
}
UNRELATED_FILES = {
    "notes.json": {"categories": [{"id": 0, "name": "cow"}], "info": {}},
    "results.json": [{"image_id": 1, "category_id": 7, "bbox": [1, 1, 9, 9], "score": 0.5}],
    "manifest.json": {"images": [{"id": 1, "file_name": "a.jpg"}], "licenses": []},
    "settings.json": {"shapes": ["circle"], "model_version": 3, "from_name": "me", "imageData": False},
    "team.yaml": "names: [ann, bob]\n",
    "network.yaml": "nc: 80\nbackbone: []\n",
    "args.yaml": "name: run\nval: true\n",
    "schema.xml": "<schema><annotation><object/></annotation><annotations><image/></annotations></schema>",
}


@pytest.mark.parametrize("encoding", ENCODERS)
@pytest.mark.parametrize("name", BOX_DATASETS)
def test_readers_return_same_boxes(tmp_path, name, encoding):
    files = BOX_DATASETS[name] | MACOS_METADATA_FILES
    dataset = write_and_read_labels(tmp_path / "données 새", files, encode=ENCODERS[encoding])
    assert (len(dataset.images), dataset.unusable_images) == (1, [])
    assert get_named_boxes(dataset) == EXPECTED_BOXES


@pytest.mark.parametrize("encoding", ENCODERS)
@pytest.mark.parametrize("name", POINT_DATASETS)
def test_readers_return_same_points(tmp_path, name, encoding):
    dataset = write_and_read_labels(tmp_path, POINT_DATASETS[name], encode=ENCODERS[encoding])
    assert dataset.images[0].objects.boxes.round(2).tolist() == [[10, 10, 30, 40]]
    assert get_visible_points(dataset) == EXPECTED_POINTS
    assert dataset.task.mirrored_points == ((2, 1, 0) if name == "yolo" else None)


@pytest.mark.parametrize("name", ["coco official", "yolo roboflow", "voc", "csv", "cvat", "labelme", "darknet"])
def test_readers_accept_relative_paths(tmp_path, monkeypatch, name):
    monkeypatch.chdir(write_files(tmp_path / "set", BOX_DATASETS[name]))
    label_file = next(iter(BOX_DATASETS[name]))
    assert muntin.check(label_file)["usable_images"] == muntin.check(".")["usable_images"] == 1


@pytest.mark.parametrize("name", BOX_DATASETS)
def test_check_report_is_unmarked_and_unchanged_by_unrelated_files(tmp_path, name):
    report = muntin.check(write_files(tmp_path, BOX_DATASETS[name]))
    assert not report["model_labelled"]
    assert "model-labelled" not in str(report["notes"])
    assert muntin.check(write_files(tmp_path, UNRELATED_FILES)) == report


@pytest.mark.parametrize("name", BOX_DATASETS)
def test_notes_count_unlabelled_images_and_unread_media(tmp_path, name):
    extra_files = {
        "spare/z.png": GENERATED_IMAGE,
        "a/b/c/d/e/f/g/z.png": GENERATED_IMAGE,
        "clip.mp4": "?",
        "spare/raw.CR2": "?",
    }
    notes = " ".join(write_and_read_labels(tmp_path, BOX_DATASETS[name] | extra_files).notes)
    unlabelled_count = 3 if name == "voc" else 2  # That set also has a segmentation image.
    assert_contains(notes, f"{unlabelled_count} in all", "1 .mp4, 1 .cr2")


MARK = "model-labelled by muntin"
PREDICTED_REGION = make_label_studio_region("rectangle", "cat", x=1, y=1, width=9, height=9)
PREDICTED_TASKS = [make_label_studio_tasks()[0] | {"predictions": [{"result": [PREDICTED_REGION]}]}]
POSE_DATASET = POINT_DATASETS["lightning pose on windows"]
MARKED_DATASETS = {
    "coco": BOX_DATASETS["coco roboflow"]
    | {"train/_annotations.coco.json": make_coco_document() | {"info": {"description": MARK}}},
    "yolo": BOX_DATASETS["yolo roboflow"]
    | {"data.yaml": BOX_DATASETS["yolo roboflow"]["data.yaml"] + f"description: {MARK}\n"},
    "csv": BOX_DATASETS["csv"]
    | {"boxes.csv": f"filename,class,xmin,ymin,xmax,ymax,source\na.jpg,cat,1,1,9,9,{MARK}\n"},
    "deeplabcut": POSE_DATASET
    | {"CollectedData.csv": POSE_DATASET["CollectedData.csv"].replace(",me", "," + MARK.replace(" ", "_"))},
    "label studio": BOX_DATASETS["label studio"] | {"project-3.json": PREDICTED_TASKS},
}


@pytest.mark.parametrize("name", MARKED_DATASETS)
def test_readers_detect_model_label_mark(tmp_path, name):
    report = muntin.check(write_files(tmp_path, MARKED_DATASETS[name]))
    assert report["model_labelled"]
    assert "model-labelled" in report["notes"][1]


def test_label_studio_corrections_take_precedence_over_predictions(tmp_path):
    dataset = write_and_read_labels(tmp_path, BOX_DATASETS["label studio"] | {"predicted.json": PREDICTED_TASKS})
    assert get_named_boxes(dataset) == EXPECTED_BOXES
    assert not dataset.has_model_labels
    assert_contains(dataset.notes[1], "predicted.json", "not read")


SPLIT_NAMES = ("train", "valid", "test")
SPLIT_IMAGES = {f"{split}/{split}.jpg": GENERATED_IMAGE for split in SPLIT_NAMES}
SPLIT_DATASETS = {
    "coco": {f"{split}/_annotations.coco.json": make_coco_document(f"{split}.jpg") for split in SPLIT_NAMES}
    | SPLIT_IMAGES,
    "yolo": {"data.yaml": "train: train/images\nval: valid/images\nnames: [cat, dog]"}
    | {f"{split}/labels/{split}.txt": YOLO_ROWS for split in SPLIT_NAMES}
    | {f"{split}/images/{split}.jpg": GENERATED_IMAGE for split in SPLIT_NAMES},
    "voc": {f"ImageSets/Main/{split.replace('valid', 'val')}.txt": split for split in SPLIT_NAMES}
    | {f"Annotations/{stem}.xml": make_voc_xml() for stem in (*SPLIT_NAMES, "unlisted")}
    | {f"JPEGImages/{stem}.jpg": GENERATED_IMAGE for stem in (*SPLIT_NAMES, "unlisted")},
    "csv": {"a.csv": "file,x1,y1,x2,y2\n" + "".join(f"{name},1,1,9,9\n" for name in SPLIT_IMAGES)} | SPLIT_IMAGES,
}


@pytest.mark.parametrize("name", SPLIT_DATASETS)
def test_published_splits_are_read_and_survive_conversion(tmp_path, name):
    source = write_files(tmp_path / "test" / "set", SPLIT_DATASETS[name])
    converted_paths = [
        muntin.convert(source, to=writer_name, out=tmp_path / writer_name / "out.json")
        for writer_name in ("coco", "yolo")
    ]
    for path in (source, *converted_paths):
        training, validation = split_dataset(read_labels(path, REGISTRY), DataSection(), 0)
        assert [image.path.stem for image in training.images] == ["train"]
        assert [image.path.stem for image in validation.images] == ["valid"]


@pytest.mark.parametrize("name", ["coco roboflow", "labelimg", "voc", "csv", "cvat", "labelme"])
def test_readers_find_image_without_upload_prefix(tmp_path, name):
    files = {}
    for path, content in BOX_DATASETS[name].items():
        if content is GENERATED_IMAGE:
            files[path] = content
        else:
            text = content if isinstance(content, str) else json.dumps(content)
            files[re.sub(r"\ba\.", "0a1b2c3d-a.", path)] = text.replace("a.jpg", "0a1b2c3d-a.jpg")
    assert get_named_boxes(write_and_read_labels(tmp_path, files)) == EXPECTED_BOXES


@pytest.mark.parametrize("prefix", ["20240131", "00000017"])
def test_date_or_counter_is_not_upload_prefix(tmp_path, prefix):
    assert read_single_image_labels(tmp_path, "labels.json", make_coco_document(f"{prefix}-a.jpg")).images == []
