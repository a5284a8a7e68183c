"""`muntin inspect`: a model's card, or the pipeline that a training would build."""

from functools import partial
from pathlib import Path
from typing import Any

from muntin.commands.options import LabelFormatName
from muntin.report.text import CommandResult, describe_training_plan
from muntin.utils.arguments import reject_unused_options
from muntin.utils.errors import InvalidArgumentError, report_missing_extra
from muntin.utils.types import Overrides, PathLike, PipelineSource


def inspect(
    subject: PathLike | None = None,
    *more: PathLike,
    markdown: bool = False,
    val: PathLike | None = None,
    format: LabelFormatName = None,
    pipeline: PipelineSource | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    set: Overrides = (),
) -> dict[str, Any]:
    """Show a model's card, or what a pipeline would be on some labels without training it.

    Args:
        subject: An exported .onnx file, a label file or a directory.
        more: Further labels, which are joined by name.
        markdown: Write the card as Markdown.
        val: Labels to validate on.
        pipeline: A preset or a YAML file. By default the data picks the preset.
        minutes: The budget that the settings are chosen for.
        steps: The budget in steps.
        set: Override a key of the pipeline, as KEY=VALUE. May be repeated.
    """
    if subject is not None and Path(subject).suffix.lower() == ".onnx":
        from muntin.report.model_card import build_model_card, format_model_card

        if more:
            raise InvalidArgumentError(f"A model's card takes one .onnx file, got also {more[0]}.", parameter="more")
        reject_unused_options(
            "with an .onnx file",
            val=val,
            format=format,
            pipeline=pipeline,
            minutes=minutes,
            steps=steps,
            set=set,
        )
        return CommandResult(build_model_card(Path(subject)), partial(format_model_card, markdown=markdown))
    reject_unused_options("without an .onnx file", markdown=markdown)
    with report_missing_extra("Inspecting a pipeline"):
        from muntin.utils.openmp import load_torch

        load_torch()
        from muntin.training.inspection import inspect_pipeline
        from muntin.training.options import build_training_overrides

    overrides, _ = build_training_overrides(subject, more, val, format, set, minutes, steps)
    return CommandResult(inspect_pipeline(pipeline, overrides), describe_training_plan)
