"""`muntin compare`."""

from pathlib import Path
from typing import Any

from muntin.commands.options import LabelFormatName, LabelsPath, ModelOrFile, Overwrite, PluginSource, Provider, Threads
from muntin.report.text import CommandResult, describe_comparison
from muntin.utils.arguments import reject_unused_options
from muntin.utils.console import log_message
from muntin.utils.types import PathLike


def compare(
    a: ModelOrFile,
    b: ModelOrFile,
    data: LabelsPath,
    *,
    split: str | None = None,
    format: LabelFormatName = None,
    pipeline: PluginSource = None,
    report: PathLike | None = None,
    overwrite: Overwrite = False,
    threads: Threads = None,
    provider: Provider = "cpu",
) -> dict[str, Any]:
    """Say which of two models is better, on the images that neither trained on and the classes that they share.

    Args:
        split: train, val, test or all. By default the test split, or else val, or else all.
        report: An .html file that shows the images that got better and worse.
    """
    from muntin.data.reading.loading import load_labels, log_notes_and_problems
    from muntin.evaluation.compare_models import compare_models
    from muntin.inference.model import Model, load
    from muntin.report.comparison import write_comparison
    from muntin.report.page import check_report_options

    check_report_options(report, overwrite)
    if isinstance(a, Model) and isinstance(b, Model):
        reject_unused_options("on models that are already loaded", threads=threads, provider=provider != "cpu")
    models = [
        source if isinstance(source, Model) else load(source, threads=threads, provider=provider) for source in (a, b)
    ]
    labels = load_labels(data, format, pipeline, models[0].metadata.fields)
    log_notes_and_problems(labels)
    result, evaluations = compare_models(models, labels, split, data)
    if report is not None:
        write_comparison(result, evaluations, Path(report))
        log_message(f"Wrote {report}.")
    return CommandResult(result, describe_comparison)
