"""The output of every registered writer reads back unchanged, except for the listed losses, which it reports."""

import json
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

from muntin import Detections
from muntin.data import Dataset, LabelledImage
from muntin.data.reading.readers import read_labels
from muntin.data.samples import MODEL_LABEL_MARK
from muntin.data.writer import convert_to_labelled_image
from muntin.inference.label_format import LabelFormat
from muntin.structures import BUILT_IN_FIELD_TYPES, Task
from muntin_plugins.rotated import ROTATED_FIELDS
from support.label_sets import REGISTRY
from support.structures import make_objects

CLASSES = ("no", "007", "=1+1", "a: b", '鱼 <&> "x"')
POINTS = ("tail.tip", "nose", "左 & 'ear'")
SIZES = [(96, 64), (64, 96), (80, 80), (72, 56), (56, 72)]
SPLITS = ["train", "val", "test", "unlisted", "train"]
CUSTOM_FIELDS = {"direction": "vector", "weight": "value", "head": "box", "marks": "points"}
FIELD_SHAPES = {"direction": (2,), "weight": (), "head": (4,), "marks": (2, 3)}
FIELD_SETS = {
    "boxes": {},
    "points": {"landmarks": "points"},
    "rotated": ROTATED_FIELDS,
    "all": {"landmarks": "points"} | ROTATED_FIELDS | CUSTOM_FIELDS,
}

# The terms by which a writer, or the reader of its output, reports each loss. "|" separates alternatives.
LOSS_MESSAGES = {
    "boxes": "cannot hold boxes|, boxes",
    "classes": "class names",
    "ignored": "crowds or difficult",
    "splits": "splits",
    "empty images": "background images",
    "skeleton": "the skeleton",
    "mirrored points": "mirrored points",
    "landmarks": "`landmarks`",
    "corners": "without their angles",
} | {name: f"`{name}`" for name in CUSTOM_FIELDS}
TASK_LOSSES = {"skeleton", "mirrored points", *CUSTOM_FIELDS}
POSE_LOSSES = TASK_LOSSES | {"boxes", "classes", "ignored", "splits", "empty images", "corners"}
ALLOWED_LOSSES = {
    "coco": set(),
    "csv": TASK_LOSSES,
    "cvat": TASK_LOSSES - {"skeleton"},
    "deeplabcut": POSE_LOSSES,
    "deeplabcut_h5": POSE_LOSSES,
    "jsonl": TASK_LOSSES | {"ignored"},
    "label_studio": TASK_LOSSES | {"ignored"},
    "sleap": POSE_LOSSES - {"skeleton"},
    "voc": TASK_LOSSES | {"landmarks"},
    "yolo": TASK_LOSSES - {"mirrored points"} | {"ignored", "corners"},
    "yolo_obb": TASK_LOSSES | {"ignored", "landmarks"},
}
WRITERS = sorted(REGISTRY.entries["writer"])
CASES = [
    (writer, field_set)
    for writer in WRITERS
    for field_set in FIELD_SETS
    if "landmarks" in FIELD_SETS[field_set] or "boxes" not in ALLOWED_LOSSES.get(writer, ())
]
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 4))]


class RoundTrip(NamedTuple):
    dataset: Dataset
    messages: str


@pytest.fixture(scope="module")
def image_paths(tmp_path_factory):
    """The images' paths. They are outside every output directory, and two share a name."""
    directory = tmp_path_factory.mktemp("photos")
    paths = [directory / name for name in ("a/1.png", "b/1.png", "a/ünï & #.png", "a/x.jpg.png", "b/empty.png")]
    for index, (path, size) in enumerate(zip(paths, SIZES, strict=True)):
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(np.random.default_rng(index).integers(0, 255, size[::-1], np.uint8)).save(path)
    return paths


def make_task(fields):
    if "landmarks" not in fields:
        return Task(classes=CLASSES, fields=fields)
    return Task(classes=CLASSES, fields=fields, points=POINTS, skeleton=((0, 1), (1, 2)), mirrored_points=(2, 1, 0))


def generate_objects(rng, size, count, fields):
    """Return `count` objects with `fields` in an image of `size`. They overlap, so a reader cannot pair by position."""
    centres = rng.uniform(0.4, 0.6, (count, 1, 2)) * size
    offsets = rng.uniform(4, 15, (count, 1, 2)) * [[-1, -1], [1, -1], [1, 1], [-1, 1]]
    angles = rng.uniform(-math.pi, math.pi, (count, 1)) * ("corners" in fields)
    rotated = (offsets @ [1, 1j]) * np.exp(1j * angles)
    corners = centres + np.stack([rotated.real, rotated.imag], -1)[:, :: rng.choice([1, -1])]
    is_labelled = (rng.random((count, len(POINTS), 1)) < 0.7) | (np.arange(len(POINTS))[:, None] == 1)
    landmarks = np.dstack([rng.uniform(0.1, 0.9, (count, len(POINTS), 2)) * size, is_labelled]) * is_labelled
    values = {"corners": corners, "landmarks": landmarks}
    values |= {name: rng.uniform(1, 30, (count, *shape)) for name, shape in FIELD_SHAPES.items()}
    values["head"][:, 2:] = values["head"][:, :2] + 5
    values["marks"][..., 2] = 1
    boxes = np.hstack([corners.min(axis=1), corners.max(axis=1)])
    labels = rng.integers(len(CLASSES), size=count).tolist()
    return make_objects(boxes, labels, **{name: values[name] for name in fields})


def generate_labels(seed, paths, fields):
    """Return an image for each of `paths`, every second one model-labelled. The first has a crowd, the last nothing."""
    rng = np.random.default_rng(seed)
    images = []
    for index, (path, size, split) in enumerate(zip(paths, SIZES, SPLITS, strict=True)):
        count = 0 if path == paths[-1] else int(rng.integers(2, 5))
        objects = generate_objects(rng, size, count, fields)
        objects.ignored[:1] = index == 0
        for name in CUSTOM_FIELDS.keys() & fields:  # An ignored object has no value in a plugin's field.
            objects.fields[name][objects.ignored] = 0
        images.append(LabelledImage(path, size, objects, split, is_model_labelled=index % 2 == 1))
    return images


def write_and_read(writer_name, images, task, directory, capsys, **settings):
    label_format = LabelFormat(writer_name, None, predictions=False, settings=settings)
    written = label_format.create_writer(task, directory / f"out{label_format.suffix}", MODEL_LABEL_MARK).save(
        iter(images)
    )
    dataset = read_labels(written, REGISTRY)
    return RoundTrip(dataset, "\n".join([capsys.readouterr().err, *dataset.notes, *dataset.problems]))


def sort_corners(corners):
    """Return a projection of [n, 4, 2] `corners` that is independent of their starting corner and their winding."""
    return np.sort(corners @ np.array([[1, 0.3], [0.7, -1]]), axis=1)


def get_named_points(objects, task):
    if "landmarks" not in objects.fields:
        return None
    points = objects.fields["landmarks"][:, [task.points.index(name) for name in POINTS]]
    return points * points[..., 2:]


def is_close(actual, expected):
    return actual is not None and actual.shape == expected.shape and np.allclose(actual, expected, atol=0.01)


def find_losses(images, task, dataset):
    """Return the names of what `dataset` lacks of `images`. Each image has a unique size, which identifies its copy."""
    losses = set()
    actual_by_size = {image.size: image for image in dataset.images}
    assert len(actual_by_size) == len(dataset.images) and not dataset.unusable_images
    for image in images:
        if image.size not in actual_by_size:
            assert len(image.objects) == 0
            losses.add("empty images")
            continue
        actual_image = actual_by_size[image.size]
        assert actual_image.path.read_bytes() == image.path.read_bytes()
        assert actual_image.is_model_labelled == (image.is_model_labelled or image.detections is not None)
        actual, expected = actual_image.objects, image.objects
        if actual.ignored.tolist() != expected.ignored.tolist():
            losses.add("ignored")
            expected = expected[~expected.ignored]
        assert len(actual) == len(expected)
        checks = {
            "splits": actual_image.split_name == image.split_name,
            "boxes": is_close(actual.boxes, expected.boxes),
            "classes": [dataset.task.classes[label] for label in actual.labels]
            == [CLASSES[label] for label in expected.labels],
        }
        for name in task.fields:
            actual_values, expected_values = actual.fields.get(name), expected.fields[name]
            if name == "landmarks":
                actual_values, expected_values = (
                    get_named_points(actual, dataset.task),
                    get_named_points(expected, task),
                )
            elif name == "corners" and actual_values is not None:
                actual_values, expected_values = sort_corners(actual_values), sort_corners(expected_values)
            checks[name] = is_close(actual_values, expected_values)
            assert checks[name] or actual_values is None, f"`{name}` reads back with other values"
        losses |= {name for name, is_kept in checks.items() if not is_kept}
    return losses


def find_task_losses(task, actual_task):
    def get_named_edges(source):
        return {(source.points[start], source.points[end]) for start, end in source.skeleton}

    def get_mirror_names(source):
        return {
            source.points[index]: source.points[mirror] for index, mirror in enumerate(source.mirrored_points or ())
        }

    checks = {"skeleton": get_named_edges, "mirrored points": get_mirror_names}
    return {name for name, describe in checks.items() if describe(task) != describe(actual_task)}


def assert_losses_are_reported(losses, messages):
    for loss in losses:
        assert any(term in messages for term in LOSS_MESSAGES[loss].split("|")), f"{loss} is lost silently"


def test_cases_cover_every_writer_and_field_type():
    assert sorted(ALLOWED_LOSSES) == WRITERS
    kinds = {*BUILT_IN_FIELD_TYPES, *REGISTRY.entries["geometry"]}
    assert set(map(str, FIELD_SETS["all"].values())) == kinds


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("writer", "field_set"), CASES)
def test_labels_round_trip_or_loss_is_reported(image_paths, tmp_path, capsys, writer, field_set, seed):
    task = make_task(FIELD_SETS[field_set])
    images = generate_labels(seed, image_paths, task.fields)
    dataset, messages = write_and_read(writer, images, task, tmp_path, capsys)
    losses = find_losses(images, task, dataset) | find_task_losses(task, dataset.task)
    assert losses <= ALLOWED_LOSSES[writer]
    assert_losses_are_reported(losses, messages)
    expected_problems = ["no labelled point", *(f"`{name}" for name in losses & CUSTOM_FIELDS.keys())]
    assert [problem for problem in dataset.problems if not any(text in problem for text in expected_problems)] == []
    assert losses or "cannot hold" not in messages


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("writer", "field_set"), [case for case in CASES if case[1] in ("points", "rotated")])
def test_predictions_read_back_as_model_labelled(image_paths, tmp_path, capsys, writer, field_set, seed):
    task = make_task(FIELD_SETS[field_set])
    images = []
    for image in generate_labels(seed, image_paths, task.fields):
        objects = image.objects
        fields = dict(image.objects.fields)
        if "landmarks" in fields and "boxes" in ALLOWED_LOSSES[writer]:  # These formats hold every predicted point.
            fields["landmarks"] = fields["landmarks"].clip(min=1)
        scores = np.linspace(0.9, 0.5, len(objects), dtype=np.float32)
        detections = Detections(objects.boxes, scores, objects.labels, CLASSES, fields, image.size, kinds=task.fields)
        images.append(convert_to_labelled_image(image.path, detections))
    dataset, messages = write_and_read(writer, images, task, tmp_path, capsys)
    losses = find_losses(images, task, dataset)
    assert losses <= ALLOWED_LOSSES[writer]
    assert_losses_are_reported(losses - {"empty images"}, messages)


@pytest.mark.parametrize(
    ("writer", "file_name", "old_text", "new_text"),
    [("voc", "out/Annotations/1.xml", "<xmax>30<", "<xmax>36<"), ("cvat", "out.xml", 'xbr="30"', 'xbr="36"')],
)
def test_only_corrected_image_loses_model_label_mark(
    image_paths, tmp_path, capsys, writer, file_name, old_text, new_text
):
    task = make_task({})
    image = LabelledImage(image_paths[0], SIZES[0], make_objects([[10, 10, 30, 30]]), is_model_labelled=True)
    unchanged_image = replace(image, path=image_paths[1], size=SIZES[1], objects=make_objects([[10, 10, 40, 40]]))
    write_and_read(writer, [image, unchanged_image], task, tmp_path, capsys)
    file = tmp_path / file_name
    file.write_text(file.read_text().replace(old_text, new_text))
    dataset = read_labels(tmp_path / file_name.split("/")[0], REGISTRY)
    assert {image.size: image.is_model_labelled for image in dataset.images} == {SIZES[0]: False, SIZES[1]: True}


@pytest.mark.parametrize("writer", [writer for writer, field_set in CASES if field_set == "rotated"])
def test_rotated_prediction_keeps_mark_if_box_does_not_bound_corners(image_paths, tmp_path, capsys, writer):
    corners = np.float32([[[90, 10], [110, 30], [90, 50], [70, 30]]])  # They extend past the right edge.
    boxes = np.float32([[75, 15, 96, 45]])
    scores = np.float32([0.9])
    detections = Detections(boxes, scores, np.int64([0]), CLASSES, {"corners": corners}, SIZES[0], kinds=ROTATED_FIELDS)
    dataset, _ = write_and_read(
        writer, [convert_to_labelled_image(image_paths[0], detections)], make_task(ROTATED_FIELDS), tmp_path, capsys
    )
    assert [image.is_model_labelled for image in dataset.images] == [True]


def test_printed_json_lines_read_back_as_model_labelled(image_paths, tmp_path):
    record = {"label": "cat", "score": 0.9, "box": [1, 2, 30, 40], "landmarks": [[5, 6, 0.8], [7, 8, 0.1]]}
    lines = [{"image": str(image_paths[0]), "detections": [record]}]
    lines.append({"image": "a.mp4", "frame": 0, "timestamp": 0, "detections": [record]})
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    dataset = read_labels(tmp_path / "rows.jsonl", REGISTRY)
    (image,) = dataset.images
    assert (image.is_model_labelled, image.objects.boxes.tolist()) == (True, [[1, 2, 30, 40]])
    assert image.objects.fields["landmarks"].tolist() == [[[5, 6, 1], [0, 0, 0]]]
    assert "frames of videos" in dataset.problems[0]
