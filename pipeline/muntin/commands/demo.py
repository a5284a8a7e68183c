"""`muntin demo`: an offline training on generated scenes."""

import shutil
from typing import TYPE_CHECKING

from muntin.commands.predict import predict
from muntin.utils.console import log_message
from muntin.utils.errors import OutputExistsError, report_missing_extra
from muntin.utils.types import PathLike

if TYPE_CHECKING:
    from muntin.model.run import Run

_TRAINING_SCENE_COUNT = 400
_UNSEEN_SCENE_COUNT = 24
_FIRST_SCENE_NAME = "scene-000.png"


@report_missing_extra("muntin demo")
def demo(*, out: PathLike, steps: int = 1000, overwrite: bool = False) -> "Run":
    """Train a small detector on generated street scenes, offline.

    The run also gets those scenes in `scenes`, unseen ones in `samples`, and pictures of its detections in `found`.

    Args:
        out: The directory for the run.
        steps: How many steps to train for.
        overwrite: Replace an earlier run in that directory.
    """
    from muntin.config.registry import Registry
    from muntin.config.resolver import parse_overrides
    from muntin.data.demo_scenes import write_demo_scenes
    from muntin.model.run import Run
    from muntin.training.run_lifecycle import create_run
    from muntin.training.workflow import log_run_outputs, run_training_phases

    run = Run(out)
    scenes_directory = run.directory / "scenes"
    samples_directory = run.directory / "samples"
    drawings_directory = run.directory / "found"
    if overwrite and not (scenes_directory / _FIRST_SCENE_NAME).exists():
        for directory in (scenes_directory, samples_directory, drawings_directory):
            if directory.exists():
                message = f"{directory}: is not from an earlier demo, and would be replaced. Choose another --out."
                raise OutputExistsError(message, path=directory)

    with create_run(run, overwrite, scenes_directory.name) as staged_run:
        # The scenes are kept, because resuming, INT8 and new thresholds read them again.
        labels_path = write_demo_scenes(scenes_directory, _TRAINING_SCENE_COUNT, seed=0)
        overrides = parse_overrides({"data.train": labels_path, "train.steps": steps})
        run_training_phases(staged_run, Registry().get_default_preset("demo"), overrides)
    log_run_outputs(run)

    write_demo_scenes(samples_directory, _UNSEEN_SCENE_COUNT, seed=1)
    shutil.rmtree(drawings_directory, ignore_errors=True)
    predictions = predict(run.model, samples_directory, draw=drawings_directory)
    object_count = sum(len(detections) for _, detections in predictions)
    log_message(
        f"Found {object_count} objects in {_UNSEEN_SCENE_COUNT} unseen scenes. "
        f"The pictures are in {drawings_directory}."
    )
    return run
