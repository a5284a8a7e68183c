"""The `train` command."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from muntin.commands.options import LabelFormatName
from muntin.utils.errors import InvalidArgumentError, report_missing_extra
from muntin.utils.types import Overrides, PathLike, PipelineSource

if TYPE_CHECKING:
    from muntin.model.run import Run


@report_missing_extra("muntin train")
def train(
    data: PathLike | Iterable[Any] | None = None,
    *more: PathLike,
    out: PathLike | None = None,
    val: PathLike | None = None,
    format: LabelFormatName = None,
    bands: Sequence[int] | None = None,
    pipeline: PipelineSource | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    patience: int | None = None,
    seed: int | None = None,
    set: Overrides = (),
    overwrite: bool = False,
    from_run: PathLike | None = None,
    resume: PathLike | None = None,
    finish: bool = False,
) -> "Run":
    """Train on labelled images, and leave a run with a verified ONNX file.

    Args:
        data: A label file or a directory.
        more: Further labels, in any format, which are joined by name.
        out: The directory for the run.
        val: Labels to validate on. By default a fraction of the data is held out.
        bands: The one to three bands to read from images that have more, as in 4,3,2. The model stores them.
        pipeline: A preset or a YAML file. By default the data picks the preset.
        minutes: A budget for the time that the training steps take.
        steps: A budget in steps, which makes the run repeatable.
        patience: Cool down and end early once the validation score has not improved this many times in a row.
        seed: The source of all randomness.
        set: Override a key of the pipeline, as KEY=VALUE. May be repeated.
        overwrite: Replace an earlier run in the directory, once the new one is verified.
        from_run: Fine-tune an earlier run. What was given for it stays, and the rest follows from the new data.
        resume: Resume a run that was stopped. Takes no other option but --finish.
        finish: With --resume, take no more steps: export, verify and report the model as it is.
    """
    from muntin.model.run import Run
    from muntin.training.options import build_training_overrides
    from muntin.training.workflow import resume_run, train_new_run

    overrides, labelled_images = build_training_overrides(
        data,
        more,
        val=val,
        format=format,
        bands=bands,
        minutes=minutes,
        steps=steps,
        patience=patience,
        seed=seed,
        set=set,
    )
    if resume is not None:
        if overrides or labelled_images is not None or out or pipeline or overwrite or from_run:
            raise InvalidArgumentError(
                "--resume takes no other option except --finish. To continue with other settings, use --from.",
                parameter="resume",
            )
        run = Run(resume)
        resume_run(run, finish)
        return run
    if finish:
        raise InvalidArgumentError(
            "--finish needs a stopped run: muntin train --resume RUN --finish", parameter="finish"
        )
    if out is None:
        raise InvalidArgumentError("Name a directory for the run with --out.", parameter="out")
    run = Run(out)
    earlier_run = None if from_run is None else Run(from_run)
    train_new_run(run, pipeline, overrides, overwrite, earlier_run, labelled_images)
    return run
