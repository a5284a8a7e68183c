"""Writing picked images, their pre-labels and the table that lists them."""

import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from muntin.data import format_csv_row
from muntin.data.samples import MODEL_LABEL_MARK
from muntin.data.writer import convert_to_labelled_image
from muntin.evaluation.image_pool import ImagePool, format_frame_file_name
from muntin.evaluation.pick_candidates import PickCandidate
from muntin.inference.label_format import LabelFormat
from muntin.inference.model import Model
from muntin.io.files import create_directory_atomically, find_unused_path, stream_text
from muntin.io.png import write_png
from muntin.io.raster_files import write_raster
from muntin.structures import Detections, Task

_PROBE_SIZE = (64, 64)


class PreLabelWriter(NamedTuple):
    """A writer of the candidates' detections as model-labelled labels of `task`."""

    label_format: LabelFormat
    task: Task

    def check_format(self, model: Model | None) -> None:
        """Raise before the scan if the format cannot hold the task, by writing one blank image's labels."""
        pixels = np.zeros((*_PROBE_SIZE, 3), np.uint8)
        detections = model.detect(pixels) if model else None
        with TemporaryDirectory() as directory, redirect_stderr(StringIO()):
            image_path = Path(directory, "blank.png")
            write_png(pixels, image_path)
            candidate = PickCandidate(image_path, None, np.zeros(0), np.zeros(0), detections, size=_PROBE_SIZE)
            self.write_labels([candidate], [image_path], Path(directory, f"labels{self.label_format.suffix}"))

    def write_labels(self, picks: list[PickCandidate], image_paths: list[Path], output_path: Path) -> Path | None:
        """Write the labels of `picks`, whose images are at `image_paths`, and return the path to read them from."""
        images = (
            convert_to_labelled_image(image_path, self._get_detections(pick))
            for pick, image_path in zip(picks, image_paths, strict=True)
        )
        return self.label_format.create_writer(self.task, output_path, MODEL_LABEL_MARK).save(images)

    def _get_detections(self, candidate: PickCandidate) -> Detections:
        """Return the detections of `candidate`, which are empty if there was no model."""
        if candidate.detections is not None:
            return candidate.detections
        boxes = np.zeros((0, 4), np.float32)
        scores = np.zeros(0, np.float32)
        labels = np.zeros(0, np.int64)
        return Detections(boxes, scores, labels, self.task.classes, image_size=candidate.size)


def write_picks(
    pool: ImagePool, picks: list[PickCandidate], output_directory: Path, writer: PreLabelWriter | None
) -> dict[str, Any]:
    """Write the images of `picks`, any pre-labels and `picked.csv`, and return the result of `muntin pick`."""
    labels_path = None
    with _remove_new_entries_on_error(output_directory):
        # A format without a suffix is a directory, which has its own location for the images.
        if writer and not writer.label_format.suffix:
            with TemporaryDirectory() as directory:
                image_paths = _copy_images(pool, picks, Path(directory))
                labels_path = writer.write_labels(picks, image_paths, output_directory)
        else:
            with create_directory_atomically(output_directory) as staging_directory:
                image_paths = [output_directory / path.name for path in _copy_images(pool, picks, staging_directory)]
            if writer:
                labels_path = output_directory / f"labels{writer.label_format.suffix}"
                labels_path = writer.write_labels(picks, image_paths, labels_path)
        rows = [
            {"file": path.name, "source": str(pick.path), "frame": pick.frame, "reason": pick.describe_reason()}
            for pick, path in zip(picks, image_paths, strict=True)
        ]
        lines = [format_csv_row(rows[0].keys()), *(format_csv_row(row.values()) for row in rows)]
        stream_text(lines, output_directory / "picked.csv")
    return {
        "picked": rows,
        "folder": str(output_directory),
        "labels": str(labels_path) if labels_path else None,
        "candidates": pool.candidate_count,
    }


def _copy_images(pool: ImagePool, picks: list[PickCandidate], directory: Path) -> list[Path]:
    """Write each of `picks` into `directory`, and return their paths.

    Still images are copied unchanged. Frames are decoded again, and saved with their own bit depth and bands.
    """
    output_paths = {}
    picks_by_video: dict[Path, dict[int | None, PickCandidate]] = defaultdict(dict)
    for pick in picks:
        if pick.frame is None:
            output_paths[pick] = find_unused_path(directory / pick.path.name)
            shutil.copyfile(pick.path, output_paths[pick])
        else:
            picks_by_video[pick.path][pick.frame] = pick
    for video_path, remaining_picks in picks_by_video.items():
        for _, frame, raster in pool.read_images(video_path):
            if frame in remaining_picks and raster is not None:
                output_path = find_unused_path(directory / format_frame_file_name(video_path, frame, raster))
                write_raster(raster, output_path)
                output_paths[remaining_picks.pop(frame)] = output_path
            if not remaining_picks:
                break
    return [output_paths[pick] for pick in picks]


@contextmanager
def _remove_new_entries_on_error(directory: Path) -> Iterator[None]:
    """Delete what the block added to `directory` if it raises. A retry requires `directory` to be empty."""
    earlier_entries = set(directory.glob("*"))
    try:
        yield
    except BaseException:
        for entry in set(directory.glob("*")) - earlier_entries:
            if entry.is_dir():
                shutil.rmtree(entry)
            else:
                entry.unlink()
        raise
