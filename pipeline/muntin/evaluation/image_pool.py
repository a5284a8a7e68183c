"""Scanning a pool of images and videos for those that are most worth labelling."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from muntin.data.image_record import (
    ImageIdentity,
    get_identifying_levels,
    identify_frame,
    render_preview,
    scan_and_read_image,
)
from muntin.evaluation.active_learning import CandidateSelector
from muntin.evaluation.pick_candidates import (
    MIN_UNCERTAINTY_SCORE,
    PickCandidate,
    compute_appearance,
    compute_uncertainty,
)
from muntin.inference.inputs import Inputs
from muntin.inference.loop import FailureLog, run_inference
from muntin.inference.model import Model
from muntin.io.images import Pixels, read_image
from muntin.io.pixel_mapping import Levels, PixelMapping, compute_image_range, expand_to_16_bits, scale_video_levels
from muntin.io.raster_files import choose_suffix
from muntin.io.rasters import Raster
from muntin.io.stacks import is_stack, read_page_rasters
from muntin.io.video_sources import VideoFrame, VideoSource
from muntin.runs.directory import RunDirectory
from muntin.runs.history import ImageHistory, ImageKeySet
from muntin.utils.console import create_progress_bar, log_message
from muntin.utils.errors import InvalidArgumentError, MuntinError
from muntin.utils.parallel import DECODE_THREAD_COUNT

_MAX_TRAINING_IMAGES = 300  # That are read for their appearance. As many again may come from the pool.


class PoolImage(NamedTuple):
    """A still image, or a `frame` of a video or a stack.

    Attributes:
        raster: A frame's pixels at their own bit depth. A still image has none, and is decoded in a worker thread.
    """

    path: Path
    frame: int | None = None
    raster: Raster | None = None


class _ScannedImage(NamedTuple):
    """A `candidate`, and whether the model's run trained, validated or tested on it."""

    candidate: PickCandidate
    is_seen: bool


class ImagePool:
    """The images, stacks and videos of `inputs`, scored by `model` if there is one.

    Attributes:
        failures: The inputs that could not be read. They are logged and skipped.
        candidate_count: The number of scanned images that are new to the model.
        seen_count: The number of those that its run trained, validated or tested on.
    """

    def __init__(self, model: Model | None, inputs: Sequence[object]) -> None:
        self.failures = FailureLog()
        self.candidate_count = 0
        self.seen_count = 0
        self._videos_by_path: dict[Path, VideoSource | None] = {}
        for source in Inputs(inputs, self.failures.add_message).sources:
            if isinstance(source, str):
                self._videos_by_path[Path(source)] = None
            elif isinstance(source, VideoSource) and not source.may_be_live:
                self._videos_by_path[source.path] = source
            else:
                raise InvalidArgumentError(
                    "Images are picked from files and directories. Record a camera or a stream first.",
                    parameter="inputs",
                )
        self._model = model.parallel.model if model else None
        self._worker_count = model.parallel.worker_count if model else DECODE_THREAD_COUNT
        record = model.training_record if model else None
        self._history = ImageHistory.parse(record.trained_on) if record and record.trained_on else ImageHistory()
        self._threshold_images = ImageKeySet(record.threshold_images if record else [])
        if model and not (record and record.trained_on):
            log_message(
                "The model has no record of its training images, so they may be picked again. Name its run instead."
            )

    def choose_candidates(self, count: int) -> list[PickCandidate]:
        """Scan the whole pool, and return the `count` images that are most worth labelling, best first."""
        selector = CandidateSelector(count)
        selector.labelled_appearances += map(compute_appearance, self._read_training_images())
        images = (image for path in self._videos_by_path for image in self.read_images(path))
        with create_progress_bar(unit=" images") as progress_bar:
            scanned_images = run_inference(
                self._scan_image,
                images,
                worker_count=self._worker_count,
                on_error=lambda image, error: self.failures.add_error(image.path, error),
                on_progress=progress_bar.update,
            )
            for candidate, is_seen in _add_temporal_errors(scanned_images):
                if not is_seen:
                    self.candidate_count += 1
                    selector.add_candidate(candidate)
                    continue
                self.seen_count += 1
                if len(selector.labelled_appearances) < 2 * _MAX_TRAINING_IMAGES:
                    selector.labelled_appearances.append(candidate.appearance)
        return selector.select_candidates()

    def read_images(self, path: Path) -> Iterator[PoolImage]:
        """Yield each frame of the video or the stack at `path`, or else the still image. Errors go to `failures`."""
        video_source = self._videos_by_path[path]
        if video_source:
            from muntin.io.video import open_video
        try:
            if video_source:
                with open_video(video_source) as video:
                    for frame in video:
                        yield PoolImage(path, frame.number, self._convert_frame(frame))
            elif is_stack(path):
                for number, raster in read_page_rasters(path):
                    yield PoolImage(path, number, raster)
            else:
                yield PoolImage(path)
        except MuntinError as error:
            self.failures.add_error(path, error)

    def _convert_frame(self, frame: VideoFrame) -> Raster:
        """Return the levels of `frame` to save. A labelling tool would show native 10-bit levels as black."""
        level_range = self._model.pixel_mapping.level_range if self._model else None
        if level_range is not None:
            return Raster(scale_video_levels(frame.pixels, frame.bit_depth, level_range))
        if frame.pixels.ndim == 3:
            return Raster(expand_to_16_bits(frame.pixels, frame.bit_depth))
        return Raster(frame.pixels, bit_depth=frame.bit_depth)

    def _scan_image(self, image: PoolImage) -> _ScannedImage:
        """Decode and identify `image`, and run the model on it."""
        if image.raster is None:
            record, raster = scan_and_read_image(image.path)
            identity = record.identity
            for problem in record.problems:
                log_message(f"{image.path}: {problem}")
        else:
            raster = image.raster
            frame_path = image.path.with_name(format_frame_file_name(image.path, image.frame, raster))
            identity = identify_frame(raster, frame_path)
        pixels = self._convert_to_8_bit(raster, image.path)
        uncertainty = np.zeros(0)
        detections = None
        if self._model is not None:
            thresholds = np.array(self._model.metadata.thresholds, np.float32)
            detections = self._model(pixels, min(MIN_UNCERTAINTY_SCORE, float(thresholds.min())))
            uncertainty = compute_uncertainty(detections, thresholds)
            detections = detections[detections.scores >= thresholds[detections.labels]]
        appearance = compute_appearance(pixels)
        size = (pixels.shape[1], pixels.shape[0])
        candidate = PickCandidate(image.path, image.frame, appearance, uncertainty, detections, identity, size)
        return _ScannedImage(candidate, self._is_seen(image, identity, raster))

    def _is_seen(self, image: PoolImage, identity: ImageIdentity, raster: Raster) -> bool:
        """Return whether the model's run trained, validated or tested on `image`."""
        # Version 1 records hold hashes of what Pillow decoded, and of 8-bit frames of every video.
        legacy_source: Path | Levels = get_identifying_levels(raster)
        is_still = image.raster is None
        if is_still and image.path.suffix.lower() in (".tif", ".tiff"):
            legacy_source = image.path
        elif self._videos_by_path[image.path] and raster.levels.dtype != np.uint8:
            legacy_source = raster.to_pixels(PixelMapping())
        if self._history.contains_image(identity, legacy_source):
            return True
        return bool(self._threshold_images.find_copies([identity], [image.path if is_still else legacy_source])[0])

    def _convert_to_8_bit(self, raster: Raster, path: Path) -> Pixels:
        """Map `raster` as the model does. Without a model, an image of more bits is stretched over its own range."""
        if self._model is not None:
            return self._model.convert_raster(raster, path)
        levels = get_identifying_levels(raster)
        return render_preview(levels, None if levels.dtype == np.uint8 else compute_image_range(levels))

    def _read_training_images(self) -> Iterator[Pixels]:
        """Yield a sample of the training images of the model's run, except those that the scan will decode anyway."""
        if self._model is None or self._model.path is None:
            return
        pool_paths = {path.absolute() for path in self._videos_by_path}
        split_path = RunDirectory(self._model.path.parent).split_path
        # The model may lie outside a run, and the run's images may have moved.
        with suppress(OSError, ValueError, LookupError, TypeError):
            paths = json.loads(split_path.read_bytes())["train"]
            stride = len(paths) // _MAX_TRAINING_IMAGES + 1
            for path in map(Path, paths[::stride]):
                with suppress(MuntinError):
                    if path.absolute() not in pool_paths:
                        yield read_image(path, self._model.pixel_mapping)


def format_frame_file_name(video_path: Path, frame: int | None, raster: Raster) -> str:
    """Return the name under which `frame` of `video_path` is saved, with a suffix whose format can hold `raster`."""
    return f"{video_path.stem}-frame{frame or 0:06}{choose_suffix(raster)}"


def _add_temporal_errors(images: Iterable[_ScannedImage]) -> Iterator[_ScannedImage]:
    """Yield `images` with a delay of one, after counting the temporal errors of each frame between two others."""
    previous: PickCandidate | None = None
    current: _ScannedImage | None = None
    for image in images:
        if current is not None:
            following = image.candidate
            is_same_video = previous is not None and previous.path == following.path
            if previous and is_same_video and previous.detections is not None and following.detections is not None:
                current.candidate.count_temporal_errors(previous.detections, following.detections)
            yield current
            previous = current.candidate
        current = image
    if current is not None:
        yield current
