"""The third phase of training: taking the steps, with checkpoints from which the run can resume."""

import shlex
from contextlib import closing
from typing import NamedTuple

from torch import Tensor

from muntin.io.images import read_image
from muntin.model.checkpoint import Checkpoint
from muntin.model.run import Run
from muntin.training.batch_norm import recalibrate_batch_norm
from muntin.training.components import Components, load_starting_weights
from muntin.training.early_stopping import MIN_IMAGES_TO_KEEP_BEST, EarlyStopping
from muntin.training.loop import run_training_loop
from muntin.training.metrics_log import MetricsLog
from muntin.training.plan import TrainingPlan
from muntin.training.trainer import Trainer
from muntin.training.validation import Validator
from muntin.utils.console import log_message
from muntin.utils.errors import InvalidArgumentError

_PARITY_IMAGE_COUNT = 3
_RECALIBRATION_BATCH_COUNT = 12


class FitResult(NamedTuple):
    """The candidates for a run's final weights."""

    weights: dict[str, Tensor]
    """The EMA after the last step."""
    early_stopping: EarlyStopping
    """It may hold earlier weights that scored better."""


def fit(components: Components, run: Run, checkpoint: Checkpoint | None = None) -> FitResult:
    """Train `components` into `run` until the budget is spent, from the start or else from `checkpoint`.

    On Ctrl-C or SIGTERM, save a checkpoint and raise `KeyboardInterrupt`.
    """
    plan = components.plan
    if checkpoint is None:
        load_starting_weights(components)
    else:
        run.load_weights(components.network, checkpoint)
    with components.open_hardware() as hardware, closing(components.build_trainer(hardware)) as trainer:
        validator = components.build_validator(hardware)
        scored_count = len(validator.dataset.images) if validator else 0
        patience = plan.resolver.pipeline.train.patience
        early_stopping = EarlyStopping(patience, keep_best_weights=scored_count >= MIN_IMAGES_TO_KEEP_BEST)
        if checkpoint is not None:
            trainer.load_state(checkpoint.weights, checkpoint.state)
            early_stopping.load_state(checkpoint.state)
        elif hardware.is_main_process:
            _write_initial_files(components, run)
        _take_remaining_steps(plan, run, trainer, validator, early_stopping)
    return FitResult(trainer.ema_weights, early_stopping)


def load_fit_result(components: Components, run: Run, checkpoint: Checkpoint) -> FitResult:
    """Return the result of the stopped `run` at `checkpoint`, and drop the later records from its metrics log."""
    step = int(checkpoint.state["step"])
    if not step:
        raise InvalidArgumentError(
            f"{run.directory}: has saved no step yet. Resume it without --finish.", parameter="finish"
        )
    run.load_weights(components.network, checkpoint)
    early_stopping = EarlyStopping(patience=None, keep_best_weights=True)
    early_stopping.load_state(checkpoint.state)
    _open_metrics_log(components.plan, run).truncate_after(step)
    return FitResult(checkpoint.weights, early_stopping)


def write_final_checkpoint(components: Components, result: FitResult, run: Run) -> None:
    """Write the best weights of `result` to `run`, with BatchNorm recalibrated. The run then cannot be resumed."""
    network = components.network
    better_weights = result.early_stopping.better_weights
    if better_weights:
        best_step = result.early_stopping.best_step
        log_message(f"Keeping the weights of step {best_step}, which scored clearly better than the last.")
    network.load_state_dict(better_weights or result.weights)
    recalibrate_batch_norm(network, components.iterate_recalibration_batches(_RECALIBRATION_BATCH_COUNT))
    _write_checkpoint(components.plan, run, network.state_dict(), state={})


def _write_initial_files(components: Components, run: Run) -> None:
    """Write the pipeline, the split and the parity images of `components` to `run`."""
    plan = components.plan
    parity_images = (plan.validation.images + plan.training.images)[:_PARITY_IMAGE_COUNT]
    parity_pixels = (read_image(image.path, plan.training.task.pixel_mapping) for image in parity_images)
    run.write_initial_files(plan.resolver, components.network, plan.split, parity_pixels)


def _take_remaining_steps(
    plan: TrainingPlan, run: Run, trainer: Trainer, validator: Validator | None, early_stopping: EarlyStopping
) -> None:
    """Run the training loop from the current step of `trainer`, writing the log and the checkpoints of `run`."""
    metrics_log = _open_metrics_log(plan, run)
    if trainer.hardware.is_main_process:
        resumption_note = f", from step {trainer.step}" if trainer.step else ""
        log_message(f"Training on {trainer.hardware}{resumption_note}.")
        if validator:
            validator.preload_images()
            _log_validation_schedule(validator, len(plan.validation.images))
        metrics_log.truncate_after(trainer.step)

    def save_checkpoint() -> None:
        _write_checkpoint(plan, run, trainer.ema_weights, trainer.get_state() | early_stopping.get_state())

    try:
        run_training_loop(trainer, validator, early_stopping, metrics_log, save_checkpoint)
    except KeyboardInterrupt:
        quoted_directory = shlex.quote(str(run.directory))
        log_message(f"Stopped after step {trainer.step}. To resume: muntin train --resume {quoted_directory}")
        log_message("Add --finish to take the model as it is.")
        raise


def _log_validation_schedule(validator: Validator, validation_image_count: int) -> None:
    scored_count = len(validator.dataset.images)
    subset_note = f"{scored_count} of " if scored_count < validation_image_count else ""
    log_message(
        f"Scoring {subset_note}the {validation_image_count} validation images every {validator.interval} steps."
    )


def _open_metrics_log(plan: TrainingPlan, run: Run) -> MetricsLog:
    """Return the metrics log of `run`, which passes each record to the `muntin_log` hooks of `plan`."""
    hooks = plan.resolver.registry.hooks
    return MetricsLog(run.metrics_log_path, lambda record: hooks.muntin_log(run=run.directory, record=record))


def _write_checkpoint(plan: TrainingPlan, run: Run, weights: dict[str, Tensor], state: dict[str, Tensor]) -> None:
    Checkpoint(plan.training.task, weights, state, str(plan.history)).write(run.checkpoint_path)
