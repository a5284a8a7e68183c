"""Train the weights that the `trained` fixture starts from, and write them to `stored_run/`.

Run it from tests/, as `python -m support.write_stored_run`, if the presets' heads change. It takes a minute.
The weights are stored so that no test depends on how a short training turns out on a particular CPU.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import muntin
from muntin.config.document import format_yaml, parse_value
from muntin.runs.directory import RunDirectory
from muntin.runs.history import ImageHistory
from support.blobs import write_blobs
from support.paths import STORED_RUN_DIRECTORY
from support.pipelines import SMALL_PIPELINE

SETTINGS = {
    "model.features.0.max_stride": 8,
    "model.features.1.width": 16,
    "train.precision": "float32",
    "data.val_share": 0,
}


def store_run(run):
    """Copy the weights and the pipeline of `run` to `stored_run/`, without any reference to its images."""
    stored_run = RunDirectory(STORED_RUN_DIRECTORY)
    run.read_checkpoint()._replace(image_history=str(ImageHistory())).write(stored_run.checkpoint_path)
    values = parse_value(run.pipeline_path.read_text(encoding="utf-8"), str(run.pipeline_path))
    values["data"]["train"] = None
    stored_run.pipeline_path.write_text(format_yaml(values), encoding="utf-8")


def main():
    with TemporaryDirectory() as directory:
        labels_path = write_blobs(Path(directory), image_count=96, seed=100)  # Not the images of `blobs`.
        store_run(
            muntin.train(labels_path, out=Path(directory, "run"), pipeline=SMALL_PIPELINE, steps=800, set=SETTINGS)
        )


if __name__ == "__main__":
    main()
