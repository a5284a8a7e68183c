"""The last phase of training: the thresholds, the verified ONNX file, its metrics and the report."""

import json
from dataclasses import replace

from muntin.config.pipeline import require_setting
from muntin.data import Dataset
from muntin.data.reading.data_section import select_usable_images
from muntin.data.samples import has_objects
from muntin.data.splitting.sampling import limit_images, shuffle_images
from muntin.data.survey import LabelStatistics
from muntin.evaluation.caveats import Caveats
from muntin.evaluation.evaluate import exclude_model_labelled_images, list_unscored_outputs
from muntin.evaluation.evaluation import Evaluation
from muntin.evaluation.readiness import is_easy_task
from muntin.evaluation.results import Results
from muntin.evaluation.training_log import read_training_log
from muntin.inference.model import Model, load
from muntin.io.files import write_atomically
from muntin.model.anchor_coverage import compute_anchor_coverage
from muntin.model.defaults import create_survey
from muntin.model.run import Run
from muntin.onnx_export.run_export import TrainedRunExport, export_trained_run
from muntin.report.context import ReportContext, TrainingSummary
from muntin.report.page import write_report
from muntin.runs.directory import RunDirectory
from muntin.training.devices import estimate_steps_per_minute
from muntin.training.plan import TrainingPlan
from muntin.utils.console import log_message

_MAX_SAMPLED_IMAGE_COUNT = 40
_MAX_SAMPLED_PIXEL_COUNT = 1e8


def export_and_report(run: Run, plan: TrainingPlan) -> None:
    """Export and verify the final checkpoint of `run`, and write its thresholds, validation metrics and report.

    The images are those of `plan`, less any that were deleted or changed during training.
    """
    unknown_classes = _list_unknown_classes(plan)
    training, validation = run.read_split().find_images(select_usable_images(plan.training.task, plan.labels))
    validation, caveats = exclude_model_labelled_images(validation, Caveats(unknown_classes=unknown_classes))
    final_model_path = RunDirectory(run.directory).model  # A staged run's file gets this name at the end.
    export = export_trained_run(run, validation, final_model_path)
    model = load(run.model)

    training_sample = _sample_images(training)
    if not has_objects(training_sample.images):
        log_message("There is no report, because the training images are gone.")
        return
    training_evaluation = _evaluate_on_training_images(model, training_sample, unknown_classes)
    evaluation, split_name = training_evaluation, "training"
    if export.validation_results and export.validation_results.has_objects:
        caveats = replace(caveats, unscored_outputs=list_unscored_outputs([model.metadata], validation))
        evaluation = Evaluation(export.validation_results, model.metadata, caveats, export.draft.thresholds.image_keys)
        split_name = "validation"
        write_atomically(run.validation_metrics_path, json.dumps(evaluation.metrics).encode())
        metrics_text = ", ".join(f"{name} {value:.3f}" for name, value in evaluation.main_metrics.items())
        log_message(f"On the {len(validation.images)} validation images: {metrics_text}.")

    is_easy = split_name == "validation" and is_easy_task(evaluation.metrics)
    summary = _summarise_training(run, export, training, training_sample, training_evaluation, is_easy)
    if summary.faster_preset:
        preset, trade_off = summary.faster_preset
        log_message(f"This task is easy, so -p {preset} may be enough. {trade_off}")
    model_bytes = run.model.stat().st_size
    write_report(ReportContext(model, final_model_path, model_bytes, evaluation, split_name, summary), run.report_path)


def _list_unknown_classes(plan: TrainingPlan) -> list[str]:
    """Return the classes in the labels of `plan` that the model lacks, unless `data.classes` excluded them."""
    if plan.resolver.pipeline.data.classes:
        return []
    return [name for name in plan.labels.task.classes if name not in plan.training.task.classes]


def _sample_images(dataset: Dataset) -> Dataset:
    """Return a small, fixed random sample of `dataset`, preferring images that have objects."""
    images = sorted(shuffle_images(dataset.images), key=lambda image: not image.objects.has_unignored)
    return replace(dataset, images=limit_images(images, _MAX_SAMPLED_IMAGE_COUNT, _MAX_SAMPLED_PIXEL_COUNT))


def _evaluate_on_training_images(model: Model, dataset: Dataset, unknown_classes: list[str]) -> Evaluation:
    """Evaluate `model` on `dataset`, with the caveat that it trained on these images and lacks `unknown_classes`."""
    caveats = Caveats(
        len(dataset.images),
        scored_on_training_images=True,
        model_labelled=dataset.has_model_labels,
        unknown_classes=unknown_classes,
    )
    return Evaluation(Results.from_model(model, dataset), model.metadata, caveats)


def _summarise_training(
    run: Run,
    export: TrainedRunExport,
    training: Dataset,
    training_sample: Dataset,
    training_evaluation: Evaluation,
    is_easy: bool,
) -> TrainingSummary:
    """Collect what the report says about the training of `run`.

    Args:
        run: The finished run.
        export: Its detector, pipeline and parity result.
        training: All training images.
        training_sample: The sample of them on which the anchors' coverage is measured.
        training_evaluation: The exported model's evaluation on that sample.
        is_easy: Whether the validation shows that a smaller model may be enough.
    """
    detector = export.draft.detector
    pipeline = export.draft.pipeline
    resolver = run.load_resolver()
    coverage = compute_anchor_coverage(detector, training_sample)
    assigner_class = resolver.load_stage_class("assigner", require_setting(pipeline.train.assigner, "train.assigner"))
    steps_per_minute = estimate_steps_per_minute(pipeline.train)
    survey = create_survey(resolver, LabelStatistics(training), detector.network, steps_per_minute)
    return TrainingSummary(
        training,
        training_evaluation,
        read_training_log(run.metrics_log_path),
        str(export.parity),
        coverage,
        not assigner_class.dynamic,
        detector.network.anchors.can_fit,
        pipeline,
        resolver.registry.hooks.muntin_better_preset(survey=survey),
        resolver.registry.hooks.muntin_faster_preset(survey=survey) if is_easy else None,
    )
