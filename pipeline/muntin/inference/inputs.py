"""Expanding the inputs of `predict` and `pick` into an ordered list of sources."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any

from muntin.inference.errors import UnsupportedInputError
from muntin.io.directories import find_files, log_skipped_files
from muntin.io.images import IMAGE_SUFFIXES, ImageSource, is_image_batch, open_image_file
from muntin.io.pixel_mapping import COLOUR_BAND_COUNT
from muntin.io.stacks import is_stack
from muntin.io.video_sources import (
    VIDEO_SUFFIXES,
    VideoSource,
    parse_camera_source,
    parse_stream_source,
    parse_video_file,
)
from muntin.utils.errors import InvalidArgumentError, MuntinError
from muntin.utils.types import PathLike

_INPUT_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES


@dataclass(frozen=True, eq=False, repr=False)
class InMemoryImages:
    """Consecutive arrays, Pillow images or encoded files. They are consumed lazily."""

    images: Iterable[ImageSource]


InputSource = str | VideoSource | InMemoryImages
"""A string is the path of an image file."""


class Inputs:
    """The sources to predict on, in order. A directory is expanded into its images and videos.

    Args:
        inputs: Paths, stream URLs, camera names, images in memory, and lists or iterators of those.
        on_problem: Called with a message for each directory that is empty or unreadable, and for each broken link.
    """

    def __init__(self, inputs: Sequence[object], on_problem: Callable[[str], object]) -> None:
        if not inputs:
            raise InvalidArgumentError("Pass at least one image, directory, video or camera.", parameter="inputs")
        self.sources: list[InputSource] = []
        self.reads_all_pages = True
        self._has_iterators = False
        self._explicit_sources: set[InputSource] = set()  # Those that were not found by listing a directory.
        for is_path, group in groupby(_flatten_inputs(inputs), _is_path):
            if is_path:
                for path in group:
                    self._add_path(path, on_problem)
            else:
                self._add_images(group)

    @property
    def has_videos(self) -> bool:
        """Whether there is a video file, a camera or a network stream."""
        return bool(self._video_sources)

    @property
    def has_streams(self) -> bool:
        """Whether there is a network stream."""
        return any(source.is_network_stream for source in self._video_sources)

    @property
    def may_be_endless(self) -> bool:
        """Whether there is a camera, a network stream or an iterator of images."""
        return self._has_iterators or any(source.may_be_live for source in self._video_sources)

    @cached_property
    def has_frames(self) -> bool:
        """Whether any result will have a frame number. This opens the image files."""
        return self.has_videos or (self.reads_all_pages and any(map(_is_frame_sequence, self.sources)))

    @property
    def has_still_images(self) -> bool:
        """Whether any source is neither a video nor a stack. This opens the image files."""
        return not all(map(_is_frame_sequence, self.sources))

    @property
    def may_have_extra_bands(self) -> bool:
        """Whether any source may have more than three bands. This opens the image files."""
        return any(map(_may_have_extra_bands, self.sources))

    @property
    def _video_sources(self) -> list[VideoSource]:
        return [source for source in self.sources if isinstance(source, VideoSource)]

    def list_files(self) -> Iterator[PathLike]:
        """Yield the path of each image file and video file."""
        for source in self.sources:
            if isinstance(source, str):
                yield source
            elif isinstance(source, VideoSource) and not source.may_be_live:
                yield source.path

    def keep_image_files(self, skip_reason: str, error_message: str) -> None:
        """Keep only image files, and only the first page of each.

        A source from a directory is skipped, and logged with `skip_reason`. Removing an explicit input, or every
        source, raises `UnsupportedInputError` with `error_message`.
        """
        self._filter_sources(lambda source: isinstance(source, str), skip_reason, error_message)
        self.reads_all_pages = False

    def keep_frame_sequences(self, skip_reason: str, error_message: str) -> None:
        """Remove the files that hold a single image.

        A source from a directory is skipped, and logged with `skip_reason`. Removing an explicit input, or every
        source, raises `UnsupportedInputError` with `error_message`.
        """
        self._filter_sources(
            lambda source: isinstance(source, InMemoryImages) or _is_frame_sequence(source), skip_reason, error_message
        )

    def _filter_sources(
        self, is_supported: Callable[[InputSource], bool], skip_reason: str, error_message: str
    ) -> None:
        """Remove the sources for which `is_supported` is false, with `skip_reason` or `error_message`."""
        unsupported = dict.fromkeys(source for source in self.sources if not is_supported(source))
        self.sources = [source for source in self.sources if source not in unsupported]
        if unsupported and not (self.sources and self._explicit_sources.isdisjoint(unsupported)):
            raise UnsupportedInputError(error_message, parameter="inputs")
        paths = [source.path if isinstance(source, VideoSource) else source for source in unsupported]
        log_skipped_files([str(path) for path in paths], skip_reason)

    def _add_path(self, path: PathLike, on_problem: Callable[[str], object]) -> None:
        """Add the stream, camera or file that `path` names, or the images and videos under it if it is a directory."""
        stream = parse_stream_source(path)
        if stream or not Path(path).is_dir():
            self._add_explicit_source(stream or parse_camera_source(path) or parse_video_file(str(path)) or str(path))
            return
        files = find_files(Path(path), _INPUT_SUFFIXES, on_problem)
        if not files:
            on_problem(f"{path}: holds no images or videos ({' '.join(sorted(_INPUT_SUFFIXES))}).")
        self.sources.extend(parse_video_file(file) or file for file in files)

    def _add_images(self, inputs: Iterable[Any]) -> None:
        """Add consecutive `inputs`, each an image in memory or a batch or an iterator of them, as one source."""
        batches = [images if is_image_batch(images) else [images] for images in inputs]
        self._has_iterators |= any(isinstance(batch, Iterator) for batch in batches)
        self._add_explicit_source(InMemoryImages(chain.from_iterable(batches)))

    def _add_explicit_source(self, source: InputSource) -> None:
        self.sources.append(source)
        self._explicit_sources.add(source)


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _flatten_inputs(inputs: Iterable[object]) -> Iterator[Any]:
    """Yield `inputs`, with lists, tuples and iterators of paths unpacked. An iterator of images stays lazy."""
    for value in inputs:
        if isinstance(value, list | tuple):
            yield from value
        elif isinstance(value, Iterator):
            peeked = list(islice(value, 1))
            iterator = chain(peeked, value)
            if peeked and _is_path(peeked[0]):
                yield from iterator
            else:
                yield iterator
        else:
            yield value


def _may_have_extra_bands(source: InputSource) -> bool:
    """Return whether `source` has more than three bands, or cannot be inspected without consuming it."""
    if not isinstance(source, str):
        return isinstance(source, InMemoryImages)
    if not Path(source).is_file():  # A pipe can be read only once.
        return True
    try:
        with open_image_file(source) as image_file:
            return image_file.band_count > COLOUR_BAND_COUNT
    except MuntinError:
        return False


def _is_frame_sequence(source: InputSource) -> bool:
    """Return whether `source` is a video or an image file with several pages."""
    if isinstance(source, str):
        return Path(source).is_file() and is_stack(source)  # A pipe can be read only once, so it is not opened.
    return isinstance(source, VideoSource)
