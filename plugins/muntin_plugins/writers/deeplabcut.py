"""The writers of DeepLabCut's table, as CSV and as HDF5."""

import json
import math
import os
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice, product
from pathlib import Path
from tempfile import TemporaryFile
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from muntin import InvalidArgumentError
from muntin.data import (
    CHECKSUM_SUFFIX,
    LANDMARKS,
    LabelledImage,
    Task,
    Writer,
    format_csv_row,
    log_message,
    report_missing_extra,
)
from muntin_plugins.datasets.deeplabcut_h5 import HDF_GROUP_NAME, HDF_SUFFIXES
from muntin_plugins.writers.losses import report_losses
from muntin_plugins.writers.poses import NON_POSE_FEATURES, compute_pose_checksum, encode_poses, require_points
from muntin_plugins.writers.records import drop_ignored, get_detections

_MAX_TRACKS = 500  # Each takes columns in every row, so the table would grow with the square of the video's length.
_LABEL_AXES = ("x", "y")
_PREDICTION_AXES = ("x", "y", "likelihood")
_HDF_LAYOUT_VERSION = "0.15.2"  # pandas 2 requires this attribute, whose value is constant, and pandas 3 omits it.

_PoseRow = tuple[str | int, dict[str, list[float]]]
"""An image's name or a frame's index, and the flat cells of each individual by its number, as a JSON key."""


class DeepLabCutWriter(Writer):
    """DeepLabCut's CSV: x, y and, for predictions, the likelihood of each point, in a row for each image or frame.

    Args:
        scorer: The name in the first header row, which must be that in the project's `config.yaml` for training.
    """

    videos = "one"
    suffix = ".csv"
    applies_min_point_score = False

    def __init__(
        self,
        task: Task,
        out: Path | None,
        source: str,
        frames: bool = False,
        tracked: bool = False,
        instances: int | None = None,
        *,
        scorer: Annotated[str, Field(min_length=1)] | None = None,
    ) -> None:
        super().__init__(task, out, source, frames, tracked, instances)
        if scorer and source and not (frames or self.output_directory):
            raise InvalidArgumentError(
                "--set scorer needs --out, because the model-labelled mark is then in a second file.", parameter="out"
            )
        self._scorer = scorer or source.replace(" ", "_") or "muntin"

    def write(self, images: Iterable[LabelledImage]) -> Iterator[str]:
        return map(format_csv_row, self._generate_rows(images))

    def save(self, images: Iterable[LabelledImage]) -> Path | None:
        require_points(self.task)
        images = map(drop_ignored, report_losses(images, self.task, "deeplabcut", [LANDMARKS], NON_POSE_FEATURES))
        checksums: list[str] = []
        if not self.frames:
            images = self._collect_checksums(images, checksums)
        if self.suffix in HDF_SUFFIXES or (self.out and self.out.suffix.lower() in HDF_SUFFIXES):
            self._save_hdf(images)
        else:
            super().save(images)
        if any(checksums):  # The table has no cell for them, and DeepLabCut's importer replaces the scorer.
            self.write_sidecar(CHECKSUM_SUFFIX, "\n".join([self.source, *filter(None, checksums)]))
        return self.out

    @property
    def _fixed_individual_count(self) -> int | None:
        """The number of individuals in the table, or None if it depends on the detections."""
        if self.instances:
            return self.instances
        return 1 if self.task.most_objects == 1 and not self.tracked else None

    def _collect_checksums(self, images: Iterable[LabelledImage], checksums: list[str]) -> Iterator[LabelledImage]:
        """Yield `images` unchanged, and append to `checksums` that of each one's objects that fit in the table."""
        for image in images:
            written_objects = image.objects[: self._fixed_individual_count]
            checksums.append(compute_pose_checksum(replace(image, objects=written_objects), self.task))
            yield image

    def _save_hdf(self, images: Iterable[LabelledImage]) -> None:
        """Save `images` in DeepLabCut's own pandas layouts: `table` for a video, and `fixed` for still images."""
        with report_missing_extra("DeepLabCut's HDF5"):
            import pandas
            import tables

        with self.saving_by_name() as file:
            rows = self._generate_rows(images)
            header: dict[str, list[str]] = {}
            while "coords" not in header:
                title, *cells = next(rows)
                header[title] = cells
            row_names = []
            values = []
            for row_name, *cells in rows:
                row_names.append(row_name)
                values.append(np.array(cells, float))
            index = row_names
            if row_names and all(_is_project_frame_name(str(name)) for name in row_names):
                index = pandas.MultiIndex.from_tuples([name.split("/") for name in row_names])
            columns = pandas.MultiIndex.from_arrays(list(header.values()), names=list(header))
            table = pandas.DataFrame(values, index, columns, float)
            # PyTables warns that the `table` layout pickles the column names, as DeepLabCut expects.
            with warnings.catch_warnings(action="ignore"):
                table.to_hdf(file, key=HDF_GROUP_NAME, format="table" if self.frames else "fixed", mode="w")
                with tables.open_file(file, "a") as store:
                    store.set_node_attr(f"/{HDF_GROUP_NAME}", "pandas_version", _HDF_LAYOUT_VERSION)

    def _generate_rows(self, images: Iterable[LabelledImage]) -> Iterator[list[Any]]:
        """Yield the cells of the header rows, and then of a row for each of `images`."""
        images = iter(images)
        first_images = list(islice(images, 1))
        is_conversion = bool(first_images) and first_images[0].detections is None
        axes = _LABEL_AXES if is_conversion else _PREDICTION_AXES
        pose_rows = (self._encode_row(image, len(axes)) for image in chain(first_images, images))
        if self._fixed_individual_count:
            yield from self._generate_table(pose_rows, axes, self._fixed_individual_count)
        elif self.frames and not self.tracked:
            raise InvalidArgumentError(
                "This model detects several animals in a frame. Pass --track, so that each keeps its columns.",
                parameter="track",
            )
        else:
            yield from self._generate_buffered_table(pose_rows, axes)

    def _generate_buffered_table(self, pose_rows: Iterable[_PoseRow], axes: tuple[str, ...]) -> Iterator[list[Any]]:
        """Yield the table after buffering `pose_rows` on disk, because the header needs the number of individuals."""
        directory = self.output_directory if self.output_directory and self.output_directory.is_dir() else None
        individual_count = 1
        with TemporaryFile("w+", dir=directory) as buffer:
            for row_name, cells_by_individual in pose_rows:
                individual_count = max([individual_count, *map(int, cells_by_individual)])
                if self.tracked and individual_count > _MAX_TRACKS:
                    raise InvalidArgumentError(
                        f"Frame {row_name} starts track {individual_count}, and {_MAX_TRACKS} is the limit. "
                        "Pass --max-instances.",
                        parameter="max_instances",
                    )
                print(json.dumps([row_name, cells_by_individual]), file=buffer)
            if individual_count > 1 and not self.tracked:
                log_message("The individuals are numbered anew in each image, so a number does not follow an animal.")
            buffer.seek(0)
            yield from self._generate_table(map(json.loads, buffer), axes, individual_count, self.tracked)

    def _generate_table(
        self,
        pose_rows: Iterable[_PoseRow],
        axes: tuple[str, ...],
        individual_count: int,
        force_individuals_row: bool = False,
    ) -> Iterator[list[Any]]:
        """Yield the header and `pose_rows`, with a column for each individual, each point and each of `axes`.

        The header has the row `individuals` if `individual_count` exceeds 1, or if `force_individuals_row` is set.
        """
        numbers = [str(number) for number in range(1, individual_count + 1)]
        columns = list(product(numbers, self.task.points, axes))
        yield ["scorer", *[self._scorer] * len(columns)]
        if individual_count > 1 or force_individuals_row:
            yield ["individuals", *(f"individual{number}" for number, _, _ in columns)]
        yield ["bodyparts", *(point_name for _, point_name, _ in columns)]
        yield ["coords", *(axis for _, _, axis in columns)]

        # NaN is written out, because pandas takes a first row of empty cells for a header.
        missing_cells = [math.nan] * (len(axes) * len(self.task.points))
        truncated_row_count = 0
        for row_name, cells_by_individual in pose_rows:
            truncated_row_count += len(cells_by_individual) > individual_count
            row: list[Any] = [row_name]
            for number in numbers:
                row += cells_by_individual.get(number, missing_cells)
            yield row
        if truncated_row_count:
            log_message(
                f"{truncated_row_count} images or frames have more than one detection, and only the best is written, "
                "because the model trained on one animal an image. To keep the others, pass --format csv, "
                "or --max-instances for a video."
            )

    def _encode_row(self, image: LabelledImage, axis_count: int) -> _PoseRow:
        """Return the row of `image`, with `axis_count` cells for each point. Individuals are numbered by track id."""
        detections = get_detections(image, self.task)
        numbers = range(1, len(detections) + 1) if detections.track_ids is None else detections.track_ids
        row_name = self._get_row_name(image.path) if detections.frame is None else detections.frame
        poses = encode_poses(image, self.task)[..., :axis_count]
        return row_name, {str(number): pose.ravel().tolist() for number, pose in zip(numbers, poses, strict=True)}

    def _get_row_name(self, image_path: Path) -> str:
        """Return `labeled-data/VIDEO/FILE` for a project's frame, wherever the table is, and else a relative path."""
        last_parts = Path(os.path.abspath(image_path)).parts[-3:]  # noqa: PTH100  # VIDEO may be a symlink.
        return "/".join(last_parts) if last_parts[0] == "labeled-data" else self.path_of(image_path)


class DeepLabCutH5Writer(DeepLabCutWriter):
    """The same table in DeepLabCut's HDF5, which pandas 2 and 3 both open.

    Args:
        scorer: The name in the first column level, which must be that in the project's `config.yaml` for training.
    """

    suffix = ".h5"


def _is_project_frame_name(row_name: str) -> bool:
    """Return whether `row_name` has the form `labeled-data/VIDEO/FILE`, which DeepLabCut stores as three levels."""
    return row_name.startswith("labeled-data/") and row_name.count("/") == 2
