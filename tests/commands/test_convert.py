"""`muntin convert`."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from ruamel.yaml import YAML

import muntin
from muntin.data.errors import ImageSizeError
from muntin.data.reading.readers import read_labels
from support.label_sets import (
    BOX_DATASETS,
    GENERATED_IMAGE,
    POINT_DATASETS,
    REGISTRY,
    YOLO_ROWS,
    get_named_boxes,
    get_visible_points,
    make_coco_document,
    write_files,
)

SPECIAL_NAMES = ["鱼", "no", "007", "a: b", "=1+1", "<b>x</b>", "../up", "it's", "null"]
POINTS = st.tuples(st.integers(0, 200), st.integers(0, 100)).map(lambda point: [point[0] / 4, point[1] / 4])
OBJECTS = st.tuples(
    st.integers(0, len(SPECIAL_NAMES) - 1), POINTS, POINTS, st.lists(st.none() | POINTS, min_size=2, max_size=2)
)
DIAMOND = [[30, 10], [40, 20], [25, 35], [15, 25]]


def read_yaml(path):
    return YAML(typ="safe").load(path)


def write_coco_set(directory, **document_keys):
    return write_files(directory, {"labels.json": make_coco_document() | document_keys, "a.jpg": GENERATED_IMAGE})


def write_single_shape(directory, **annotation_keys):
    annotation = {"image_id": 1, "category_id": 7, "bbox": [15, 10, 25, 25]} | annotation_keys
    return write_coco_set(directory, annotations=[annotation], categories=[{"id": 7, "name": "cat"}])


@given(st.lists(OBJECTS, min_size=1, max_size=5), st.permutations(["coco", "yolo"]))
def test_round_trip_keeps_boxes_points_and_names(objects, format_names):
    annotations = []
    for label, corner, size, points in objects:
        keypoints = [5, 5, 2]
        for point in points:
            keypoints += [*point, 2] if point else [0, 0, 0]
        box = [*corner, size[0] + 2, size[1] / 2 + 2]
        annotations.append({"image_id": 1, "category_id": label, "bbox": box, "keypoints": keypoints})
    categories = [
        {"id": label, "name": name, "keypoints": SPECIAL_NAMES[:3]} for label, name in enumerate(SPECIAL_NAMES)
    ]
    with TemporaryDirectory() as directory:
        path = write_coco_set(Path(directory, "source"), annotations=annotations, categories=categories)
        expected = read_labels(path, REGISTRY)
        for format_name in format_names:
            path = muntin.convert(path, to=format_name, out=Path(directory, format_name, "out.json"))
        actual = read_labels(path, REGISTRY)
    assert [name for name, _ in get_named_boxes(actual)] == [SPECIAL_NAMES[label] for label, *_ in objects]
    np.testing.assert_allclose(actual.images[0].objects.boxes, expected.images[0].objects.boxes, atol=2e-3)
    assert get_visible_points(actual) == get_visible_points(expected)


def test_coco_output_keeps_ids_and_loads_in_pycocotools(tmp_path, cli):
    source = write_files(tmp_path / "set", BOX_DATASETS["coco official"])
    assert cli("convert", source, "--to", "coco", "--out", tmp_path / "out/all.json")[0] == 0
    coco = COCO(tmp_path / "out/all.json")
    assert {category["id"]: category["name"] for category in coco.cats.values()} == {7: "cat", 90: "dog"}
    assert [annotation["bbox"] for annotation in coco.anns.values()] == [[10, 10, 20, 30], [50, 5, 40, 20]]
    assert (tmp_path / "out" / coco.imgs[1]["file_name"]).is_file()


def test_yolo_output_follows_pose_format(tmp_path):
    muntin.convert(write_files(tmp_path / "set", POINT_DATASETS["yolo"]), to="yolo", out=tmp_path / "out")
    config = read_yaml(tmp_path / "out/data.yaml")
    assert (config["train"], config["kpt_shape"], config["flip_idx"]) == ("images/train", [3, 3], [2, 1, 0])
    assert (tmp_path / "out/labels/train/a.txt").read_text() == "0 0.2 0.5 0.2 0.6 0.1 0.2 2 0 0 0 0.3 0.8 2\n"


def test_yolo_output_separates_equal_names_inside_output_directory(tmp_path):
    names = ["x/a.jpg", "y/a.jpg", "y/A.png", "../../outside.jpg"]
    table = "file,x1,y1,x2,y2\n" + "".join(f"{name},{index},1,50,9\n" for index, name in enumerate(names))
    source = write_files(tmp_path / "deep/set", {"a.csv": table} | dict.fromkeys(names, GENERATED_IMAGE))
    output_directory = tmp_path / "deep/out"
    earlier_paths = set(tmp_path.rglob("*"))
    data = read_labels(muntin.convert(source, to="yolo", out=output_directory), REGISTRY)
    assert all(path.is_relative_to(output_directory) for path in set(tmp_path.rglob("*")) - earlier_paths)
    contents_by_index = {round(image.objects.boxes[0, 0]): image.path.read_bytes() for image in data.images}
    assert contents_by_index == {index: (source / name).read_bytes() for index, name in enumerate(names)}


def test_yolo_output_does_not_validate_on_training_images(tmp_path, cli):
    status, _, stderr = cli("convert", write_coco_set(tmp_path / "set"), "--to", "yolo", "--out", tmp_path / "out")
    config = read_yaml(tmp_path / "out/data.yaml")
    assert (status, config["train"]) == (0, "images/train")
    assert "val" not in config
    assert "`val`" in stderr


@pytest.mark.parametrize(("format_name", "output_name"), [("coco", "labels.json"), ("yolo", ".")])
def test_convert_rejects_existing_output(tmp_path, format_name, output_name):
    write_files(tmp_path, {"labels.json": make_coco_document(), "images/a.jpg": GENERATED_IMAGE})
    with pytest.raises(muntin.OutputExistsError):
        muntin.convert(tmp_path, to=format_name, out=tmp_path / output_name)
    assert json.loads((tmp_path / "labels.json").read_text()) == make_coco_document()


@pytest.mark.parametrize("source_name", ["labels.json", "."])
def test_overwrite_rejects_input_labels(tmp_path, source_name):
    write_coco_set(tmp_path)
    with pytest.raises(muntin.FileError, match="input") as raised:
        muntin.convert(tmp_path / source_name, to="coco", out=tmp_path / "labels.json", overwrite=True)
    assert raised.value.path == tmp_path / "labels.json"
    assert json.loads((tmp_path / "labels.json").read_text()) == make_coco_document()


def test_labels_without_images_convert_only_with_declared_sizes(tmp_path):
    write_files(tmp_path, {"a/set/labels.json": make_coco_document(), "b/set/c.txt": YOLO_ROWS})
    assert len(COCO(muntin.convert(tmp_path / "a/set", to="coco", out=tmp_path / "a.json")).anns) == 2
    with pytest.raises(ImageSizeError) as raised:
        muntin.convert(tmp_path / "b/set", to="coco", out=tmp_path / "b.json")
    assert raised.value.path == tmp_path / "b/set"


def test_rotated_box_becomes_coco_polygon(tmp_path):
    source = write_single_shape(tmp_path / "set", corners=DIAMOND)
    (annotation,) = COCO(muntin.convert(source, to="coco", out=tmp_path / "out.json")).anns.values()
    (polygon,) = annotation["segmentation"]
    assert sorted(np.reshape(polygon, (4, 2)).tolist()) == sorted(DIAMOND)


def test_lost_angles_are_reported(tmp_path, cli):
    source = write_single_shape(tmp_path / "set", corners=DIAMOND)
    assert "without their angles" in cli("convert", source, "--to", "yolo", "--out", tmp_path / "upright")[2]
    assert "without their" not in cli("convert", source, "--to", "yolo_obb", "--out", tmp_path / "rotated")[2]


@pytest.mark.parametrize("format_name", ["coco", "yolo", "yolo_obb"])
def test_lost_polygons_are_reported(tmp_path, cli, format_name):
    source = write_single_shape(tmp_path / "set", segmentation=[[*np.ravel(DIAMOND).tolist(), 16, 15]])
    assert "without their outlines" in cli("convert", source, "--to", format_name, "--out", tmp_path / "out")[2]


def test_lost_points_are_reported(tmp_path, cli):
    source = write_files(tmp_path / "set", POINT_DATASETS["yolo"])
    assert "`landmarks`" in cli("convert", source, "--to", "yolo_obb", "--out", tmp_path / "out")[2]
    assert "kpt_shape" not in read_yaml(tmp_path / "out/data.yaml")
