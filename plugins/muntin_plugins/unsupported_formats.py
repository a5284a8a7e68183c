"""Detecting the label formats that no built-in reader parses, to tell the user how to convert them."""

import re
from pathlib import Path

from muntin.data import TEXT_SUFFIXES, files_in, head

_EXPORT_ADVICE = "which muntin does not read. Export the labels as COCO."
_DESCRIPTIONS_BY_SUFFIX = {
    **dict.fromkeys([".xls", ".xlsx", ".ods", ".numbers"], "a spreadsheet. Save it as CSV."),
    **dict.fromkeys([".h5", ".hdf5"], "HDF5 of an unknown layout. DeepLabCut saves the same labels as CSV."),
    **dict.fromkeys([".tfrecord", ".record"], f"a TFRecord, {_EXPORT_ADVICE}"),
    ".slp": "named like a SLEAP project, but is not HDF5. Save it again.",
}
_NUMBER = r"-?[\d.]+"
# All patterns of a format must match near the start of the file.
_DESCRIPTIONS_BY_PATTERNS = {
    ("annotation_id", "lead_time"): "Label Studio's JSON-MIN or CSV, which muntin does not read. Export as JSON.",
    ('"annotations"', '"coordinates"'): f"Create ML's JSON, {_EXPORT_ADVICE}",
    ("shape_attributes", "region_attributes"): f"VGG Image Annotator's export, {_EXPORT_ADVICE}",
    ('"items"', '"categories"', '"label"'): f"Datumaro's JSON, {_EXPORT_ADVICE}",
    ('"classTitle"', '"objects"'): f"Supervisely's JSON, {_EXPORT_ADVICE}",
    ('"data_row"', '"projects"'): f"Labelbox's export, {_EXPORT_ADVICE}",
    ('"asset"', '"regions"'): f"VoTT's JSON, {_EXPORT_ADVICE}",
    (r"\A\s*\[", '"shapes"', '"tags"'): f"a backup of CVAT, {_EXPORT_ADVICE}",
    (r"\A\s*\[", '"image_id"', '"score"'): "a list of COCO results, which names no image files. Give the labels.",
    (rf"\A[A-Za-z_]+( {_NUMBER}){{14}}",): f"KITTI's text, {_EXPORT_ADVICE}",
    (rf"\A({_NUMBER}, ?){{7}}",): f"a table with no header, as MOT and VisDrone have, {_EXPORT_ADVICE}",
}
_MAX_FILES_PER_DIRECTORY = 5


def describe_unsupported_format(path: Path) -> str | None:
    """Name the format of a file at or under `path`, and say how to convert it. Return None if none is detected."""
    for file in files_in(path, TEXT_SUFFIXES, each=_MAX_FILES_PER_DIRECTORY):
        text = head(file)
        for patterns, description in _DESCRIPTIONS_BY_PATTERNS.items():
            if all(re.search(pattern, text) for pattern in patterns):
                return f"{file} is {description}"
    for file in files_in(path, _DESCRIPTIONS_BY_SUFFIX):
        return f"{file} is {_DESCRIPTIONS_BY_SUFFIX[file.suffix.lower()]}"
    return None
