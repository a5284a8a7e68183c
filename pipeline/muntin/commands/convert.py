"""The `convert` command."""

from pathlib import Path

from muntin.commands.options import LabelFormatName, LabelsPath, Overwrite, PluginSource, WriterSettings
from muntin.utils.console import log_message
from muntin.utils.types import PathLike


def convert(
    data: LabelsPath,
    *,
    to: str,
    out: PathLike,
    set: WriterSettings = (),
    overwrite: Overwrite = False,
    format: LabelFormatName = None,
    pipeline: PluginSource = None,
) -> Path:
    """Write labels in another format.

    Args:
        to: Any format that `predict` writes, such as coco, yolo, voc, cvat, csv, label_studio or deeplabcut.
        out: A file or, for yolo, yolo_obb and voc, a directory.
    """
    from muntin.data.errors import ImageSizeError
    from muntin.data.reading.loading import load_labels, log_notes_and_problems
    from muntin.data.samples import MODEL_LABEL_MARK
    from muntin.inference.label_format import LabelFormat

    output_path = Path(out)
    output_format = LabelFormat(to, pipeline, predictions=False, overwrite=overwrite, settings=set)
    output_format.check_output(output_path, [data, pipeline] if pipeline else [data])
    labels = load_labels(data, format, pipeline, output_format.required_fields or None)
    log_notes_and_problems(labels)
    # Labels whose image is missing can still be converted, if they state its size.
    images = labels.images + [image for image in labels.unusable_images if image.has_pixel_coordinates]
    if not images:
        raise ImageSizeError(
            f"{data}: cannot be converted without its images, because the labels do not state their sizes.", path=data
        )
    mark = MODEL_LABEL_MARK if labels.has_model_labels else ""
    written_path = output_format.create_writer(labels.task, output_path, mark).save(images)
    log_message(f"Wrote the labels of {len(images)} images.")
    return written_path or output_path
