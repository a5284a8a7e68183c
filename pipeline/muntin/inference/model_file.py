"""Reading an exported file and its metadata."""

import json
from pathlib import Path

from onnxruntime import InferenceSession

from muntin.inference.errors import DamagedMetadataError, NewerModelFormatError
from muntin.inference.metadata import METADATA_FORMAT, METADATA_KEY, THRESHOLDS_INPUT, Metadata
from muntin.runs.directory import RunDirectory
from muntin.structures.task import LANDMARKS
from muntin.utils.errors import FileError, InvalidModelError, MissingFileError


def read_model_file(path: Path) -> bytes:
    """Return the content of the file at `path`, or raise a `FileError` that states why it cannot be read."""
    if path.is_dir():
        raise InvalidModelError(
            f"{path}: is a directory. Pass the model file, such as {RunDirectory(path).model}.", path=path
        )
    try:
        return path.read_bytes()
    except OSError as error:
        error_type = MissingFileError if isinstance(error, FileNotFoundError) else FileError
        raise error_type(f"{path}: cannot be read: {error.strerror}.", path=path) from error


def read_metadata(session: InferenceSession, name: str) -> Metadata:
    """Parse the muntin metadata of the model in `session`. `name` identifies the model in error messages."""
    entries = session.get_modelmeta().custom_metadata_map
    if METADATA_KEY not in entries:
        raise InvalidModelError(
            f"{name}: is an ONNX file, but not a muntin model. Create one with `muntin train`.", path=name
        )
    try:
        values = json.loads(entries[METADATA_KEY])
        if values["format"] > METADATA_FORMAT:
            raise NewerModelFormatError(
                f"{name}: has format {values['format']}, but this version reads up to format {METADATA_FORMAT}. "
                "Upgrade muntin.",
                path=name,
            )
        return Metadata.model_validate(values)
    except (ValueError, LookupError, TypeError) as error:
        message = f"{name}: its muntin metadata is damaged. Export the model again."
        raise DamagedMetadataError(message, path=name) from error


def check_metadata_matches_graph(metadata: Metadata, session: InferenceSession, name: str) -> None:
    """Raise `DamagedMetadataError` if `metadata` and the graph in `session` differ in their class or point count."""
    tensors = session.get_overridable_initializers() + session.get_outputs()
    shapes = {tensor.name: tensor.shape for tensor in tensors}
    for noun, stated_count, tensor_name, axis in [
        ("classes", len(metadata.classes), THRESHOLDS_INPUT, 0),
        ("points", len(metadata.points), LANDMARKS, 1),
    ]:
        if tensor_name in shapes and shapes[tensor_name][axis] != stated_count:
            raise DamagedMetadataError(
                f"{name}: its muntin metadata is damaged: it names {stated_count} of {shapes[tensor_name][axis]} "
                f"{noun}. Export the model again.",
                path=name,
            )
