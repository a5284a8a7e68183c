"""`muntin pick`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from muntin.commands.options import PluginSource, Provider, Threads, WriterSettings
from muntin.evaluation.errors import NoUnseenImageError
from muntin.io.output_paths import check_output_directory
from muntin.report.text import CommandResult, describe_picks
from muntin.runs.directory import RunDirectory
from muntin.utils.arguments import reject_unused_options
from muntin.utils.console import log_message
from muntin.utils.errors import CheckFailedError, InvalidArgumentError, MissingFileError
from muntin.utils.types import PathLike

_MAX_COUNT = 5000
_DEFAULT_CLASS = "object"


def pick(
    *inputs: Any,
    count: int,
    out: PathLike,
    format: str | None = None,
    set: WriterSettings = (),
    classes: Sequence[str] = (),
    pipeline: PluginSource = None,
    threads: Threads = None,
    provider: Provider = "cpu",
) -> dict[str, Any]:
    """Choose the images or video frames that are most worth labelling, and copy them with their pre-labels.

    Args:
        inputs: A run's directory or an exported .onnx file, if there is one yet, and then images, videos and
            directories of them.
        count: How many to choose.
        out: A new or empty directory.
        format: That of the pre-labels: coco (the default), or any other that `predict` writes.
        classes: Without a model, the class names for the labelling tool, separated by commas.
    """
    from muntin.evaluation.image_pool import ImagePool
    from muntin.evaluation.pick_output import PreLabelWriter, write_picks
    from muntin.inference.label_format import LabelFormat, create_task_from_metadata
    from muntin.inference.model import Model, load
    from muntin.structures.task import Task

    if not 1 <= count <= _MAX_COUNT:
        raise InvalidArgumentError(f"--count must be between 1 and {_MAX_COUNT}, got {count}.", parameter="count")
    check_output_directory(out)
    first_input = next(iter(inputs), None)
    model = first_input if isinstance(first_input, Model) else None
    if model_file := _find_model_file(first_input):
        model = load(model_file, threads=threads, provider=provider)
    else:
        reject_unused_options("without a model file", threads=threads, provider=provider != "cpu")
    if model:
        reject_unused_options("with a model, which has its own classes", classes=classes)
    writer = None
    if model or format:
        label_format = LabelFormat(format, pipeline, predictions=True, settings=set)
        task = create_task_from_metadata(model.metadata) if model else Task(classes=_parse_classes(classes))
        writer = PreLabelWriter(label_format, task)
        writer.check_format(model)
    else:
        reject_unused_options("without a model or --format", classes=classes, pipeline=pipeline, set=set)

    pool = ImagePool(model, inputs[1:] if model else inputs)
    picks = pool.choose_candidates(count)
    if pool.seen_count:
        log_message(
            f"{pool.seen_count} images are left out, because they are the model's training, validation or test images."
        )
    if not picks:
        raise NoUnseenImageError("There is no new image to pick. Pass other images or videos.")
    if len(picks) < count:
        log_message(f"There are only {len(picks)} different images to pick.")
    result = CommandResult(write_picks(pool, picks, Path(out), writer), describe_picks)
    if pool.failures.count:
        raise CheckFailedError(f"{pool.failures.count} of the inputs could not be read.", result)
    return result


def _find_model_file(first_input: object) -> Path | None:
    """Return the .onnx file that `first_input` names, itself or as a run's directory. None for any other input."""
    if not isinstance(first_input, str | os.PathLike):
        return None
    path = Path(first_input)
    if path.suffix.lower() == ".onnx":
        return path
    run = RunDirectory(path)
    if not run.has_checkpoint:
        return None
    if not run.model.exists():
        message = f"{path}: has no model yet. Run `muntin export {path} --out {run.model}`."
        raise MissingFileError(message, path=run.model)
    return run.model


def _parse_classes(classes: Sequence[str]) -> tuple[str, ...]:
    """Split `classes` at commas into distinct names. Without any, return one default class."""
    texts = [classes] if isinstance(classes, str) else classes
    names = [name.strip() for text in texts for name in text.split(",")]
    if not all(names):
        raise InvalidArgumentError(f"--classes has an empty name: {classes!r}.", parameter="classes")
    if not names:
        log_message(f"The labels declare one class, '{_DEFAULT_CLASS}'. Name others with --classes.")
        return (_DEFAULT_CLASS,)
    return tuple(dict.fromkeys(names))
