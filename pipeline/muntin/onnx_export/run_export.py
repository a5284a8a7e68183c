"""The two sequences of export steps: the one that ends a training, and that of `muntin export`."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from muntin.config.resolver import Override
from muntin.data import Dataset
from muntin.evaluation.changes import compare_evaluations, describe_changes
from muntin.evaluation.evaluation import Evaluation
from muntin.evaluation.results import Results
from muntin.inference.model import load
from muntin.io.output_paths import check_output_file
from muntin.model.run import Run
from muntin.onnx_export.datasets import ExportData, read_named_data, read_run_data, select_measurement_images
from muntin.onnx_export.draft import ExportDraft
from muntin.onnx_export.errors import ProtectedModelError
from muntin.onnx_export.fastest import choose_fastest
from muntin.onnx_export.int8 import quantise_draft
from muntin.onnx_export.options import ExportOptions, load_configured_draft
from muntin.onnx_export.parity import Parity
from muntin.onnx_export.steps import (
    evaluate_results,
    load_draft,
    predict_dataset,
    record_accuracy,
    tune_thresholds,
    verify_draft,
    write_draft,
)
from muntin.runs.directory import RunDirectory
from muntin.runs.locking import lock_run_directory
from muntin.utils.console import log_message
from muntin.utils.errors import InvalidArgumentError, MuntinError


class TrainedRunExport(NamedTuple):
    """The model that a training wrote, and what its export measured."""

    draft: ExportDraft
    validation_results: Results | None
    """None if there are no validation images."""
    parity: Parity


def export_trained_run(run: Run, validation: Dataset, final_path: Path) -> TrainedRunExport:
    """Tune the thresholds of the newly trained `run` on `validation`, verify its model, and store both in the run.

    An error says that `final_path` was not written. That is the model's path once a staged run is renamed.
    """
    draft = load_draft(run)
    with note_unwritten_file(final_path):
        results = predict_dataset(draft, validation) if validation.images else None
        draft = tune_thresholds(draft, results)
        if results:
            draft = record_accuracy(draft, results)
        parity = verify_draft(draft, run.read_parity_images())
    if draft.thresholds.by_class:
        run.write_thresholds(draft.thresholds.by_class, draft.thresholds.image_keys)
    write_draft(draft, run, run.model)
    return TrainedRunExport(draft, results, parity)


def export_run(run: Run, path: Path, options: ExportOptions, overwrite: bool) -> Parity:
    """Write the variant of `run` that `options` describe to `path`, and return the verification of its float graph."""
    is_run_model = path.resolve() == run.model.resolve()
    _check_output_path(run, path, options, overwrite)
    with lock_run_directory(run.directory) if is_run_model else nullcontext():
        draft, overrides = load_configured_draft(run, options)
        with note_unwritten_file(path):
            if is_run_model:
                _check_report_stays_valid(run, draft)
            data = _read_export_data(run, draft, options)
            draft = _tune_and_measure(run, draft, data, options)
            if data is None or options.optimisation is None:
                parity = verify_draft(draft, run.read_parity_images(), str(path))
            elif options.optimisation == "int8":
                draft, parity = _verify_and_quantise(run, draft, data, options, path)
            else:
                draft = _optimise_for_speed(run, draft, data, options, overrides)
                subject = _describe_float_graph(path) if draft.is_int8 else str(path)
                parity = verify_draft(draft, run.read_parity_images(), subject)
        write_draft(draft, run, path, overwrite=overwrite, embed_record=options.embed_record)
    log_written_file(path)
    return replace(parity, file=path)


@contextmanager
def note_unwritten_file(path: Path) -> Iterator[None]:
    """Append to the message of any `MuntinError` in the block that `path` was not written."""
    try:
        yield
    except MuntinError as error:
        error.args = (f"{error}\n{path} was not written.",)
        raise


def log_written_file(path: Path) -> None:
    """Log that `path` was written, with its size."""
    log_message(f"Wrote {path} ({path.stat().st_size / 1e6:.1f} MB).")


def _check_output_path(run: Run, path: Path, options: ExportOptions, overwrite: bool) -> None:
    """Raise unless an export of `run` may write `path`. A run's own model may only be rebuilt unchanged."""
    if path.suffix.lower() != ".onnx":
        raise InvalidArgumentError(f"{path}: the name of an exported file must end in .onnx.", parameter="out")
    enclosing_run = RunDirectory(path.parent)
    if path.resolve() == run.model.resolve():
        if options.changes_model:
            message = f"{path}: is the run's own model, which its report describes. Choose another name."
            raise ProtectedModelError(message, path=path)
    elif path == enclosing_run.model and enclosing_run.has_checkpoint:
        raise ProtectedModelError(
            f"{path}: is the model of another run, {path.parent}. Choose another name.", path=path
        )
    check_output_file(path, overwrite=overwrite, inputs=[run.pretrained_directory])


def _check_report_stays_valid(run: Run, draft: ExportDraft) -> None:
    """Raise if the `predict` section of `draft` differs from that of the model that the report of `run` describes."""
    if not run.report_path.exists():
        return
    try:
        reported_settings = load(run.model).metadata.predict
    except MuntinError:  # Rebuilding is the remedy for a missing or damaged file.
        return
    settings = draft.metadata.model_dump(mode="json")["predict"]
    for key in sorted(settings.keys() & reported_settings.keys()):
        if settings[key] != reported_settings[key]:
            raise ProtectedModelError(
                f"`predict.{key}` has changed since {run.report_path} described the run's own model. "
                "Choose another name.",
                path=run.model,
            )


def _needs_new_thresholds(draft: ExportDraft, options: ExportOptions) -> bool:
    """Return whether `options` ask for new thresholds, or `draft` has none yet."""
    lacks_thresholds = not draft.thresholds.image_keys and draft.pipeline.predict.min_score is None
    return lacks_thresholds or options.has_threshold_target or options.data is not None


def _read_export_data(run: Run, draft: ExportDraft, options: ExportOptions) -> ExportData | None:
    """Read the labels that `options` call for. Return None if none are needed, or optional ones are unavailable."""
    task = draft.detector.task
    if options.data is not None:
        return read_named_data(run, task, options.data)
    is_required = options.optimisation is not None or options.has_threshold_target
    if is_required or options.overrides or _needs_new_thresholds(draft, options):
        return read_run_data(run, task, is_required)
    return None


def _tune_and_measure(run: Run, draft: ExportDraft, data: ExportData | None, options: ExportOptions) -> ExportDraft:
    """Return `draft` with new thresholds and its accuracy on `data`, as far as `options` call for either."""
    results = None
    if _needs_new_thresholds(draft, options):
        results = predict_dataset(draft, data.validation) if data else None
        keep_rare_classes = options.data is not None and not options.has_threshold_target
        draft = tune_thresholds(draft, results, keep_rare_classes=keep_rare_classes)
        if results:
            draft = record_accuracy(draft, results)
    if data and options.overrides:
        try:
            if results is None:
                results = predict_dataset(draft, data.validation)
                draft = record_accuracy(draft, results)
            _log_accuracy_change(run, draft, results)
        except MuntinError as error:  # The new window may be meant for smaller images.
            log_message(f"The accuracy after this change cannot be measured: {error}")
    return draft


def _verify_and_quantise(
    run: Run, draft: ExportDraft, data: ExportData, options: ExportOptions, path: Path
) -> tuple[ExportDraft, Parity]:
    """Verify the float `draft` of the file `path`, and return its INT8 form together with that verification."""
    measured = select_measurement_images(data.validation)
    parity = verify_draft(draft, run.read_parity_images(), _describe_float_graph(path))
    draft = quantise_draft(draft, data.training, measured, options.bounds)
    return record_accuracy(draft, predict_dataset(draft, measured)), parity


def _optimise_for_speed(
    run: Run, draft: ExportDraft, data: ExportData, options: ExportOptions, overrides: list[Override]
) -> ExportDraft:
    """Return the fastest accurate variant of `draft`, which is `run` under `overrides`, with its own thresholds."""

    def load_variant(window_overrides: list[Override]) -> ExportDraft:
        return load_draft(run, overrides + window_overrides)

    measured = select_measurement_images(data.validation)
    fastest = choose_fastest(draft, data.training, measured, options.bounds, load_variant).draft
    results = predict_dataset(fastest, data.validation)
    return record_accuracy(tune_thresholds(fastest, results), results)


def _describe_float_graph(path: Path) -> str:
    return f"{path} before quantisation, in float32"


def _log_accuracy_change(run: Run, draft: ExportDraft, results: Results) -> None:
    """Log how the `results` of `draft` differ from those of `run` with its own settings, on the same images."""
    if run.model.exists():
        model = load(run.model)
        record = model.training_record
        threshold_images = record.threshold_images if record else run.read_threshold_images()
        run_results = Results.from_model(model, results.data)
        baseline = Evaluation(run_results, model.metadata, threshold_images=threshold_images)
    else:
        run_draft = load_draft(run)
        run_results = predict_dataset(run_draft, results.data)
        baseline = evaluate_results(tune_thresholds(run_draft, run_results), run_results)
    changes = compare_evaluations(baseline, evaluate_results(draft, results))
    image_count = len(results.detections)
    log_message(f"Before and after the change, on {image_count} unseen images: {describe_changes(changes)}.")
