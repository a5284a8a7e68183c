"""The names of the files in a run's directory. No other module spells them."""

import os
from hashlib import sha256
from pathlib import Path

from muntin.utils.types import PathLike

STAGED_PREFIX = ".next."
"""The prefix of the file names of a run that will replace the one in its directory."""


class RunDirectory:
    """The paths of the files of one training run. Constructing it accesses no file.

    Args:
        directory: The run's directory.
        staged: Whether to name the hidden files of a run that will replace the one in `directory`.
    """

    def __init__(self, directory: PathLike, *, staged: bool = False) -> None:
        self.directory = Path(directory)
        self.is_staged = staged
        prefix = STAGED_PREFIX if staged else ""

        self.checkpoint_path = self.directory / f"{prefix}checkpoint.safetensors"
        self.model = self.directory / f"{prefix}model.onnx"
        self.validation_metrics_path = self.directory / f"{prefix}validation.json"
        self.report_path = self.directory / f"{prefix}report.html"
        self.metrics_log_path = self.directory / f"{prefix}metrics.jsonl"
        self.digests_path = self.directory / f"{prefix}data.json"
        self.split_path = self.directory / f"{prefix}split.json"
        self.thresholds_path = self.directory / f"{prefix}thresholds.json"
        self.threshold_images_path = self.directory / f"{prefix}thresholds.txt"
        self.parity_directory = self.directory / f"{prefix}parity"
        self.pipeline_path = self.directory / f"{prefix}pipeline.yaml"

        # A staged run shares these directories with the run that it replaces.
        self.records_directory = self.directory / "records"
        self.plugins_directory = self.directory / "plugins"
        self.pretrained_directory = self.directory / "pretrained"
        self.labels_directory = self.directory / "labels"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.directory)!r})"

    @property
    def paths(self) -> list[Path]:
        """The paths that a new run replaces. The checkpoint is first, so a partly deleted run cannot be resumed."""
        return [
            self.checkpoint_path,
            self.model,
            self.validation_metrics_path,
            self.report_path,
            self.metrics_log_path,
            self.digests_path,
            self.split_path,
            self.thresholds_path,
            self.threshold_images_path,
            self.parity_directory,
            self.pipeline_path,
        ]

    @property
    def has_checkpoint(self) -> bool:
        """Whether the directory holds a run's checkpoint. False if its name is not a valid path."""
        return os.path.exists(self.checkpoint_path)  # noqa: PTH110  # It raises no error for an invalid name.

    def get_record_path(self, model_content: bytes) -> Path:
        """Return the path of the training record of the ONNX file whose bytes are `model_content`."""
        return self.records_directory / f"{sha256(model_content).hexdigest()}.json"
