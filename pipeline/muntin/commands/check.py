"""The `check` command."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from muntin.commands.options import LabelFormatName, LabelsPath, PluginSource
from muntin.io.files import find_unused_path, write_atomically
from muntin.report.text import CommandResult, describe_data_check
from muntin.utils.console import log_message
from muntin.utils.errors import CheckFailedError
from muntin.utils.types import PathLike

if TYPE_CHECKING:
    from muntin.data import Dataset


def check(
    data: LabelsPath,
    *,
    format: LabelFormatName = None,
    pipeline: PluginSource = None,
    bands: Sequence[int] | None = None,
    draw: PathLike | None = None,
    strict: bool = False,
) -> dict[str, Any]:
    """Count what labels hold, and name their problems. The command fails if they cannot be trained on.

    Args:
        bands: The one to three bands to read from images that have more, as in 4,3,2.
        draw: A directory for a contact sheet of the labels.
        strict: Fail on any problem.
    """
    from muntin.data.checking.bit_depth import check_band_choice, describe_pixel_mapping, fit_pixel_mapping
    from muntin.data.errors import BandChoiceError
    from muntin.data.reading.loading import load_labels
    from muntin.io.pixel_mapping import check_bands

    chosen_bands = None if bands is None else check_bands(bands)
    labels = load_labels(data, format, pipeline)
    band_notes = []
    try:
        check_band_choice(labels.images, chosen_bands)
    except BandChoiceError as error:
        if chosen_bands or draw is not None:
            raise
        band_notes.append(str(error))  # Counting needs no pixels, so a missing choice is only a note.
    task = fit_pixel_mapping(labels.task, labels.images, chosen_bands)
    labels = replace(labels, task=task, notes=labels.notes + describe_pixel_mapping(task, labels.images) + band_notes)
    if draw is not None and labels.images:
        _write_contact_sheet(labels, Path(draw))
    report = CommandResult(_build_report(labels), describe_data_check)
    if strict:
        require_trainable(data, report)
        if report["problems"]:
            raise CheckFailedError(f"{data}: has problems, and --strict allows none.", report)
    return report


def require_trainable(data: PathLike, report: dict[str, Any]) -> None:
    """Raise `CheckFailedError` if `report`, the result of `check`, says that `data` cannot be trained on."""
    if not report["trainable"]:
        reason = report["why_untrainable"].splitlines()[0]
        raise CheckFailedError(f"{data}: cannot be trained on. {reason}", report)


def _write_contact_sheet(labels: "Dataset", output_directory: Path) -> None:
    """Write a contact sheet of `labels` to a new JPEG file in `output_directory`."""
    from muntin.data.checking.summary import draw_contact_sheet
    from muntin.structures.drawing import encode_jpeg

    path = find_unused_path(output_directory / "labels.jpg")
    write_atomically(path, encode_jpeg(draw_contact_sheet(labels)))
    log_message(f"Drew {path}.")


def _build_report(labels: "Dataset") -> dict[str, Any]:
    """Return the counts, notes and problems of `labels`, and whether they can be trained on."""
    from muntin.data.checking.audit import audit_dataset
    from muntin.data.checking.summary import summarise_dataset
    from muntin.data.reading.readers import explain_untrainable

    notes = list(labels.notes)
    if labels.unusable_images:
        image_count = len(labels.unusable_images)
        object_count = sum(len(image.labelled_objects) for image in labels.unusable_images)
        notes.append(f"The counts include what is left out. Images: {image_count}. Their objects: {object_count}.")
    reason = explain_untrainable(labels)
    return summarise_dataset(labels) | {
        "trainable": reason is None,
        "why_untrainable": reason,
        "notes": notes,
        "problems": labels.problems + audit_dataset(labels),
    }
