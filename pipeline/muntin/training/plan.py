"""The first phase of training: deciding the pipeline, the split and the defaults. Nothing is written."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from muntin.config.pipeline import require_setting
from muntin.config.registry import Registry
from muntin.config.resolver import Override, PipelineResolver, find_pipeline
from muntin.data import LANDMARKS, Dataset, Survey
from muntin.data.checking.bit_depth import check_band_choice, describe_pixel_mapping
from muntin.data.reading.data_section import read_data_section, select_usable_images
from muntin.data.reading.loading import log_notes_and_problems
from muntin.data.splitting.train_val import split_dataset
from muntin.model import Network
from muntin.model.checkpoint import Checkpoint
from muntin.model.defaults import resolve_defaults, survey_pipeline
from muntin.model.run import Run
from muntin.runs.history import ImageHistory
from muntin.runs.stored_split import StoredSplit
from muntin.training.devices import estimate_steps_per_minute, get_device_memory
from muntin.training.early_stopping import compute_min_steps
from muntin.training.errors import DataChangedError
from muntin.training.fine_tuning import EarlierRun
from muntin.utils.console import log_message
from muntin.utils.errors import InvalidArgumentError
from muntin.utils.types import PipelineSource


@dataclass(frozen=True)
class TrainingPlan:
    """Every decision that a training depends on."""

    resolver: PipelineResolver
    """The resolved pipeline, and the registry of its stages."""
    labels: Dataset
    """Everything that was read, before classes were selected and images were excluded."""
    training: Dataset
    validation: Dataset
    split: StoredSplit
    history: ImageHistory
    """The images of this run, and of the runs that it is fine-tuned from."""
    estimated_steps: int
    """Exact for a budget of steps."""
    derived_settings: dict[str, Any] = field(default_factory=dict)
    """The settings that were derived from the data, by dotted key."""
    earlier_network: Network | None = None
    """The network to fine-tune."""


def plan_training(
    pipeline: PipelineSource | None, overrides: Sequence[Override], from_run: Run | None = None
) -> TrainingPlan:
    """Read the labels, split them, and resolve every default of the pipeline.

    Args:
        pipeline: A preset, a file or a mapping. If None, `from_run` or else the labels select it.
        overrides: Values that replace those of the pipeline, usually including `data.train`.
        from_run: The run to fine-tune, if any.
    """
    earlier = None if from_run is None else EarlierRun.from_run(from_run)
    resolver = earlier.load_resolver(pipeline, overrides) if earlier else None
    if resolver is None:
        resolver, labels = _load_pipeline_and_labels(pipeline, overrides)
    else:
        labels = _read_labels(resolver)

    settings = resolver.pipeline.train
    section = earlier.inherit_bands(resolver.pipeline.data, labels) if earlier else resolver.pipeline.data
    check_band_choice(labels.images, section.bands)
    history = earlier.history if earlier else ImageHistory()
    training, validation = split_dataset(labels, section, settings.seed, history)
    history = history.add_round(labels, training, validation)
    _log_splits(training, validation)
    if earlier:
        task = earlier.inherit_pixel_mapping(training)
        training = replace(training, task=task)
        validation = replace(validation, task=task)
        earlier.drop_missing_classes(resolver, task)
    for note in describe_pixel_mapping(training.task, training.images + validation.images):
        log_message(note)

    earlier_pipeline = earlier.pipeline if earlier else None
    derived_settings, survey = resolve_defaults(
        resolver, training, earlier_pipeline, estimate_steps_per_minute(settings), get_device_memory(settings)
    )
    estimated_steps = require_setting(survey.steps, "train.steps")
    _check_patience(resolver.pipeline.train.patience, estimated_steps)
    if earlier is None:
        _log_advice(resolver, survey)
    split = StoredSplit.from_datasets(select_usable_images(training.task, labels), training, validation)
    return TrainingPlan(
        resolver,
        labels,
        training,
        validation,
        split,
        history,
        estimated_steps=estimated_steps,
        derived_settings=derived_settings,
        earlier_network=earlier.network if earlier else None,
    )


def plan_resumption(run: Run, checkpoint: Checkpoint) -> TrainingPlan:
    """Recover the plan of the stopped `run`.

    Raises:
        DataChangedError: If `checkpoint` has steps left, and the images or labels have changed.
    """
    resolver = run.load_resolver()
    labels = _read_labels(resolver)
    usable = select_usable_images(checkpoint.task, labels)
    split = run.read_split().relocate(usable)
    has_steps_left = bool(checkpoint.state)
    changes = split.describe_changes(usable) if has_steps_left else ""
    if changes:
        raise DataChangedError(
            f"{run.directory}: cannot be resumed, because its images have changed: {changes}. To keep what it "
            f"has learned, start a new run: muntin train DATA --from {run.directory} --out NEW_RUN",
            path=run.directory,
        )
    training = _select_images(usable, split.train)
    validation = _select_images(usable, split.val)

    settings = resolver.pipeline.train
    estimated_steps = settings.steps
    if has_steps_left and estimated_steps is None:
        estimated_steps = survey_pipeline(resolver, training, estimate_steps_per_minute(settings)).steps
    return TrainingPlan(resolver, labels, training, validation, split, run.read_image_history(), estimated_steps or 0)


def _select_images(dataset: Dataset, paths: list[str]) -> Dataset:
    """Return the images of `dataset` at `paths`, in that order. A path that it lacks is skipped."""
    images_by_path = {str(image.path): image for image in dataset.images}
    return replace(dataset, images=[images_by_path[path] for path in paths if path in images_by_path])


def _read_labels(resolver: PipelineResolver) -> Dataset:
    """Read the labels that the `data` section of `resolver` names, with the fields that its stages need."""
    return read_data_section(resolver.pipeline.data, resolver.registry, resolver.required_fields)


def _load_pipeline_and_labels(
    pipeline: PipelineSource | None, overrides: Sequence[Override]
) -> tuple[PipelineResolver, Dataset]:
    """Load `pipeline` with `overrides`, and read its labels.

    If `pipeline` is None, the labels select the preset. Labels with points select a preset's variant for them.
    """
    if pipeline:
        resolver = PipelineResolver(find_pipeline(pipeline), overrides)
        labels = _read_labels(resolver)
        landmark_preset = f"{pipeline}-{LANDMARKS}"
        if not (labels.task.points and landmark_preset in resolver.registry.presets):
            return resolver, labels
        preset = landmark_preset
    else:
        # Until the preset is known, only the overrides that say how to read the labels can apply.
        reading_overrides = [override for override in overrides if override.key[0] in ("data", "plugins")]
        resolver = PipelineResolver(find_pipeline(Registry().get_default_preset("train")), reading_overrides)
        labels = _read_labels(resolver)
        preset = resolver.registry.get_default_preset("train", labels)
    resolver = PipelineResolver(find_pipeline(preset), overrides)
    log_message(f"Preset: {preset}.")
    return resolver, labels


def _check_patience(patience: int | None, step_count: int) -> None:
    """Raise `InvalidArgumentError` if `patience` cannot run out in the first half of `step_count` steps."""
    if not patience:
        return
    min_step_count = compute_min_steps(patience)
    if step_count < min_step_count:
        raise InvalidArgumentError(
            f"--patience {patience} needs a budget of at least {min_step_count:,} steps, got about "
            f"{step_count:,}. Raise the budget, or lower or omit --patience.",
            parameter="patience",
        )


def _log_splits(training: Dataset, validation: Dataset) -> None:
    """Log the notes and problems of the labels, the sizes of `training` and `validation`, and the classes."""
    log_notes_and_problems(training)
    task = training.task
    point_note = f"; {len(task.points)} points" if task.points else ""
    counts = f"{len(training.images)} to train on, {len(validation.images)} to validate on"
    log_message(f"Images: {counts}. Classes: {', '.join(task.classes)}{point_note}.")


def _log_advice(resolver: PipelineResolver, survey: Survey) -> None:
    """Log a preset that the plugins expect to be better for `survey`, and a warning if the budget is too short."""
    recommendation = resolver.registry.hooks.muntin_better_preset(survey=survey)
    if recommendation:
        preset, reason = recommendation
        log_message(f"{reason} Training with -p {preset} is likely to do much better.")
    if survey.steps and survey.steps < survey.min_useful_steps:
        minutes = math.ceil(survey.min_useful_steps / survey.steps_per_minute)
        log_message(
            f"This budget is too short for the data: it buys about {survey.steps:,} steps, so expect a weak model. "
            f"Give it at least {survey.min_useful_steps:,}, or --minutes {minutes}."
        )
