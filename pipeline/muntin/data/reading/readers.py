"""Choosing the reader for a file or directory of labels, and validating its result against the images."""

import copy
import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from muntin.config.pipeline import StageConfig
from muntin.config.registry import Registry
from muntin.data.checking.image_checks import check_images
from muntin.data.errors import AmbiguousFormatError, UnknownFormatError, UntrainableLabelsError
from muntin.data.reading.unknown_formats import describe_unrecognised_path, reject_archive
from muntin.data.samples import Dataset, LabelledImage, has_objects
from muntin.data.stages import Reader
from muntin.structures import FieldKind, get_field_types
from muntin.utils.console import log_message
from muntin.utils.errors import MissingFileError, MuntinError

_MAX_QUOTED_PROBLEMS = 5


def read_labels(
    path: Path, registry: Registry, reader: StageConfig | None = None, needs: Mapping[str, FieldKind] | None = None
) -> Dataset:
    """Read the labels at `path`, and validate them against their images.

    Args:
        path: A label file or a directory.
        registry: Provides the readers.
        reader: The reader to use. By default, each that recognises `path` is tried until one finds a usable object.
        needs: The fields that the pipeline requires. If given, the result has its geometries and no others.
    """
    if not path.exists():
        raise MissingFileError(f"{path}: no such file or directory.", path=path)
    reject_archive(path)
    readers = [reader] if reader else [StageConfig(use=name) for name in _list_matching_readers(path, registry)]
    outcomes = _try_readers(path, registry, readers, needs or ())
    format_name, data = _select_dataset(outcomes)

    notes = _describe_format_choice(path, format_name, [config.use for config in readers], outcomes)
    if data.has_model_labels:
        count = sum(image.is_model_labelled for image in data.images + data.unusable_images)
        notes.append(f"{path}: {count} images are marked as model-labelled, and are no ground truth until corrected.")
    data = replace(data, notes=notes + data.notes)
    return data if needs is None else _select_geometries(data, needs)


def explain_untrainable(data: Dataset) -> str | None:
    """Return the reason why `data` has no object to train on, with the remedy, or None if it has one."""
    if has_objects(data.select_split("train")):
        return None
    has_unusable_training_image = any(image.split_name == "train" for image in data.unusable_images)
    if has_objects(data.images) and not has_unusable_training_image:
        return "No object is in a training split. To train on another split, name its own label file or directory."
    reason = "The labels hold no labelled object in a usable training image."
    # Unlike `Path.exists`, this accepts a name that no file can have.
    if not data.images and not any(os.path.exists(image.path) for image in data.unusable_images):  # noqa: PTH110
        reason += " None of the images is found: export them too, or put them in a directory beside the labels."
    elif any(image.objects.ignored.any() for image in data.images):
        reason += " Objects that are marked as crowds (`iscrowd`) or as `difficult` are ignored: clear that mark."
    return append_problems(reason, data)


def check_trainable(data: Dataset) -> None:
    """Raise `UntrainableLabelsError` if `data` has no object to train on."""
    reason = explain_untrainable(data)
    if reason:
        raise UntrainableLabelsError(reason)


def append_problems(message: str, data: Dataset) -> str:
    """Return `message`, followed by the first few problems of `data`, one on each line."""
    return "\n".join([message, *data.problems[:_MAX_QUOTED_PROBLEMS]])


def _list_matching_readers(path: Path, registry: Registry) -> list[str]:
    """Return the names of the readers that recognise `path`, by ascending rank. The first must have no tie."""
    entries = registry.entries["dataset"]
    ranks = {}
    for name, entry in entries.items():
        try:
            reader_class: type[Reader] = entry.load_class()
        except MuntinError as error:
            log_message(f"Skipping {error}")
            continue
        if reader_class.recognises(path):
            ranks[name] = reader_class.rank
    if not ranks:
        description = describe_unrecognised_path(path, registry)
        raise UnknownFormatError(
            f"{path}: holds no labels in a known format ({', '.join(entries)}). {description}", path=path
        )
    names = sorted(ranks, key=ranks.__getitem__)
    if len(names) > 1 and ranks[names[0]] == ranks[names[1]]:
        raise AmbiguousFormatError(f"{path}: reads as {names[0]} and as {names[1]}. Choose with --format.", path=path)
    return names


def _try_readers(
    path: Path, registry: Registry, readers: list[StageConfig], required_fields: Collection[str]
) -> dict[str, Dataset | MuntinError]:
    """Read `path` with each of `readers` until one finds a usable object. Return each result or error by name."""
    outcomes: dict[str, Dataset | MuntinError] = {}
    for config in readers:
        try:
            with np.errstate(invalid="ignore", over="ignore"):  # The checks report numbers that are not finite.
                reader = registry.build_stage("dataset", config, Reader, wanted=required_fields)
                data = check_images(reader.read(path))
        except MuntinError as error:
            outcomes[config.use] = error
            continue
        if data.task.classes:
            outcomes[config.use] = data
        else:
            message = append_problems(f"{path}: holds no labelled object, read as {config.use}.", data)
            outcomes[config.use] = UntrainableLabelsError(message, path=path)
        if has_objects(data.images):
            break
    return outcomes


def _select_dataset(outcomes: dict[str, Dataset | MuntinError]) -> tuple[str, Dataset]:
    """Return the reader's name and dataset that have an object, or else the first among `outcomes`.

    If all readers failed, raise the first one's error, with the messages of all.
    """
    datasets = {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, Dataset)}
    if datasets:
        best_name = max(datasets, key=lambda name: has_objects(datasets[name].images))
        return best_name, datasets[best_name]
    errors = [outcome for outcome in outcomes.values() if isinstance(outcome, MuntinError)]
    combined_error = copy.copy(errors[0])
    combined_error.args = ("\n".join(map(str, errors)),)
    raise combined_error from errors[0].__cause__


def _describe_format_choice(
    path: Path, format_name: str, reader_names: list[str], outcomes: dict[str, Dataset | MuntinError]
) -> list[str]:
    """Return notes that `path` was read as `format_name`, and on each other of the matching `reader_names`."""
    notes = [f"{path}: read as {format_name}."]
    untried_names = [name for name in reader_names if name not in outcomes]
    if untried_names:
        format_list = " and ".join(untried_names)
        notes[0] += f" It also holds {format_list} labels: choose those with --format {untried_names[0]}."
    for name, outcome in outcomes.items():
        if name != format_name:
            reason = explain_untrainable(outcome) if isinstance(outcome, Dataset) else outcome
            first_lines = " ".join(str(reason).splitlines()[:2])
            notes.append(f"Its {name} labels cannot be used: {first_lines}")
    return notes


def _select_geometries(data: Dataset, required_fields: Mapping[str, FieldKind]) -> Dataset:
    """Drop the geometries of `data` that are not in `required_fields`, and derive the missing ones from the boxes."""
    unused_types = {
        name: field_type
        for name, field_type in data.task.field_types.items()
        if field_type.is_geometry and name not in required_fields
    }
    added_types = {
        name: field_type
        for name, field_type in get_field_types(required_fields).items()
        if field_type.is_geometry and name not in data.task.fields
    }
    if not unused_types and not added_types:
        return data

    def replace_fields(image: LabelledImage) -> LabelledImage:
        fields = {name: values for name, values in image.objects.fields.items() if name not in unused_types}
        for name, field_type in added_types.items():
            fields[name] = field_type.create_default_values(image.objects.boxes, ())
        return replace(image, objects=replace(image.objects, fields=fields))

    kept_kinds = {name: kind for name, kind in data.task.fields.items() if name not in unused_types}
    return replace(
        data,
        images=list(map(replace_fields, data.images)),
        unusable_images=list(map(replace_fields, data.unusable_images)),
        task=data.task.model_copy(update={"fields": kept_kinds | added_types}),
        notes=data.notes + [f"The labels have only upright boxes, which serve as `{name}`." for name in added_types],
        unused_geometries=tuple(field_type.name for field_type in unused_types.values()),
    )
