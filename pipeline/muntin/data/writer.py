"""The base classes of `writer` stages, which write labels or detections in a file format."""

import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import ClassVar, Literal

import numpy as np

from muntin.data.samples import LabelledImage, Objects
from muntin.data.stages import BaseStage
from muntin.io.files import (
    check_path_unoccupied,
    create_directory_atomically,
    find_unused_path,
    is_stream,
    open_new_file,
    stream_text,
    write_atomically,
)
from muntin.structures import LANDMARKS, UNLABELLED, VISIBLE, Detections, Task
from muntin.utils.arguments import reject_unused_options
from muntin.utils.errors import InvalidArgumentError
from muntin.utils.urls import StreamUrl


class BaseWriter(BaseStage, ABC):
    """A `writer` stage. Derive from this class directly for a format that a library writes."""

    videos: ClassVar[Literal["none", "one", "many"]] = "none"
    """How many videos an output can hold. With `none`, it gets only the first page of a stack."""
    predictions_only: ClassVar[bool] = False
    """Whether it needs `image.detections`, and so cannot convert labels."""
    suffix: ClassVar[str] = ".json"
    """The suffix of its files, where muntin names them."""
    is_default: ClassVar[bool] = False
    """Whether `muntin pick` writes this format when none is named."""
    applies_min_point_score: ClassVar[bool] = True
    """False for a format that stores every point with its score."""
    overwrite = False
    """Whether the user asked to replace the output file. muntin sets it after construction."""

    def __init__(
        self,
        task: Task,
        out: Path | None,
        source: str,
        frames: bool = False,
        tracked: bool = False,
        instances: int | None = None,
    ) -> None:
        self.task = task
        self.out = out
        """The output path, or None for standard output."""
        self.source = source
        """The text that marks labels as a model's, or "". Store it where the format names its author."""
        self.frames = frames
        """Whether some detections will have a frame number."""
        self.tracked = tracked
        """Whether the detections will have track ids."""
        self.instances = instances
        """The number of identities, if that is fixed. Track ids then count from 1 to it."""

    @abstractmethod
    def save(self, images: Iterable[LabelledImage]) -> Path | None:
        """Write `images`, and return the main file or directory. Replace nothing unless `overwrite` is set."""

    @contextmanager
    def saving_by_name(self) -> Iterator[Path]:
        """Yield a temporary path for a library to create. Its contents become the output once they are complete.

        No handle to the path is open, because Windows refuses to unlink or reopen such a file.
        """
        if self.out is None or is_stream(self.out):
            raise InvalidArgumentError(
                "This format is not text, so it needs a file. Name one with --out.", parameter="out"
            )
        with (
            open_new_file(self.out, self.overwrite) as output_file,
            TemporaryDirectory(suffix=".partial", prefix=".", dir=Path(output_file.name).parent) as directory,
        ):
            library_path = Path(directory, f"output{self.suffix}")
            yield library_path
            with library_path.open("rb") as library_file:
                shutil.copyfileobj(library_file, output_file)


class Writer(BaseWriter):
    """A writer of a format that is one text file."""

    @abstractmethod
    def write(self, images: Iterable[LabelledImage]) -> Iterable[str]:
        """Yield the text for `images`, in any number of parts. Images arrive as they are predicted."""

    def save(self, images: Iterable[LabelledImage]) -> Path | None:
        stream_text(self.write(images), self.out, self.overwrite)
        return self.out

    @property
    def output_directory(self) -> Path | None:
        """The directory of the output file. None if the output is printed or piped, so that its location is unknown."""
        return None if self.out is None or is_stream(self.out) else self.out.parent

    def path_of(self, image: Path) -> str:
        """Return the path by which the output should refer to `image`: relative to it where that is possible."""
        if isinstance(image, StreamUrl):
            return str(image)
        absolute_path = image.parent.resolve() / image.name
        if self.output_directory:
            with suppress(ValueError):  # On Windows, no relative path leads to another drive.
                return Path(os.path.relpath(absolute_path, self.output_directory.resolve())).as_posix()
        return absolute_path.as_posix()

    def write_sidecar(self, suffix: str, text: str) -> Path | None:
        """Write `text` to a new file with the output's stem and `suffix`. Return None if the output is no file."""
        if self.out is None or self.output_directory is None:
            return None
        path = find_unused_path(self.out.with_suffix(suffix))
        write_atomically(path, text.encode())
        return path


class FolderWriter(BaseWriter):
    """A writer of a format that is a directory."""

    suffix = ""

    @abstractmethod
    def write(self, images: Iterable[LabelledImage], directory: Path, /) -> None:
        """Write `images` into the empty `directory`, whose contents move to the output once complete."""

    def plan_output_paths(self, out: Path) -> tuple[Path, list[Path]]:
        """Return the directory to write for `out`, and the paths that must not exist yet. `save` returns the first."""
        return out, [out]

    def save(self, images: Iterable[LabelledImage]) -> Path:
        if self.out is None:
            raise InvalidArgumentError("Labels in this format are a directory. Name it with --out.", parameter="out")
        reject_unused_options("on a format that is a directory, which is never replaced", overwrite=self.overwrite)
        output_directory, new_paths = self.plan_output_paths(self.out)
        for path in new_paths:
            check_path_unoccupied(path)
        with create_directory_atomically(output_directory) as staging_directory:
            self.write(images, staging_directory)
        return new_paths[0]


def convert_to_labelled_image(path: Path, detections: Detections) -> LabelledImage:
    """Convert the `detections` in the image at `path` into a writer's input, with their scores as the field `score`.

    Points with a low score, or outside the image, become unlabelled.
    """
    fields = detections.fields | {"score": detections.scores}
    if detections.landmarks is not None:
        states = np.where(detections.is_point_in_view[..., None], VISIBLE, UNLABELLED)
        fields[LANDMARKS] = np.concatenate([detections.landmarks[..., :2], states], axis=-1)
    objects = Objects(detections.boxes, detections.labels, np.zeros(len(detections), bool), fields)
    return LabelledImage(path, detections.image_size, objects, detections=detections)
