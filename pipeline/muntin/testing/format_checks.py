"""The conformance checks of readers and writers. No torch."""

import shutil
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from muntin.config.settings import construct_stage
from muntin.data import Dataset, Reader, Sample
from muntin.data.checking.image_checks import check_images
from muntin.data.writer import convert_to_labelled_image
from muntin.structures import Detections
from muntin.testing.case import StageCase, require_condition
from muntin.testing.scenes import check_objects, generate_scene

_COMMON_FORMAT_FILES = {
    "other-a.json": '{"images": [], "categories": [], "annotations": []}',
    "other-a.txt": "0 0.5 0.5 0.1 0.1",
    "other-a.xml": "<annotation><filename>a.png</filename></annotation>",
}


def check_reader_recognition(case: StageCase) -> None:
    """Check that the reader of `case` recognises its sample, and no COCO, YOLO or VOC files."""
    reader: type[Reader] = case.stage
    require_condition(
        reader.recognises(case.data_path), f"`recognises` rejects {case.data_path}, so users would need --format."
    )
    with TemporaryDirectory() as directory:
        Image.new("RGB", (8, 8)).save(Path(directory, "a.png"))
        for name, text in _COMMON_FORMAT_FILES.items():
            Path(directory, name).write_text(text)
        # At the default rank, a plugin's reader is tried before the built-in ones.
        require_condition(
            reader.rank > 0 or not reader.recognises(Path(directory)),
            "`recognises` accepts a directory of COCO, YOLO and VOC files, and would hide their readers. "
            "Inspect the files' contents, or raise `rank`.",
        )


def check_reader_shapes(case: StageCase) -> None:
    """Check that the reader of `case` finds objects in its sample, and that they match the task that it declares."""
    dataset = _read_dataset(case, case.data_path)
    has_objects = any(len(image.objects) for image in dataset.images)
    require_condition(has_objects, f"it finds no object in {case.data_path}.")
    for image in dataset.images:
        check_objects(image.objects, dataset.task)
    permutation = dataset.task.mirrored_points
    if permutation is not None:
        indices = list(range(len(dataset.task.points)))
        require_condition(
            sorted(permutation) == indices and [permutation[index] for index in permutation] == indices,
            f"`mirrored_points` must pair the points up, so that two flips restore them, got {permutation}.",
        )


def check_labels_fit_images(case: StageCase) -> None:
    """Check that the labels that the reader of `case` gives for its sample have no problem against the images."""
    dataset = check_images(replace(_read_dataset(case, case.data_path), problems=[]))
    first_problem = "".join(dataset.problems[:1])
    require_condition(
        not dataset.problems,
        f"{first_problem} Give x1, y1, x2, y2 in pixels, or fractions with `Sheet(relative=True)`.",
    )


def check_reader_writes_nothing(case: StageCase) -> None:
    """Check that the reader of `case` creates and modifies no file in a copy of its sample's directory."""
    source_directory = case.data_path if case.data_path.is_dir() else case.data_path.parent
    with TemporaryDirectory() as directory:
        copy_directory = Path(shutil.copytree(source_directory, Path(directory, source_directory.resolve().name)))
        times_before = _read_modification_times(copy_directory)
        _read_dataset(case, copy_directory / case.data_path.relative_to(source_directory))
        require_condition(
            _read_modification_times(copy_directory) == times_before,
            "reading changed the user's directory. Write no cache there, and change no file.",
        )


def check_writer_writes_objects(case: StageCase) -> None:
    """Check that the writer of `case` gives different output for an image with and without a detection."""
    scene = generate_scene(case.task, 0)
    objects = scene.objects
    scores = np.ones(1, np.float32)
    detections = Detections(
        objects.boxes, scores, objects.labels, case.task.classes, objects.fields, scene.size, kinds=case.task.fields
    )
    require_condition(
        _write_detections(case, scene, detections) != _write_detections(case, scene, detections[:0]),
        "it writes the same for an image with an object as for an empty one.",
    )


def _read_dataset(case: StageCase, path: Path) -> Dataset:
    """Read the labels at `path` with the reader of `case`."""
    dataset: Dataset = construct_stage(case.stage, case.settings, {"wanted": ()}).read(path)
    return dataset


def _read_modification_times(directory: Path) -> dict[Path, int]:
    """Return the modification time in nanoseconds of every path under `directory`."""
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*")}


def _write_detections(case: StageCase, scene: Sample, detections: Detections) -> list[bytes]:
    """Write `detections` on `scene` with the writer of `case`, and return each file's content without its location."""
    with TemporaryDirectory() as directory:
        image_path = Path(directory, "image.png")
        Image.fromarray(scene.pixels).save(image_path)
        wiring = {
            "task": case.task,
            "out": Path(directory, "out"),
            "source": "",
            "frames": False,
            "tracked": False,
            "instances": None,
        }
        writer = construct_stage(case.stage, case.settings, wiring)
        writer.save(iter([convert_to_labelled_image(image_path, detections)]))
        paths = sorted(path for path in Path(directory).rglob("*") if path.is_file())
        return [path.read_bytes().replace(directory.encode(), b"") for path in paths]
