"""Rendering the HTML report."""

import shlex
from base64 import b64encode
from collections import Counter
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from muntin.config.document import format_yaml
from muntin.evaluation.caveats import describe_caveats
from muntin.evaluation.error_costs import compute_error_costs
from muntin.evaluation.operating_point import count_errors_by_type
from muntin.evaluation.point_errors import PCK_FRACTION
from muntin.evaluation.training_log import VALIDATION_AP_KEYS, VALIDATION_POINT_ERROR_KEY
from muntin.inference.timing import measure_latencies
from muntin.io.files import remove_paths, write_atomically
from muntin.io.output_paths import check_output_file
from muntin.report import charts
from muntin.report.advice import MIN_COVERED_IOU, SMALL_OBJECT_SIDE, build_advice
from muntin.report.close_ups import build_label_issue_picture, build_point_map
from muntin.report.commands import CommandBuilder
from muntin.report.context import ReportContext
from muntin.report.gallery import build_gallery, build_slider
from muntin.report.image_names import build_image_names
from muntin.report.label_issues import format_label_issues_csv
from muntin.report.pictures import compute_aspect_ratio, embed_pixels
from muntin.report.verdict import build_verdict, sort_classes_weakest_first
from muntin.runs.directory import RunDirectory
from muntin.utils.arguments import reject_unused_options
from muntin.utils.errors import InvalidArgumentError, OutputExistsError
from muntin.utils.formatting import format_percentage
from muntin.utils.types import PathLike

MAX_ISSUE_PICTURES = 600
"""About 10 MB. Further label issues are listed without pixels."""

_THRESHOLD_PLACEHOLDER = "THRESHOLD"  # report.js replaces it with the slider's value.
_TIMING_SECONDS = 0.3
_SIDE_BIN_EDGES = [0, 5, SMALL_OBJECT_SIDE, 16, 24, 32, 48, 64, 96, 128, 256]
_IOU_BIN_EDGES = [tenths / 10 for tenths in range(10)]


def check_report_options(report: PathLike | None, overwrite: bool) -> None:
    """Raise unless a command may write its `report`, or has neither `report` nor `overwrite`.

    The path must end in .html, must not be a run's own report, and must not exist without `overwrite`.
    """
    if report is None:
        reject_unused_options("without --report", overwrite=overwrite)
        return
    path = Path(report)
    if path.suffix.lower() not in (".html", ".htm"):
        raise InvalidArgumentError(f"--report must end in .html, got {path}.", parameter="report")
    run = RunDirectory(path.parent)
    if path.name == run.report_path.name and run.has_checkpoint:
        message = f"{path}: is the run's own report, which only training writes. Pass another name to --report."
        raise OutputExistsError(message, path=path)
    check_output_file(report, overwrite=overwrite)


def write_report(context: ReportContext, file: Path) -> None:
    """Write the report on `context` to `file`, as one self-contained HTML page."""
    variables = _build_summary_variables(context)
    variables |= _build_advice_variables(context)
    variables |= _build_chart_variables(context)
    variables |= _build_picture_variables(context)
    write_page("report.html", variables, file)


def write_page(template_name: str, variables: dict[str, Any], file: Path) -> None:
    """Render the template `template_name` with `variables` to `file`. An undefined name in it raises."""
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals |= {"format_percentage": format_percentage, "compute_aspect_ratio": compute_aspect_ratio}
    page = environment.get_template(template_name).render(variables)
    write_atomically(file, page.encode(errors="replace"))


def _build_summary_variables(context: ReportContext) -> dict[str, Any]:
    """Return the template variables of the header and the tables. This measures the model's latency."""
    evaluation = context.evaluation
    metrics = evaluation.metrics
    matching = evaluation.results.matching
    error_counts = count_errors_by_type(matching, evaluation.thresholds)
    error_rows = [(name, error_counts[name], cost) for name, cost in compute_error_costs(matching).items()]
    timed_pixels = context.model.read_pixels(evaluation.results.data.images[0].path)
    latencies = measure_latencies(context.model, [timed_pixels], _TIMING_SECONDS)
    if context.training:
        settings = context.training.pipeline.model_dump()
    else:
        settings = {"model": context.model.metadata.model, "predict": context.model.metadata.predict}
    return {
        "context": context,
        "model_name": "/".join(context.file.resolve().parts[1:][-2:]),
        "metrics": metrics,
        "verdict": build_verdict(context),
        "caveats": describe_caveats(metrics),
        "classes": sort_classes_weakest_first(metrics),
        "error_rows": sorted(error_rows, key=lambda row: row[1], reverse=True),
        "pck_fraction": PCK_FRACTION,
        "megabytes": context.file_bytes / 1e6,
        "latency_ms": 1000 * np.median(latencies),
        "timed_size": timed_pixels.shape[1::-1],
        "pipeline_yaml": format_yaml(remove_paths(settings)),
    }


def _build_advice_variables(context: ReportContext) -> dict[str, Any]:
    """Return the template variables of the advice. Only a model inside its run gets commands that train or export."""
    commands = CommandBuilder(context.file.parent)
    has_run = context.training is not None or RunDirectory(context.file.parent).has_checkpoint
    if has_run:
        threshold_command = commands.build_export({"predict.min_score": _THRESHOLD_PLACEHOLDER})
    else:
        arguments = ["predict", context.file.name, "IMAGES", "--min-score", _THRESHOLD_PLACEHOLDER]
        threshold_command = shlex.join(["muntin", *arguments])
    return {
        "advice": build_advice(context, commands),
        "has_run": has_run,
        "is_relative_to_run": commands.is_relative_to_run,
        "threshold_command": threshold_command,
    }


def _build_chart_variables(context: ReportContext) -> dict[str, Any]:
    """Return the template variables of the charts. Those that need a training are None without one."""
    training = context.training
    history = training.history if training else []
    coverage_histogram = None
    if training:
        min_good_iou = MIN_COVERED_IOU if training.coverage_matters else 0
        coverage_histogram = charts.build_histogram(training.coverage, _IOU_BIN_EDGES, min_good_iou)
    return {
        "loss_chart": charts.build_loss_chart(history) if history else None,
        "ap_chart": charts.build_validation_chart(history, VALIDATION_AP_KEYS),
        "point_error_chart": charts.build_validation_chart(history, [VALIDATION_POINT_ERROR_KEY]),
        "precision_recall_chart": charts.build_precision_recall_chart(context.evaluation),
        "confusion": charts.build_confusion_table(context.evaluation),
        "max_chart_classes": charts.MAX_CHART_CLASSES,
        "side_histogram": charts.build_histogram(context.object_sides, _SIDE_BIN_EDGES, SMALL_OBJECT_SIDE),
        "coverage_histogram": coverage_histogram,
    }


def _build_picture_variables(context: ReportContext) -> dict[str, Any]:
    """Return the template variables of the gallery, the label issues and the point map, with their pixels."""
    evaluation = context.evaluation
    training_images = context.training.data.images if context.training else []
    names = build_image_names([*evaluation.results.data.images, *training_images])
    gallery = build_gallery(evaluation, names)
    point_map = build_point_map(evaluation, names)
    issue_pictures = [build_label_issue_picture(issue, names) for issue in context.label_issues]
    embedded_pictures = gallery + issue_pictures[:MAX_ISSUE_PICTURES]
    if point_map:
        embedded_pictures.append(point_map)
    embed_pixels(embedded_pictures, context.model.metadata.pixel_mapping)
    issues_csv = format_label_issues_csv(context.label_issues, names).encode("utf-8-sig", errors="replace")
    return {
        "gallery": gallery,
        "slider": build_slider(evaluation),
        "point_map": point_map,
        "issue_pictures": issue_pictures,
        "issue_counts": Counter(issue.question for issue in context.label_issues).most_common(),
        "issues_csv_base64": b64encode(issues_csv).decode(),
    }
