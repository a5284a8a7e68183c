"""The reader of SLEAP's .slp files."""

from pathlib import Path
from typing import Any

import numpy as np

from muntin.data import IMAGE_SUFFIXES, Dataset, Labels, Reader, Sheet, Split, head, report_missing_extra
from muntin_plugins.datasets.deeplabcut import ANIMAL_CLASS_NAME, PIXEL_CENTRE_OFFSET
from muntin_plugins.datasets.discovery import find_label_files, has_label_files, infer_file_splits
from muntin_plugins.datasets.errors import LabelSyntaxError
from muntin_plugins.datasets.sniffing import has_hdf5_signature

_SUFFIXES = {".slp"}


class SleapReader(Reader):
    """SLEAP's .slp file, where its frames are image files."""

    rank = 10

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return has_label_files(path, _SUFFIXES, _is_hdf_file)

    def read(self, path: Path) -> Dataset:
        labels = Labels(path)
        files = find_label_files(path, _SUFFIXES, _is_hdf_file)
        for file, split in infer_file_splits(files, path, labels).items():
            _read_file(file, split, labels)
        return labels.dataset()


def _is_hdf_file(file: Path) -> bool:
    return has_hdf5_signature(head(file))


def _load_project(file: Path) -> Any:
    """Load `file` as a `sleap_io.Labels`, without opening its videos."""
    with report_missing_extra("SLEAP's format"):
        import sleap_io

    try:
        return sleap_io.load_slp(file.absolute(), open_videos=False)
    except (OSError, LookupError, ValueError, TypeError) as error:
        raise LabelSyntaxError(file, f"is not a valid SLEAP file: {error}.") from error


def _read_file(file: Path, split: Split | None, labels: Labels) -> None:
    """Add the frames of `file` that are image files to `labels`.

    Predicted instances are read only in a frame without user instances, and only if they can be marked as
    model-labelled: either the file has muntin's checksums, or all of its instances are predicted.
    """
    project = _load_project(file)
    checksums = str(project.provenance.get("checksums", ""))
    labels.look_for_mark(f"{project.provenance.get('source')}\n{checksums}", file)
    has_user_instances = any(frame.user_instances for frame in project.labeled_frames)
    labels.is_model_labelled |= not (has_user_instances or checksums)
    use_predictions = bool(checksums) or not has_user_instances
    for skeleton in project.skeletons:
        labels.points |= dict.fromkeys(skeleton.node_names)
        labels.skeleton += skeleton.edge_names

    for frame in project.labeled_frames:
        location = f"{file}: frame {frame.frame_idx}"
        instances = frame.user_instances
        if not instances and use_predictions:
            instances = frame.predicted_instances
        poses = [points for points in map(_get_labelled_points, instances) if points]
        image_name = _find_image_name(frame.video.filename, frame.frame_idx)
        if not poses:
            labels.record_skipped("frames with no labelled point", location)
        elif image_name is None:
            description = "frames of videos, which are read only from an export such as COCO with its images,"
            labels.record_skipped(description, location)
        else:
            sheet = labels.add(Sheet(file, [image_name], split=split))
            for points in poses:
                sheet.add(ANIMAL_CLASS_NAME, None, points)


def _get_labelled_points(instance: Any) -> dict[str, list[float]]:
    """Return the finite points of the SLEAP `instance` by name, in muntin's pixel coordinates."""
    named_points = zip(instance.skeleton.node_names, instance.numpy() + PIXEL_CENTRE_OFFSET, strict=True)
    return {name: point.tolist() for name, point in named_points if np.isfinite(point).all()}


def _find_image_name(video_filename: str | list[str], frame_index: int) -> str | None:
    """Return the image file of a frame, or None if `video_filename` is a video and not a list of image files."""
    names = [video_filename] if isinstance(video_filename, str) else video_filename
    if frame_index < len(names) and Path(names[frame_index]).suffix.lower() in IMAGE_SUFFIXES:
        return names[frame_index]
    return None
