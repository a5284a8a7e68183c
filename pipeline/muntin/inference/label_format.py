"""Selecting and configuring the writer stage of a label format."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from muntin.config.document import format_key
from muntin.config.pipeline import StageConfig
from muntin.config.registry import Registry
from muntin.config.resolver import list_local_plugins, parse_overrides
from muntin.config.settings import build_settings_model
from muntin.data import Task
from muntin.data.samples import MODEL_LABEL_MARK
from muntin.data.writer import BaseWriter, FolderWriter, convert_to_labelled_image
from muntin.inference.errors import UnsupportedInputError
from muntin.inference.metadata import Metadata
from muntin.inference.predictor import PredictionResult, Predictor
from muntin.io.output_paths import check_output_file
from muntin.structures.task import BOXES
from muntin.utils.arguments import reject_unused_options
from muntin.utils.errors import InvalidArgumentError, UnknownNameError
from muntin.utils.types import Overrides, PathLike


class LabelFormat:
    """A `writer` stage with validated settings, from which a writer is created for each output.

    Args:
        name: The stage's name. None selects the stage whose `is_default` is true.
        pipeline: A pipeline file whose local plugins may provide the stage.
        predictions: Whether the labels are a model's detections. Some formats hold only those.
        overwrite: Whether an existing output file may be replaced.
        settings: The stage's settings, as passed to --set.
    """

    def __init__(
        self,
        name: str | None,
        pipeline: PathLike | None,
        *,
        predictions: bool,
        overwrite: bool = False,
        settings: Overrides = (),
    ) -> None:
        self._overwrite = overwrite
        self._registry = Registry(list_local_plugins(pipeline))
        entries = self._registry.entries["writer"]
        name = name or self._find_default_name()
        self.name = name.lower().replace("-", "_")
        if self.name not in entries:
            raise UnknownNameError("format to write", name, entries)
        if predictions and pipeline is not None and self.name in Registry().entries["writer"]:
            reject_unused_options(f"on the format {self.name}, which is not from one of its plugins", pipeline=pipeline)
        self._writer_class: type[BaseWriter] = entries[self.name].load_class()
        self.required_fields = self._writer_class.needs
        self.videos = self._writer_class.videos
        self.suffix = self._writer_class.suffix
        self.applies_min_point_score = self._writer_class.applies_min_point_score
        if self._writer_class.predictions_only and not predictions:
            message = f"{self.name} is written only from a model's detections, by `muntin predict`."
            raise InvalidArgumentError(message, parameter="to")
        self._settings = self._parse_settings(settings)

    def create_writer(
        self,
        task: Task,
        output_path: Path | None,
        source: str,
        *,
        has_frames: bool = False,
        is_tracked: bool = False,
        max_instances: int | None = None,
    ) -> BaseWriter:
        """Build the writer stage for one output.

        Args:
            task: The classes, points and fields of the labels.
            output_path: The file or directory to write, or None for standard output.
            source: `MODEL_LABEL_MARK` for a model's labels, and otherwise empty.
            has_frames: Whether any label belongs to a frame or a page.
            is_tracked: Whether the objects have track ids.
            max_instances: The highest possible track id, if there is one.
        """
        writer = self._registry.build_stage(
            "writer",
            StageConfig(use=self.name, **self._settings),
            BaseWriter,
            task=task,
            out=output_path,
            source=source,
            frames=has_frames,
            tracked=is_tracked,
            instances=max_instances,
        )
        writer.overwrite = self._overwrite
        return writer

    def check_output(self, output_path: Path, input_paths: Iterable[PathLike]) -> None:
        """Raise an error if `output_path` is one of `input_paths`, or exists and may not be overwritten."""
        if not issubclass(self._writer_class, FolderWriter):  # A directory's writer checks its layout as it saves.
            check_output_file(output_path, overwrite=self._overwrite, inputs=input_paths)

    def configure_predictor(self, predictor: Predictor, has_file_per_video: bool) -> None:
        """Remove the inputs of `predictor` that this format cannot hold, and set its default `max_instances`."""
        inputs = predictor.inputs
        if self.videos == "none":
            reason = f"{self.name} labels name image files"
            inputs.keep_image_files(reason, f"{reason}. For a video or arrays, choose a format such as jsonl.")
        elif self.videos == "one" and len(inputs.sources) > 1 and not has_file_per_video:
            limit = f"{self.name} file holds either images or one video"
            error_message = f"A {limit}. Predict on each separately, or pass a directory to --out for several videos."
            if not inputs.has_still_images:
                raise UnsupportedInputError(error_message, parameter="inputs")
            inputs.keep_image_files(f"a {limit}", error_message)
        # Such a file has columns for each track. A model that was trained on one object per image gets one track.
        options = predictor.options
        if self.videos == "one" and options.track and predictor.model.metadata.most_objects == 1:
            predictor.options = replace(options, max_instances=options.max_instances or 1)

    def write_results(
        self, results: Iterable[PredictionResult], predictor: Predictor, output_path: Path | None
    ) -> None:
        """Write `results`, which come from `predictor`, to `output_path`, or for None to standard output."""
        options = predictor.options
        writer = self.create_writer(
            create_task_from_metadata(predictor.model.metadata),
            output_path,
            MODEL_LABEL_MARK,
            has_frames=predictor.inputs.has_frames or options.track,
            is_tracked=options.track,
            max_instances=options.max_instances,
        )
        writer.save(convert_to_labelled_image(path, detections) for path, detections in results)

    def _find_default_name(self) -> str:
        """Return the name of the first writer stage whose `is_default` is true, or "" if there is none."""
        for name, entry in self._registry.entries["writer"].items():
            if getattr(entry.load_class(), "is_default", False):
                return name
        return ""

    def _parse_settings(self, settings: Overrides) -> dict[str, Any]:
        """Parse and validate `settings` now, because the writer is constructed only after the inputs are read."""
        settings_model = build_settings_model(self._writer_class)
        if not settings_model.model_fields:
            reject_unused_options(f"on the format {self.name}, which has no settings", set=settings)
        values = {format_key(override.key): override.value for override in parse_overrides(settings)}
        for key in values:
            if key not in settings_model.model_fields:
                unknown_name = UnknownNameError(f"{self.name} setting", key, settings_model.model_fields)
                raise unknown_name.with_prefix(f"--set {key}: ")
        try:
            settings_model.model_validate(values)
        except ValidationError as error:
            messages = [f"--set {details['loc'][0]}: {details['msg']}." for details in error.errors()]
            raise InvalidArgumentError("\n".join(messages), parameter="set") from error
        return values


def create_task_from_metadata(metadata: Metadata) -> Task:
    """Return the task that a model with `metadata` predicts: its classes, points and fields other than boxes."""
    task = Task(**{name: value for name, value in metadata if name in Task.model_fields})
    del task.fields[BOXES]
    return task
