"""The reader of Label Studio's JSON export."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args
from urllib.parse import unquote

from pydantic import AliasChoices, Field

from muntin.data import IMAGE_SUFFIXES, Dataset, Labels, Reader, Sheet, Split
from muntin_plugins.datasets.discovery import find_label_files, has_label_files, infer_file_splits
from muntin_plugins.datasets.label_studio_regions import SHAPE_TYPES, LabelStudioResult, add_results
from muntin_plugins.datasets.parsing import Record, read_json, validate_records
from muntin_plugins.datasets.sniffing import is_record_list, sniff_json

# The keys that muntin's writer adds to a task's `data`. Label Studio keeps them in its exports.
SOURCE_PATH_KEY = "muntin_path"
SPLIT_KEY = "muntin_split"
MARK_KEY = "muntin_mark"

_SUFFIXES = {".json"}
_ANNOTATION_KEYS = ("annotations", "completions")
_STORAGE_URL_PREFIX = re.compile(r".*\?(d|filepath)=/?")


class _Annotation(Record):
    """One version of the labels of a task, by a person or by a model."""

    result: list[Any] | None = None
    was_cancelled: bool = Field(default=False, validation_alias=AliasChoices("was_cancelled", "skipped"))
    ground_truth: bool = False
    updated_at: str | None = None


class _LabellingTask(Record):
    """An entry of the export. `data` holds the URLs of its images."""

    data: dict[str, Any]
    annotations: list[_Annotation] = Field(default_factory=list, validation_alias=AliasChoices(*_ANNOTATION_KEYS))
    predictions: list[Any] = Field(default_factory=list)


class LabelStudioReader(Reader):
    """Label Studio's JSON export: rectangles, polygons, ellipses and keypoints."""

    rank = 4

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return has_label_files(path, _SUFFIXES, _is_label_studio_file)

    def read(self, path: Path) -> Dataset:
        labels = Labels(path, self.wanted)
        files = find_label_files(path, _SUFFIXES, _is_label_studio_file)
        tasks_by_file = {file: _ensure_list(read_json(file)) for file in files}
        # A file of predictions that was imported may still be beside the export of its corrections.
        annotated_files = [file for file in files if any(map(_has_annotations, tasks_by_file[file]))]
        use_predictions = not annotated_files
        labels.is_model_labelled = use_predictions
        outcome = "its predictions are read" if use_predictions else "it is not read"
        labels.notes += [f"{file}: has no annotation, so {outcome}." for file in files if file not in annotated_files]
        for file, split in infer_file_splits(annotated_files or files, path, labels).items():
            _read_tasks(tasks_by_file.pop(file), file, split, use_predictions, labels)
        return labels.dataset()


def _ensure_list(content: Any) -> list[Any]:
    return content if isinstance(content, list) else [content]


def _has_annotations(task: Any) -> bool:
    return isinstance(task, dict) and any(task.get(key) for key in _ANNOTATION_KEYS)


def _is_label_studio_file(file: Path) -> bool:
    tasks = [task for task in _ensure_list(sniff_json(file).value) if isinstance(task, dict)]
    for task in tasks:
        for key in (*_ANNOTATION_KEYS, "predictions"):
            is_unlabelled_task = task.get(key) == [] and "data" in task
            if is_unlabelled_task or is_record_list(task.get(key), "result", "completed_by"):
                return True
    return False


def _read_tasks(records: list[Any], file: Path, split: Split | None, use_predictions: bool, labels: Labels) -> None:
    """Add the images of the task `records` of `file` to `labels`. `split` overrides that of each task."""
    marks = []
    for index, record in enumerate(records):
        location = f"{file}: [{index}]"
        with labels.one_record(location):
            task = _LabellingTask.model_validate(record)
            annotations = task.annotations
            if use_predictions:
                annotations = [_Annotation.model_validate(prediction) for prediction in task.predictions]
            annotation = _select_annotation(annotations, location, labels)
            if annotation is None:
                continue
            stored_split = task.data.get(SPLIT_KEY)
            task_split = stored_split if stored_split in get_args(Split) else None
            template_sheet = Sheet(file, [], split=split or task_split)
            _add_images(task.data, annotation.result or [], template_sheet, location, labels)
            marks.append(str(task.data.get(MARK_KEY, "")))
    labels.look_for_mark("\n".join(marks), file)


def _select_annotation(annotations: list[_Annotation], location: str, labels: Labels) -> _Annotation | None:
    """Return the ground truth among `annotations`, or else the latest that is not cancelled, and record the rest."""
    submitted = [annotation for annotation in annotations if not annotation.was_cancelled]
    if not submitted:
        labels.record_skipped("tasks with no annotation", location)
        return None
    for _ in submitted[1:]:
        labels.record_skipped("all but the ground truth, or else the latest, of a task's annotations", location)
    return max(reversed(submitted), key=lambda annotation: (annotation.ground_truth, annotation.updated_at or ""))


def _add_images(
    task_data: dict[str, Any], records: list[Any], template_sheet: Sheet, location: str, labels: Labels
) -> None:
    """Add a copy of `template_sheet` to `labels` for each image in `task_data` that the result `records` refer to."""
    shapes_by_tag: dict[tuple[str | None, int | None], list[LabelStudioResult]] = defaultdict(list)
    shared_results = []
    for result in validate_records(LabelStudioResult, records, f"{location}: result", labels, template_sheet):
        if result.original_width or result.type.startswith(SHAPE_TYPES):
            shapes_by_tag[result.to_name, result.item_index].append(result)
        else:
            shared_results.append(result)

    shapes_by_url: dict[str, list[LabelStudioResult]] = defaultdict(list)
    is_single_image = len(shapes_by_tag) < 2
    for tag_name, item_index in list(shapes_by_tag) or [(None, None)]:
        url = _find_image_url(task_data, tag_name, item_index, is_single_image)
        shapes_by_url[url] += shapes_by_tag[tag_name, item_index]

    source_path = task_data.get(SOURCE_PATH_KEY)
    for url, shapes in shapes_by_url.items():
        # The URL of a file in a storage has the file's path in its query.
        names = [unquote(_STORAGE_URL_PREFIX.sub("/", url).partition("?")[0])]
        if isinstance(source_path, str) and source_path and len(shapes_by_url) == 1:
            names.insert(0, source_path)
        sheet = labels.add(replace(template_sheet, names=names, objects=[]))
        add_results(shapes + shared_results, sheet, location, labels)


def _find_image_url(
    task_data: dict[str, Any], tag_name: str | None, item_index: int | None, is_single_image: bool
) -> str:
    """Return the URL in `task_data` of the image that a result refers to, or raise `ValueError` if that is ambiguous.

    Args:
        task_data: The task's `data`.
        tag_name: The name of the result's <Image> tag, which is usually its key in `task_data`.
        item_index: The image's index, if that key holds a list.
        is_single_image: Whether all of the task's results are on one image. The key `image` then takes precedence.
    """
    texts = {}
    index = item_index or 0
    for key, value in task_data.items():
        if isinstance(value, list):
            value = value[index] if index < len(value) else None
        if isinstance(value, str) and value and key not in (SOURCE_PATH_KEY, SPLIT_KEY, MARK_KEY):
            texts[key] = value
    urls = {key: text for key, text in texts.items() if _contains_image_suffix(text)} or texts
    if not urls:
        raise ValueError("its `data` names no image")
    if tag_name and tag_name in urls:
        return urls[tag_name]
    if len(urls) == 1:
        return next(iter(urls.values()))
    if is_single_image and "image" in urls:
        return urls["image"]
    raise ValueError(f"its image may be {' or '.join(urls)}. Give each Image tag the name of its key in `data`")


def _contains_image_suffix(text: str) -> bool:
    return any(suffix in text.lower() for suffix in IMAGE_SUFFIXES)
