"""Each tool's own code opens the files that muntin writes for it, and muntin opens the files that the tool writes."""

import json
import shutil
from contextlib import closing
from copy import deepcopy
from urllib.parse import unquote

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image
from torchvision.datasets import VOCDetection

import muntin
from muntin.data.reading.readers import read_labels
from support.blobs import BLOB_CLASSES, BLOB_POINTS, draw_blob_image
from support.files import write_json, write_video
from support.label_sets import REGISTRY
from support.model_files import copy_with_metadata
from support.tool_environments import ToolRunner

pytestmark = pytest.mark.slow

IMAGE = draw_blob_image([(0, 30, 40, 15), (1, 90, 50, 15)])
EMPTY_IMAGE = draw_blob_image([])
BOXES = [[15, 25, 45, 55], [75, 35, 105, 65]]
SPECIAL_CLASS_NAMES = ["no", 'two\nlines <鱼> & "x"']
PIXEL_CENTRE_SHIFT = [0.5, 0.5, 0]


@pytest.fixture(scope="module")
def run_tool(tmp_path_factory):
    with closing(ToolRunner(tmp_path_factory.mktemp("tools"))) as runner:
        yield runner


@pytest.fixture(scope="module")
def detections(trained):
    """The detections of the trained model in `IMAGE`."""
    return muntin.load(trained.model)(IMAGE)


@pytest.fixture
def image_directory(tmp_path):
    """A video's directory in a DeepLabCut project, with `EMPTY_IMAGE` as img0.png and `IMAGE` as img1.png."""
    directory = tmp_path / "labeled-data/mouse"
    directory.mkdir(parents=True)
    EMPTY_IMAGE.save(directory / "img0.png")
    IMAGE.save(directory / "img1.png")
    return directory


@pytest.fixture
def renamed_model(trained, tmp_path):
    """The trained model, with class names that need escaping."""
    return copy_with_metadata(trained.model, tmp_path / "renamed.onnx", classes=SPECIAL_CLASS_NAMES)


@pytest.fixture
def label_file(image_directory):
    """COCO labels of two animals in img1.png, one with an unlabelled point."""
    keypoints = [[20, 40, 2, 40, 40, 2], [80, 50, 2, 0, 0, 0]]
    annotations = [
        {"image_id": 1, "category_id": index + 1, "bbox": [x1, y1, x2 - x1, y2 - y1], "keypoints": keypoints[index]}
        for index, (x1, y1, x2, y2) in enumerate(BOXES)
    ]
    categories = [{"id": index, "name": name, "keypoints": BLOB_POINTS} for index, name in enumerate(BLOB_CLASSES, 1)]
    images = [{"id": 1, "file_name": "img1.png"}]
    return write_json(image_directory / "a.json", images=images, categories=categories, annotations=annotations)


def write_rotated_labels(directory, image_size, rectangles):
    """Write a COCO file of `rectangles`, each a centre, a size and degrees. Return it and the [n, 4, 2] corners."""
    directory.mkdir(parents=True, exist_ok=True)
    IMAGE.resize(image_size).save(directory / "a.png")
    all_corners = [cv2.boxPoints(rectangle).tolist() for rectangle in rectangles]
    annotations = [
        {"image_id": 1, "category_id": 1, "corners": corners, "bbox": [*np.min(corners, 0), *np.ptp(corners, 0)]}
        for corners in all_corners
    ]
    images = [{"id": 1, "file_name": "a.png"}]
    categories = [{"id": 1, "name": "ship"}]
    return write_json(directory / "a.json", images=images, categories=categories, annotations=annotations), all_corners


def assert_same_objects(actual, expected_names, expected_boxes, tolerance=0.01):
    """Assert that `actual` has the expected `names` and `boxes`, in any order."""
    assert sorted(actual["names"]) == sorted(expected_names)
    actual_boxes = np.array(actual["boxes"])[np.argsort(actual["names"])]
    np.testing.assert_allclose(actual_boxes, np.array(expected_boxes)[np.argsort(expected_names)], atol=tolerance)


def read_objects(path):
    """Read the labels at `path`, and return the `names`, `boxes` and fields of each image that has objects."""
    dataset = read_labels(path, REGISTRY)
    assert dataset.problems == []
    records = []
    for objects in (image.objects for image in dataset.images if len(image.objects)):
        names = [dataset.task.classes[label] for label in objects.labels]
        records.append({"names": names, "boxes": objects.boxes} | objects.fields)
    return records


def add_validation_split(config_file):
    """Ultralytics requires the key `val`, which is written only for labels with that split."""
    config_file.write_text(config_file.read_text() + "val: images/train\n")


def test_ultralytics_loads_predictions_with_point_outside_image(
    run_tool, renamed_model, image_directory, tmp_path, monkeypatch
):
    run_model = muntin.Model.run

    def run_with_point_outside(*arguments):
        outputs = run_model(*arguments)
        outputs["landmarks"][:1, 0, 0] = -9
        return outputs

    monkeypatch.setattr(muntin.Model, "run", run_with_point_outside)
    muntin.label(renamed_model, image_directory, format="yolo", out=tmp_path / "set")
    add_validation_split(tmp_path / "set/data.yaml")
    actual = run_tool("read_with_ultralytics", tmp_path / "set/data.yaml", "pose")
    expected = muntin.load(renamed_model)(IMAGE)
    assert actual["img0"]["names"] == []
    assert_same_objects(actual["img1"], expected.names, expected.boxes)
    expected_points = np.concatenate([expected.landmarks[..., :2], np.full((2, 2, 1), 2)], -1)
    expected_points[0, 0] = 0
    np.testing.assert_allclose(actual["img1"]["points"], expected_points, atol=0.01)


def test_ultralytics_loads_every_converted_image_format(run_tool, tmp_path):
    source = tmp_path / "in"
    source.mkdir()
    for suffix in ("jfif", "gif", "ppm", "bmp", "tif", "webp", "avif"):
        IMAGE.save(source / f"{suffix}.{suffix}")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    IMAGE.rotate(90, expand=True).save(source / "rotated.jpg", exif=exif)
    pillow_heif.from_pillow(IMAGE).save(source / "heic.heic")
    image_files = sorted(source.iterdir())
    rows = "".join(f"{file.name},disc,15,25,45,55,val\n" for file in image_files)
    (source / "labels.csv").write_text(f"file,class,x1,y1,x2,y2,split\n{rows}")
    actual = run_tool("read_with_ultralytics", muntin.convert(source, to="yolo", out=tmp_path / "set"), "detect")
    assert sorted(actual) == [file.stem for file in image_files]
    for record in actual.values():
        assert record["size"] == [128, 96]
        assert_same_objects(record, ["disc"], BOXES[:1])


def test_ultralytics_loads_rotated_boxes(run_tool, tmp_path):
    source, (corners,) = write_rotated_labels(tmp_path / "in", (128, 96), [((60, 40), (50, 10), -20)])
    config_file = muntin.convert(source, to="yolo_obb", out=tmp_path / "set")
    add_validation_split(config_file)
    (outline,) = run_tool("read_with_ultralytics", config_file, "obb")["a"]["outlines"]
    np.testing.assert_allclose(sorted(outline), sorted(corners), atol=0.01)


@pytest.mark.parametrize("points", [None, [[[20, 40, 0.9], [40, 40, 0.9]], [[80, 50, 0.9], [100, 50, 0.9]]]])
def test_ultralytics_tracks_are_read(run_tool, tmp_path, points):
    (tmp_path / "images").mkdir()
    IMAGE.save(tmp_path / "images/a.png")
    config = {"train": "images", "names": BLOB_CLASSES} | ({"kpt_shape": [2, 3]} if points else {})
    write_json(tmp_path / "data.yaml", **config)
    rows = [[*box, 17 + label, 0.83, label] for label, box in enumerate(BOXES)]
    run_tool("write_with_ultralytics", tmp_path / "labels/a.txt", rows, points)
    (actual,) = read_objects(tmp_path)
    assert_same_objects(actual, BLOB_CLASSES, BOXES)
    if points:
        np.testing.assert_allclose(actual["landmarks"][..., :2], np.array(points)[..., :2], atol=0.01)


@pytest.mark.parametrize("prefix", ["instances", "person_keypoints"])
def test_datumaro_loads_coco(run_tool, renamed_model, image_directory, tmp_path, prefix):
    copied_directory = shutil.copytree(image_directory, tmp_path / "set/images/default")
    muntin.label(renamed_model, copied_directory, format="coco", out=copied_directory / "a.json")
    (tmp_path / "set/annotations").mkdir()
    (copied_directory / "a.json").rename(tmp_path / f"set/annotations/{prefix}_default.json")
    actual = run_tool("read_with_datumaro", tmp_path / "set", "coco")
    expected = muntin.load(renamed_model)(IMAGE)
    assert (actual["img0"]["names"], actual["img1"]["size"]) == ([], [128, 96])
    assert_same_objects(actual["img1"], expected.names, expected.boxes)
    if prefix == "person_keypoints":
        expected_points = expected.landmarks[..., :2].reshape(2, 4).tolist()
        np.testing.assert_allclose(sorted(actual["img1"]["points"]), sorted(expected_points), atol=0.01)


def test_datumaro_loads_voc_with_label_map(run_tool, label_file, tmp_path):
    muntin.convert(label_file, to="voc", out=tmp_path / "set")
    actual = run_tool("read_with_datumaro", tmp_path / "set", "voc", {"coordinate_mode": "voc-one-based"})["img1"]
    assert actual["size"] == [128, 96]
    assert_same_objects(actual, BLOB_CLASSES, BOXES)


def test_datumaro_loads_zero_based_voc_with_dataset_meta(run_tool, renamed_model, image_directory, tmp_path):
    muntin.label(renamed_model, image_directory, format="voc", out=tmp_path / "set", set=["first_pixel=0"])
    actual = run_tool("read_with_datumaro", tmp_path / "set", "voc")["img1"]
    expected = muntin.load(renamed_model)(IMAGE)
    assert actual["size"] == [128, 96]
    assert_same_objects(actual, expected.names, expected.boxes)


@pytest.mark.parametrize("split", [None, "val"])
def test_datumaro_loads_cvat_with_points(run_tool, label_file, image_directory, tmp_path, split):
    document = json.loads(label_file.read_text())
    document["images"][0]["split"] = split
    write_json(label_file, **document)
    copied_directory = shutil.copytree(image_directory, tmp_path / "set/images")
    muntin.convert(copied_directory / label_file.name, to="cvat", out=tmp_path / "set/annotations.xml")
    actual = run_tool("read_with_datumaro", tmp_path / "set", "cvat")["img1"]
    assert_same_objects(actual, BLOB_CLASSES, BOXES)
    assert (actual["size"], actual["points"][:3]) == ([128, 96], [[20, 40], [40, 40], [80, 50]])


def test_datumaro_loads_rotated_cvat_boxes(run_tool, tmp_path):
    source, _ = write_rotated_labels(tmp_path / "set/images", (128, 96), [((60, 40), (50, 10), -20)])
    muntin.convert(source, to="cvat", out=tmp_path / "set/annotations.xml")
    actual = run_tool("read_with_datumaro", tmp_path / "set", "cvat")["a"]
    np.testing.assert_allclose(actual["rotated"], [[60, 40, 50, 10, 340]], atol=0.01)


@pytest.mark.parametrize("format_name", ["coco_instances", "voc", "yolo", "yolo_ultralytics", "cvat"])
def test_datumaro_exports_are_read(run_tool, image_directory, tmp_path, format_name):
    output_directory = tmp_path / "out/set"
    run_tool("write_with_datumaro", output_directory, format_name, image_directory / "img1.png", BLOB_CLASSES, BOXES)
    records = read_objects(output_directory)
    assert len(records) == 2
    for actual in records:
        assert_same_objects(actual, BLOB_CLASSES, BOXES)


def test_torchvision_loads_voc(label_file, tmp_path):
    muntin.convert(label_file, to="voc", out=tmp_path / "root/VOCdevkit/VOC2012", set=["jpg_suffix=true"])
    image, target = VOCDetection(tmp_path / "root")[0]
    np.testing.assert_array_equal(image, IMAGE)
    boxes = [list(map(int, record["bndbox"].values())) for record in target["annotation"]["object"]]
    assert boxes == [[16, 26, 45, 55], [76, 36, 105, 65]]


def test_label_studio_accepts_tasks_and_config(run_tool, renamed_model, image_directory, tmp_path):
    muntin.label(renamed_model, image_directory, format="label_studio", out=tmp_path / "tasks.json")
    tasks = json.loads((tmp_path / "tasks.json").read_text())
    assert unquote(tasks[1]["data"]["image"]) == "/data/local-files/?d=mouse/img1.png"
    invalid_task = json.loads(json.dumps(tasks[1]).replace('"left"', '"lift"'))
    errors = run_tool("validate_with_label_studio", tmp_path / "tasks.label_config.xml", [*tasks, invalid_task])
    assert list(map(bool, errors)) == [False, False, True], errors


def test_label_studio_accepts_long_and_protruding_rotated_boxes(run_tool, tmp_path):
    rectangles = [((50, 150), (250, 12), angle) for angle in (80, 90, 100, 270, 45)]
    rectangles += [(centre, (60, 20), angle) for centre in ((95, 150), (95, 295), (2, 2)) for angle in (30, 135, 200)]
    rectangles.append(((50, 150), (312, 4), 72))
    source, _ = write_rotated_labels(tmp_path / "in", (100, 300), rectangles)
    (task,) = json.loads(muntin.convert(source, to="label_studio", out=tmp_path / "tasks.json").read_text())
    assert len(task["annotations"][0]["result"]) == len(rectangles)
    valid_task = {"predictions": task["annotations"]}
    invalid_task = deepcopy(valid_task)
    invalid_task["predictions"][0]["result"][0]["value"]["width"] = 101
    errors = run_tool("validate_with_label_studio", tmp_path / "tasks.label_config.xml", [valid_task, invalid_task])
    assert list(map(bool, errors)) == [False, True], errors


# Label Studio's VOC export truncates both the position and the size to integers.
@pytest.mark.parametrize(("format_name", "tolerance"), [("COCO", 0.01), ("YOLO", 0.01), ("VOC", 2)])
def test_predictions_round_trip_through_label_studio_export(
    run_tool, trained, detections, image_directory, tmp_path, format_name, tolerance
):
    muntin.label(trained.model, image_directory / "img1.png", format="label_studio", out=tmp_path / "tasks.json")
    (task,) = json.loads((tmp_path / "tasks.json").read_text())
    rectangles = [result for result in task["predictions"][0]["result"] if result["type"] == "rectanglelabels"]
    output_directory = tmp_path / "out/set"
    (output_directory / "images").mkdir(parents=True)
    image_file = shutil.copy(image_directory / "img1.png", output_directory / "images")
    annotation = {"id": 1, "completed_by": 1, "result": rectangles}
    accepted_file = tmp_path / "accepted.json"
    accepted_file.write_text(json.dumps([{"id": 1, "data": {"image": image_file}, "annotations": [annotation]}]))
    box_config = (tmp_path / "tasks.label_config.xml").read_text().partition("<KeyPointLabels")[0] + "</View>"
    run_tool("export_with_label_studio", box_config, accepted_file, output_directory, format_name)
    (actual,) = read_objects(output_directory)
    assert_same_objects(actual, detections.names, detections.boxes, tolerance)


def test_labelme_file_is_read(run_tool, image_directory):
    shapes = [
        ("disc", "polygon", [[15, 25], [25, 25], [25, 55]], 1),
        ("disc", "polygon", [[35, 25], [45, 25], [45, 55]], 1),
        ("鱼", "rectangle", [[105, 65], [75, 35]], 2),
        ("left", "point", [[80, 50]], 2),
    ]
    records = [dict(zip(["label", "shape_type", "points", "group_id"], shape, strict=True)) for shape in shapes]
    run_tool("write_with_labelme", image_directory / "img1.json", "img1.png", records)
    (actual,) = read_objects(image_directory / "img1.json")
    assert_same_objects(actual, BLOB_CLASSES, BOXES)
    assert actual["landmarks"][actual["names"].index("鱼")].tolist() == [[80, 50, 1]]


@pytest.mark.parametrize(("track", "animal_count"), [(False, 1), (True, 2)])
def test_movement_loads_video_with_empty_first_frame(run_tool, trained, detections, tmp_path, track, animal_count):
    model = copy_with_metadata(trained.model, tmp_path / "a.onnx", most_objects=animal_count)
    video = write_video(tmp_path / "a.mkv", [EMPTY_IMAGE, IMAGE])
    muntin.label(model, video, format="deeplabcut", track=track, out=tmp_path / "a.csv")
    actual = run_tool("read_with_movement", tmp_path / "a.csv")
    expected = detections.landmarks[:animal_count, :, :2] - 0.5
    assert actual["points"] == BLOB_POINTS
    np.testing.assert_allclose(actual["positions"], [np.nan * expected, expected], atol=0.002)


@pytest.mark.parametrize(("writer_name", "suffix"), [("deeplabcut", "csv"), ("deeplabcut_h5", "h5"), ("sleap", "slp")])
@pytest.mark.parametrize("animal_count", [1, 2])
def test_movement_loads_fixed_number_of_tracks(
    run_tool, trained, detections, tmp_path, writer_name, suffix, animal_count
):
    video = write_video(tmp_path / "a.mkv", [EMPTY_IMAGE, IMAGE, EMPTY_IMAGE])
    muntin.predict(trained.model, video, format=writer_name, max_instances=animal_count, out=tmp_path / "tracks")
    actual = run_tool("read_with_movement", tmp_path / f"tracks/a.{suffix}")
    expected = detections.landmarks[:animal_count, :, :2] - 0.5
    assert actual["points"] == BLOB_POINTS
    np.testing.assert_allclose(actual["positions"], [np.nan * expected, expected, np.nan * expected], atol=0.002)


@pytest.mark.parametrize("animal_count", [1, 2])
def test_predictions_round_trip_through_deeplabcut_importer(
    run_tool, trained, detections, image_directory, tmp_path, animal_count
):
    model = copy_with_metadata(trained.model, tmp_path / "a.onnx", most_objects=animal_count)
    muntin.label(model, image_directory, format="deeplabcut", out=image_directory / "CollectedData_me.csv")
    actual = run_tool("import_with_deeplabcut", tmp_path)
    landmarks = detections.landmarks[:animal_count]
    expected = (landmarks - PIXEL_CENTRE_SHIFT).ravel()
    assert actual["rows"] == [["labeled-data", "mouse", "img0.png"], ["labeled-data", "mouse", "img1.png"]]
    np.testing.assert_allclose(actual["values"], [np.nan * expected, expected], atol=0.002)
    (image,) = read_labels(tmp_path, REGISTRY).images
    np.testing.assert_allclose(image.objects.fields["landmarks"][..., :2], landmarks[..., :2], atol=0.002)


def test_deeplabcut_loads_video_hdf5_in_pandas_2(run_tool, trained, detections, tmp_path):
    video = write_video(tmp_path / "a.mkv", [EMPTY_IMAGE, IMAGE])
    muntin.predict(trained.model, video, format="deeplabcut_h5", max_instances=2, out=tmp_path / "a.h5")
    actual = run_tool("read_with_deeplabcut", tmp_path / "a.h5")
    expected = (detections.landmarks - PIXEL_CENTRE_SHIFT).ravel()
    assert (actual["pandas"], actual["rows"]) == ("2", [0, 1])
    assert actual["levels"] == ["scorer", "individuals", "bodyparts", "coords"]
    np.testing.assert_allclose(actual["values"], [np.nan * expected, expected], atol=0.002)


def test_converted_labels_round_trip_through_deeplabcut_hdf5(run_tool, label_file, image_directory, tmp_path):
    expected = [[19.5, 39.5, 39.5, 39.5, 79.5, 49.5, np.nan, np.nan]]
    hdf_file = muntin.convert(label_file, to="deeplabcut_h5", out=tmp_path / "a.h5", set={"scorer": "me"})
    actual = run_tool("read_with_deeplabcut", hdf_file)
    assert actual["rows"] == [["labeled-data", "mouse", "img1.png"]]
    assert actual["columns"][0] == ["me", "individual1", BLOB_POINTS[0], "x"]
    np.testing.assert_array_equal(actual["values"], expected)

    csv_file = muntin.convert(label_file, to="deeplabcut", out=image_directory / "CollectedData_me.csv")
    np.testing.assert_array_equal(run_tool("import_with_deeplabcut", tmp_path)["values"], expected)
    csv_file.unlink()
    (objects,) = read_objects(image_directory / "CollectedData_me.h5")
    assert objects["landmarks"].tolist() == [[[20, 40, 1], [40, 40, 1]], [[80, 50, 1], [0, 0, 0]]]
