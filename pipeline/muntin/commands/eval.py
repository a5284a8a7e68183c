"""`muntin eval`."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from muntin.commands.options import (
    LabelFormatName,
    LabelsPath,
    MinScore,
    ModelFile,
    Overwrite,
    PluginSource,
    Provider,
    Threads,
)
from muntin.report.text import CommandResult, describe_metrics
from muntin.utils.console import log_message
from muntin.utils.errors import CheckFailedError, InvalidArgumentError, UnknownNameError
from muntin.utils.types import PathLike

_SCORE_NAMES = ("AP", "AP50", "AP75", "AP_uncapped", "AP50_uncapped", "precision", "recall", "F1", "PCK", "OKS_AP")
_ACCURACY_SUFFIX = "_accuracy"  # Geometries and fields name their own.


def eval(
    model: ModelFile,
    data: LabelsPath,
    *,
    split: str | None = None,
    classes: Sequence[str] = (),
    min_score: MinScore = None,
    format: LabelFormatName = None,
    pipeline: PluginSource = None,
    report: PathLike | None = None,
    overwrite: Overwrite = False,
    fail_under: float | str | Mapping[str, float] | Iterable[str] = (),
    threads: Threads = None,
    provider: Provider = "cpu",
) -> dict[str, Any]:
    """Evaluate an exported model on the labelled images that it did not train on.

    Args:
        split: train, val, test or all. By default the test split, or else val, or else all.
        classes: Score only these classes, with commas between them.
        report: An .html file to write a report to.
        fail_under: Fail if AP, F1 or the accuracy of any point, shape or field is below this. One metric alone is
            given as AP50=0.9. May be repeated.
    """
    from muntin.data.reading.loading import load_labels, log_notes_and_problems
    from muntin.evaluation.evaluate import evaluate_models
    from muntin.evaluation.readiness import Minimum, assess_readiness, list_failures
    from muntin.inference.model import load, load_parallel_model
    from muntin.report.context import ReportContext
    from muntin.report.page import check_report_options, write_report

    minimums = [Minimum(*_parse_minimum(text)) for text in _list_minimum_texts(fail_under)]
    check_report_options(report, overwrite)
    parallel_model = load_parallel_model(model, threads, provider)
    metadata = parallel_model.model.metadata
    labels = load_labels(data, format, pipeline, metadata.fields)
    log_notes_and_problems(labels)
    class_names = _split_class_names([classes] if isinstance(classes, str) else classes, metadata.classes)
    (evaluation,), scored_split, unusable_image_count = evaluate_models(
        [parallel_model], labels, split, data, class_names, min_score
    )
    if report is not None:
        # The report's latency is that of one image on all threads, which `parallel_model` does not have.
        timed_model = load(model, threads=threads, provider=provider)
        split_adjective = "labelled" if scored_split == "all" else scored_split
        context = ReportContext(timed_model, Path(model), timed_model.file_size, evaluation, split_adjective)
        write_report(context, Path(report))
        log_message(f"Wrote {report}.")
    grade, title = assess_readiness(evaluation)
    details = {"verdict": title, "grade": grade, "split": scored_split, "images_left_out": unusable_image_count}
    result = CommandResult(evaluation.metrics | details, describe_metrics)
    if minimums and (failures := list_failures(evaluation, minimums, scored_split, allow_training=split == "train")):
        raise CheckFailedError(" ".join(failures), result)
    return result


def _split_class_names(texts: Sequence[str], model_classes: Sequence[str]) -> list[str]:
    """Split each of `texts` at commas, unless it is itself one of `model_classes`."""
    names = []
    for text in texts:
        names += [text] if text in model_classes else [name.strip() for name in text.split(",")]
    return names


def _list_minimum_texts(fail_under: float | str | Mapping[str, float] | Iterable[str]) -> list[str]:
    """Convert each form of `fail_under` to the command line's: a list of "VALUE" and "METRIC=VALUE"."""
    if isinstance(fail_under, Mapping):
        return [f"{name}={value}" for name, value in fail_under.items()]
    if isinstance(fail_under, str | float | int):
        return [str(fail_under)]
    return list(map(str, fail_under))


def _parse_minimum(text: str) -> tuple[str | None, float]:
    """Return the metric and the value of a `text` "METRIC=VALUE". The metric of a bare "VALUE" is None."""
    name, _, value = text.rpartition("=")
    if name and name not in _SCORE_NAMES and not name.endswith(_ACCURACY_SUFFIX):
        raise UnknownNameError("metric for --fail-under", name, _SCORE_NAMES)
    with suppress(ValueError):
        if 0 <= float(value) <= 1:
            return name or None, float(value)
    raise InvalidArgumentError(f"--fail-under must be a number from 0 to 1, got {text}.", parameter="fail_under")
