"""The record of which images a model has seen. It stays in the run, because it permits membership tests on photos.

A run stores one record for each model file that was exported into it, named after that file's SHA-256. A record can
therefore never be applied to other weights, or to other thresholds.
"""

from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from muntin.io.files import write_atomically
from muntin.runs.directory import RunDirectory
from muntin.utils.errors import InvalidRunError


class TrainingRecord(BaseModel):
    """The images on which a model was trained, and those on which its thresholds were tuned."""

    trained_on: str | None = Field(repr=False)
    """The serialised set of training images. It is None only for files of the first release, which stored none."""
    threshold_images: list[str] = Field(repr=False)
    """The digests of the images on which the model's thresholds were chosen."""


def write_training_record(record: TrainingRecord, model_content: bytes, run_directory: Path) -> None:
    """Store `record` in `run_directory`, as the record of the ONNX file `model_content`."""
    write_atomically(RunDirectory(run_directory).get_record_path(model_content), record.model_dump_json().encode())


def find_training_record(model_content: bytes, model_path: Path) -> TrainingRecord | None:
    """Read the record of `model_content` from the directory of `model_path`, or of the file that it links to."""
    for directory in (model_path.parent, model_path.resolve().parent):
        record_path = RunDirectory(directory).get_record_path(model_content)
        if not record_path.is_file():
            continue
        try:
            return TrainingRecord.model_validate_json(record_path.read_bytes())
        except (OSError, ValidationError) as error:
            raise InvalidRunError(
                f"{record_path}: the training record of {model_path.name} cannot be read. "
                "Restore it from a copy, or export the model again.",
                path=record_path,
            ) from error
    return None
