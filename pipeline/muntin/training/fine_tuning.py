"""What a fine-tuning inherits from the run that it starts from."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from muntin.config.document import PipelineDocument, format_key, format_settings, has_prefix
from muntin.config.pipeline import AUTO, DataSection, Pipeline
from muntin.config.provenance import iterate_settings
from muntin.config.resolver import Override, PipelineResolver, parse_overrides
from muntin.data import Dataset, Task
from muntin.data.checking.bit_depth import get_image_ranges
from muntin.io.pixel_mapping import format_range
from muntin.model import Network
from muntin.model.run import Run
from muntin.runs.history import ImageHistory
from muntin.runs.migrations import UNATTRIBUTED_KEYS
from muntin.utils.console import log_message
from muntin.utils.types import PipelineSource

# A fine-tuning has its own label files and its own budget.
_RESET_SETTINGS = {
    "data.train": None,
    "data.val": None,
    "data.format": AUTO,
    "data.bands": None,  # `inherit_bands` restores them if the new images have those bands to choose from.
    "train.minutes": AUTO,
    "train.steps": AUTO,
    "train.patience": AUTO,
}


@dataclass(frozen=True)
class EarlierRun:
    """The loaded run that a fine-tuning starts from."""

    run: Run
    network: Network
    pipeline: Pipeline
    task: Task
    history: ImageHistory

    @classmethod
    def from_run(cls, run: Run) -> Self:
        detector, pipeline = run.load_detector()
        return cls(run, detector.network, pipeline, detector.task, run.read_image_history())

    def load_resolver(self, pipeline: PipelineSource | None, overrides: Sequence[Override]) -> PipelineResolver | None:
        """Load the run's given settings and apply `overrides`. Return None if `pipeline` names another pipeline.

        If `pipeline` names the run's own file, its labels and its budget apply too.
        """
        if pipeline is None:
            resets = parse_overrides(_RESET_SETTINGS)
        elif isinstance(pipeline, str | os.PathLike) and Path(pipeline).resolve() == self.run.pipeline_path.resolve():
            resets = []
        else:
            return None
        document = self.run.read_pipeline()
        resolver = PipelineResolver(document, [*resets, *overrides])
        _log_inherited_settings(document, overrides)
        return resolver

    def inherit_bands(self, section: DataSection, labels: Dataset) -> DataSection:
        """Return `section` with the earlier run's bands, unless it sets its own or no image of `labels` offers them."""
        bands = self.task.bands
        if section.bands or not any(image.record and image.record.has_band_choice(bands) for image in labels.images):
            return section
        return section.model_copy(update={"bands": bands})

    def inherit_pixel_mapping(self, training: Dataset) -> Task:
        """Return the task of `training`, with the pixel mapping that the earlier weights were trained with."""
        task = training.task.model_copy(update={"bands": training.task.bands or self.task.bands})
        level_range = self.task.pixel_mapping.level_range
        if level_range is None or task.bands != self.task.bands:
            return task
        low, high = level_range
        image_ranges = get_image_ranges(training.images, task.bands).values()
        clipped_count = sum(image_low < low or image_high > high for image_low, image_high in image_ranges)
        if clipped_count:
            log_message(
                f"16-bit images keep the earlier run's mapping of levels {format_range(level_range)}, which clips "
                f"{clipped_count} of them. To choose a new mapping, train without --from."
            )
        return task.model_copy(update={"range_16_bit": level_range, "has_16_bit_mapping": True})

    def drop_missing_classes(self, resolver: PipelineResolver, task: Task) -> None:
        """Log the earlier classes and points that `task` lacks, and remove those classes' thresholds in `resolver`."""
        missing_classes = [name for name in self.task.classes if name not in task.classes]
        missing_points = [name for name in self.task.points if name not in task.points]
        for noun, names in [("classes", missing_classes), ("points", missing_points)]:
            if names:
                log_message(
                    f"The new model forgets these {noun} of the earlier run, which its labels lack: {', '.join(names)}."
                )
        thresholds = resolver.pipeline.predict.thresholds or {}
        if thresholds.keys() & set(missing_classes):
            remaining = {name: threshold for name, threshold in thresholds.items() if name not in missing_classes}
            resolver.apply_override(Override(("predict", "thresholds"), remaining, str(self.run.pipeline_path)))


def _log_inherited_settings(document: PipelineDocument, overrides: Sequence[Override]) -> None:
    """Log the given settings of the earlier run's `document`, except its architecture and what `overrides` set."""
    inherited = {}
    for key, value in iterate_settings(document.values):
        is_model_stage_setting = key[0] == "model" and len(key) > 2
        is_overridden = any(has_prefix(key, override.key) for override in overrides)
        if document.is_given(key) and not (is_model_stage_setting or key[-1] == "use" or is_overridden):
            inherited[format_key(key)] = value
    if inherited:
        log_message(f"Kept from the earlier run: {format_settings(inherited)}.")
    unattributed_keys = [key for key in UNATTRIBUTED_KEYS if key in inherited]
    if document.earlier_format and unattributed_keys:
        options = " ".join(f"--set {key}=auto" for key in unattributed_keys)
        log_message(f"That run predates the record of given settings. To derive more of them anew, pass {options}.")
