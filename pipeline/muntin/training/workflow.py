"""Running the phases of training in order, for a new run or a stopped one."""

from collections.abc import Iterable
from typing import Any

from muntin.config.document import format_settings
from muntin.config.resolver import Override, parse_overrides
from muntin.data.reading.in_memory import save_labelled_images
from muntin.model.run import Run
from muntin.onnx_export.run_export import log_written_file
from muntin.runs.directory import RunDirectory
from muntin.training.components import Components, build_components
from muntin.training.finalization import export_and_report
from muntin.training.fitting import FitResult, fit, load_fit_result, write_final_checkpoint
from muntin.training.hardware import get_process_rank
from muntin.training.plan import TrainingPlan, plan_resumption, plan_training
from muntin.training.run_lifecycle import create_run, open_stopped_run
from muntin.utils.console import log_message
from muntin.utils.errors import OutputExistsError
from muntin.utils.types import PipelineSource


def train_new_run(
    run: Run,
    pipeline: PipelineSource | None,
    overrides: list[Override],
    overwrite: bool,
    earlier_run: Run | None,
    labelled_images: Iterable[Any] | None = None,
) -> None:
    """Lock the directory of `run`, and train into it.

    Args:
        run: The run to create.
        pipeline: A preset, a file or a mapping. If None, `earlier_run` or else the labels select it.
        overrides: Values that replace those of the pipeline.
        overwrite: Whether the directory may hold an earlier run, which is replaced at the end.
        earlier_run: The run to fine-tune, if any.
        labelled_images: Pairs of an image and its labels. They are saved in the run, and replace `data.train`.
    """
    data_directory = None if labelled_images is None else run.labels_directory.name
    with create_run(run, overwrite, data_directory) as target_run:
        if labelled_images is not None:
            labels_path = save_labelled_images(labelled_images, run.labels_directory)
            overrides = overrides + parse_overrides({"data.train": labels_path})
        run_training_phases(target_run, pipeline, overrides, earlier_run)
    log_run_outputs(run)


def run_training_phases(
    run: Run, pipeline: PipelineSource | None, overrides: list[Override], earlier_run: Run | None = None
) -> None:
    """Plan, build, fit and finalise `run`, whose lock the caller holds. See `train_new_run` for the parameters."""
    plan = plan_training(pipeline, overrides, earlier_run)
    _check_labels_are_not_replaced(plan, RunDirectory(run.directory))
    if plan.derived_settings:
        log_message(f"Chosen from the data: {format_settings(plan.derived_settings)}.")
    components = build_components(plan)
    result = fit(components, run)
    finalize_run(components, result, run)


def resume_run(run: Run, finish: bool = False) -> None:
    """Complete the stopped `run`. With `finish`, take no more steps, and finalise it from its checkpoint."""
    with open_stopped_run(run) as target_run:
        checkpoint = target_run.read_checkpoint()
        has_steps_left = bool(checkpoint.state)
        has_outputs = not target_run.is_staged and run.model.exists() and run.report_path.exists()
        if has_outputs and not has_steps_left:
            log_message(
                f"{run.directory} has finished. To train it further, start a new run with --from {run.directory}."
            )
            return
        plan = plan_resumption(target_run, checkpoint)
        is_main_process = get_process_rank() == 0
        if has_steps_left and not finish:
            components = build_components(plan)
            finalize_run(components, fit(components, target_run, checkpoint), target_run)
        elif has_steps_left and is_main_process:
            components = build_components(plan)
            finalize_run(components, load_fit_result(components, target_run, checkpoint), target_run)
        elif is_main_process:  # The run stopped after its last step, while it was being exported.
            export_and_report(target_run, plan)
    log_run_outputs(run)


def finalize_run(components: Components, result: FitResult, run: Run) -> None:
    """Write the final checkpoint of `result`, the thresholds, the verified ONNX file and the report to `run`."""
    if get_process_rank() == 0:
        write_final_checkpoint(components, result, run)
        export_and_report(run, components.plan)


def log_run_outputs(run: RunDirectory) -> None:
    """Log the path and the size of the model file and the report of `run`, in the main process."""
    if get_process_rank() != 0:
        return
    for path in (run.model, run.report_path):
        if path.exists():
            log_written_file(path)


def _check_labels_are_not_replaced(plan: TrainingPlan, run: RunDirectory) -> None:
    """Raise `OutputExistsError` if any labels of `plan` are at or under a path that `run` replaces."""
    section = plan.resolver.pipeline.data
    replaced_paths = {path.resolve() for path in run.paths}
    for labels_path in filter(None, [*section.train_paths, section.val]):
        if not replaced_paths.isdisjoint([labels_path, *labels_path.parents]):
            raise OutputExistsError(
                f"{labels_path}: the run in {run.directory} would replace these labels. Move or rename them.",
                path=labels_path,
            )
