"""The training loop: steps until the budget is spent, with validation, logging, checkpoints and a clean stop."""

import time
from collections.abc import Callable

from muntin.evaluation.training_log import VALIDATION_AP_KEYS, VALIDATION_POINT_ERROR_KEY
from muntin.training.early_stopping import EarlyStopping
from muntin.training.metrics_log import MetricsLog
from muntin.training.trainer import Trainer
from muntin.training.validation import Validator
from muntin.utils.console import create_progress_bar, log_message
from muntin.utils.signals import defer_stop_signals

MIN_CHECKPOINT_INTERVAL_SECONDS = 8.0
MAX_CHECKPOINT_TIME_FRACTION = 0.02
"""Checkpoints are written less often if writing them would take more than this fraction of the time."""

_PROGRESS_BAR_FORMAT = "Training {percentage:3.0f}% |{bar}| {remaining} left{postfix}"
_SCORE_FORMATS = {VALIDATION_AP_KEYS[0]: ", val AP {:.3f}", VALIDATION_POINT_ERROR_KEY: ", {:.1f} px"}


def run_training_loop(
    trainer: Trainer,
    validator: Validator | None,
    early_stopping: EarlyStopping,
    metrics_log: MetricsLog,
    save_checkpoint: Callable[[], None],
) -> None:
    """Take steps of `trainer` until its budget is spent, and call `save_checkpoint` periodically between them.

    On Ctrl-C or SIGTERM, finish the step, save a checkpoint and raise `KeyboardInterrupt`. Only the main process
    saves, runs `validator` and writes to `metrics_log`.
    """
    hardware = trainer.hardware
    schedule = trainer.schedule
    progress_bar = create_progress_bar(
        total=1.0, initial=schedule.progress, bar_format=_PROGRESS_BAR_FORMAT, disable=not hardware.is_main_process
    )
    next_checkpoint_time = 0.0
    score_text = ""
    # Signals are deferred, because the weights and the optimiser state are consistent only between steps.
    with progress_bar, defer_stop_signals() as stop_event:
        while schedule.progress < 1:
            is_stopping = hardware.all_reduce_any(stop_event.is_set())
            if hardware.is_main_process and (is_stopping or time.monotonic() >= next_checkpoint_time):
                next_checkpoint_time = _save_and_schedule_next(save_checkpoint)
            if is_stopping:
                raise KeyboardInterrupt

            step_metrics = trainer.take_step()
            scores = {}
            if validator and (trainer.step % validator.interval == 0 or schedule.progress >= 1):
                scores = _run_validation(trainer, validator, early_stopping)
                score_text = _format_scores(scores)

            if hardware.is_main_process:
                is_last = schedule.progress >= 1
                metrics_log.add_step(trainer.step, schedule.seconds, step_metrics, scores, is_last)
                status = f"step {trainer.step}, loss {metrics_log.loss:.3f}{score_text}"
                progress_bar.set_postfix_str(status, refresh=False)
                progress_bar.update(min(schedule.progress, 1) - progress_bar.n)


def _save_and_schedule_next(save_checkpoint: Callable[[], None]) -> float:
    """Call `save_checkpoint`, and return the `time.monotonic` value at which the next checkpoint is due."""
    start_time = time.monotonic()
    save_checkpoint()
    duration = time.monotonic() - start_time
    return start_time + max(MIN_CHECKPOINT_INTERVAL_SECONDS, duration / MAX_CHECKPOINT_TIME_FRACTION)


def _run_validation(trainer: Trainer, validator: Validator, early_stopping: EarlyStopping) -> dict[str, float]:
    """Score the EMA weights, and start the early cooldown of `trainer` if `early_stopping` says to stop.

    Every process must call this. Return the validation scores in the main process, and none in the others.
    """
    hardware = trainer.hardware
    scores = {}
    if hardware.is_main_process:
        with trainer.use_ema_weights():
            scores = validator.compute_scores(hardware)
        early_stopping.record_validation(trainer.step, scores, trainer.ema_weights)
    should_stop = hardware.all_reduce_any(hardware.is_main_process and early_stopping.should_stop)
    has_started_cooldown = should_stop and trainer.schedule.start_early_cooldown()
    if has_started_cooldown and hardware.is_main_process:
        log_message(
            f"The validation score has not improved since step {early_stopping.best_step}. Cooling down to end early."
        )
    return scores


def _format_scores(scores: dict[str, float]) -> str:
    """Format the validation `scores` that the progress bar shows."""
    return "".join(template.format(scores[name]) for name, template in _SCORE_FORMATS.items() if name in scores)
