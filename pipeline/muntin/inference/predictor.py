"""Running a model on images, stacks, videos, cameras and streams, as one sequence of results."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import replace
from itertools import count, groupby
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, NamedTuple

from muntin.inference.errors import FailedInputsError, UnsupportedInputError
from muntin.inference.image_reference import ImageReference
from muntin.inference.inputs import InMemoryImages, Inputs, InputSource
from muntin.inference.loop import FailureLog, run_inference
from muntin.inference.model import Model, ParallelModel, load, load_parallel_model
from muntin.inference.options import PredictionOptions
from muntin.io.files import find_unused_path, open_new_file
from muntin.io.images import ImageSource, Pixels
from muntin.io.stacks import read_first_page, read_pages
from muntin.io.video_sources import DEFAULT_FPS, VideoFrame, VideoSource, number_streams
from muntin.structures.detections import Detections
from muntin.structures.drawing import encode_jpeg
from muntin.utils.arguments import reject_unused_options
from muntin.utils.console import create_progress_bar, log_message
from muntin.utils.errors import InvalidArgumentError, MuntinError
from muntin.utils.types import PathLike

if TYPE_CHECKING:
    from muntin.io.streams import LiveStreamReader
    from muntin.io.video import VideoReader

PredictionResult = tuple[Path, Detections]
"""The path of an input, and the detections in one of its images or frames."""


class _ImageResult(NamedTuple):
    """The result of one image file, or of one page of a stack."""

    path: Path
    detections: Detections
    drawing: bytes | None
    """A JPEG file, if `draw` is set."""


class Predictor:
    """Runs `model` on `inputs`. An input that cannot be read is logged and counted, and the others continue."""

    def __init__(self, model: PathLike | Model, inputs: Sequence[object], options: PredictionOptions) -> None:
        options.check_ranges()
        if options.draw is not None:
            _check_drawing_directory(options.draw, inputs)
        self.options = options
        self.stop = Event()
        """Once this is set, no more input is read. The results end after those of the buffered frames."""
        self._failures = FailureLog()
        self._in_memory_numbers = count()
        self.inputs = Inputs(inputs, self._failures.add_message)
        self.inputs.sources = number_streams(self.inputs.sources)
        if options.track:
            self.inputs.keep_frame_sequences(
                "--track follows objects through frames",
                "--track follows objects through a video or a camera, and an input is neither.",
            )
        _reject_live_sources(self.inputs.sources[:-1])
        self.model, self._worker_count = _prepare_model(model, self.inputs.sources, options)
        if options.bands is not None:
            self.model = self.model.with_bands(options.bands)
            if not self.inputs.may_have_extra_bands:
                message = "--bands chooses among more than three bands, and no input has that many."
                raise InvalidArgumentError(message, parameter="bands")
        self._read_settings = self.model.get_read_settings(is_cropping=options.crop is not None)

    def iterate_results(self) -> Generator[PredictionResult]:
        """Yield a result for each image, page and frame, in input order. With `draw`, also save its drawing."""
        # Consecutive image files form one group, so that they share the worker threads.
        for is_image_file, sources in groupby(self.inputs.sources, lambda source: isinstance(source, str)):
            if is_image_file:
                yield from self._predict_image_files(Path(str(source)) for source in sources)
                continue
            for source in sources:
                if self.stop.is_set():
                    return
                if isinstance(source, VideoSource):
                    yield from self._predict_and_draw_video(source)
                elif isinstance(source, InMemoryImages):
                    yield from self._predict_in_memory_images(source.images)

    def raise_if_inputs_failed(self) -> None:
        """Raise `FailedInputsError` if any input so far could not be read."""
        if self._failures.count:
            message = f"{self._failures.count} of the inputs could not be read."
            raise FailedInputsError(message, failure_count=self._failures.count)

    def _detect_objects(self, image: ImageSource, min_score: float | None) -> Detections:
        """Run the model on `image` at `min_score`, with the options `crop` and `min_point_score`."""
        detections = self.model(image, min_score, crop=self.options.crop)
        return replace(detections, min_point_score=self.options.min_point_score)

    def _predict_image_files(self, paths: Iterable[Path]) -> Iterator[PredictionResult]:
        """Yield the results of the image files at `paths`, with one for each page of a stack."""
        outcomes = run_inference(
            self._predict_image_file,
            paths,
            worker_count=self._worker_count,
            on_error=self._failures.add_error,
            stop=self.stop,
        )
        with closing(outcomes):  # The workers must finish before an error is printed, or they could log after it.
            for outcome in outcomes:
                image_results = self._predict_stack(outcome) if isinstance(outcome, Path) else [outcome]
                for path, detections, drawing in image_results:
                    if drawing is not None:
                        page_suffix = "" if detections.frame is None else f"-page{detections.frame:04}"
                        self._save_drawing(drawing, path.stem + page_suffix)
                    yield path, detections

    def _predict_image_file(self, path: Path) -> _ImageResult | Path:
        """Decode the image at `path`, detect objects and draw them. This runs in a worker thread.

        For a stack, return `path` instead, so that its pages can be distributed over all workers.
        """
        page = read_first_page(path, *self._read_settings)
        if page.number is not None:
            if self.inputs.reads_all_pages:
                return path
            log_message(f"{path}: holds several pages, and this format can label only the first.")
        self.model.log_read_warnings(path, page.notes)
        detections = self._detect_objects(page.pixels, self.options.min_score)
        detections = replace(detections, load_pixels=ImageReference(path, self.model.pixel_mapping))
        return _ImageResult(path, detections, self._encode_drawing(detections, page.pixels))

    def _predict_stack(self, path: Path) -> Iterator[_ImageResult]:
        """Yield the result of each page of the stack at `path`. A read error ends it, and is logged."""

        def read_frames() -> Iterator[VideoFrame]:
            for page in read_pages(path, *self._read_settings):
                self.model.log_read_warnings(path, page.notes)
                yield VideoFrame(page.number or 0, None, page.pixels)

        try:
            for frame, detections in self._predict_frames(read_frames(), self._worker_count):
                yield _ImageResult(path, detections, self._encode_drawing(detections, frame.pixels))
        except MuntinError as error:
            self._failures.add_error(path, error)

    def _predict_in_memory_images(self, images: Iterable[ImageSource]) -> Iterator[PredictionResult]:
        """Yield the results of `images` without reading ahead, because the caller may reuse one buffer for all."""
        results: Iterator[tuple[ImageSource, Detections]]
        if self.options.track:
            frames = (
                VideoFrame(number, None, self.model.read_pixels(image, is_cropping=True).copy())
                for number, image in enumerate(images)
            )
            results = ((frame.pixels, detections) for frame, detections in self._predict_frames(frames, worker_count=0))
        else:
            results = run_inference(
                lambda image: (image, self._detect_objects(image, self.options.min_score)),
                images,
                worker_count=0,
                stop=self.stop,
            )
        for image, detections in results:
            name = f"image-{next(self._in_memory_numbers)}"
            if self.options.draw is not None:
                pixels = self.model.read_pixels(image, is_cropping=True)
                self._save_drawing(encode_jpeg(detections.draw(pixels)), name)
            yield Path(name), detections

    def _predict_and_draw_video(self, source: VideoSource) -> Iterator[PredictionResult]:
        """Yield the result of each frame of `source`. With `draw`, also write the annotated video."""
        with closing(self._predict_video(source)) as results, ExitStack() as exit_stack:
            writer = None
            try:
                for frame, detections in results:
                    if self.options.draw is not None:
                        from muntin.io.video_writer import open_video_writer

                        if writer is None:
                            path = self._find_drawing_path(f"{source.name}.mp4")
                            writer_context = open_video_writer(path, frame.fps, frame.sample_aspect_ratio)
                            writer = exit_stack.enter_context(writer_context)
                        writer.write_frame(detections.draw(frame.pixels, enlarge=False), frame.timestamp or 0)
                    yield source.path, detections
            except GeneratorExit, KeyboardInterrupt:
                exit_stack.close()  # A caller that stops early keeps the frames that are already drawn.
                raise

    def _predict_video(self, source: VideoSource) -> Generator[tuple[VideoFrame, Detections]]:
        """Yield each frame of `source` with its detections. A read error ends it, and is logged."""
        reader_context = self._open_reader(source)
        worker_count = 0 if source.may_be_live else self._worker_count  # Reading ahead would delay live results.
        decoded_count = 0
        try:
            with (
                reader_context as reader,
                create_progress_bar(desc=source.path.name, total=reader.estimated_frame_count, unit=" frames") as bar,
            ):
                frames = (
                    frame._replace(pixels=self.model.convert_video_frame(frame.pixels, frame.bit_depth, source.path))
                    for frame in reader
                )
                for result in self._predict_frames(frames, worker_count, float(reader.fps), bar.update):
                    decoded_count += 1
                    yield result
            header_count = reader.header_frame_count
            if header_count not in (0, decoded_count) and not self.stop.is_set():
                log_message(
                    f"{source.path}: its header states {header_count} frames, but {decoded_count} were decoded."
                )
        except MuntinError as error:
            self._failures.add_error(source.path, error)

    def _open_reader(self, source: VideoSource) -> AbstractContextManager[VideoReader | LiveStreamReader]:
        """Return the context manager that opens `source`. PyAV is optional, so it is imported only here."""
        from muntin.io.video import open_video

        if not source.is_network_stream:
            return open_video(source)
        from muntin.io.streams import open_stream

        return open_stream(source, self.options.reconnect, self.stop)

    def _predict_frames(
        self,
        frames: Iterable[VideoFrame],
        worker_count: int,
        fps: float = float(DEFAULT_FPS),
        on_progress: Callable[[], object] | None = None,
    ) -> Iterator[tuple[VideoFrame, Detections]]:
        """Yield each of `frames` with its detections, which are tracked and smoothed if the options request it."""
        options = self.options
        tracker = None
        if options.track:
            from muntin.inference.tracking import Tracker  # Only tracking should pay for importing its libraries.

            tracker = Tracker(self.model, fps=fps, max_instances=options.max_instances, min_score=options.min_score)
        min_score = options.min_score if tracker is None else tracker.min_score

        def predict_frame(frame: VideoFrame) -> tuple[VideoFrame, Detections]:
            detections = self._detect_objects(frame.pixels, min_score)
            return frame, replace(detections, frame=frame.number, timestamp=frame.timestamp)

        results = run_inference(
            predict_frame, frames, worker_count=worker_count, on_progress=on_progress, stop=self.stop
        )
        if tracker is None:
            yield from results
            return
        from muntin.inference.smoothing import smooth_tracks

        tracked_results = ((frame, tracker.assign_ids(detections)) for frame, detections in results)
        try:
            yield from smooth_tracks(tracked_results) if options.smooth else tracked_results
        finally:
            tracker.log_dropped_detections()

    def _encode_drawing(self, detections: Detections, pixels: Pixels) -> bytes | None:
        """Return `detections` drawn on `pixels` as a JPEG file, or None unless `draw` is set."""
        return None if self.options.draw is None else encode_jpeg(detections.draw(pixels))

    def _save_drawing(self, jpeg: bytes, stem: str) -> None:
        """Write `jpeg` to a new file in the `draw` directory, named after `stem`."""
        with open_new_file(self._find_drawing_path(f"{stem}.jpg")) as file:
            file.write(jpeg)

    def _find_drawing_path(self, file_name: str) -> Path:
        """Return an unused path for `file_name` in the `draw` directory, which may hold the user's own files."""
        return find_unused_path(Path(self.options.draw or "", file_name))


def _prepare_model(model: PathLike | Model, sources: list[InputSource], options: PredictionOptions) -> ParallelModel:
    """Load `model` if it is a path, with its threads divided to suit `sources`."""
    # For a single image or a live source, latency matters and throughput does not.
    is_latency_bound = len(sources) == 1 and (not isinstance(sources[0], VideoSource) or sources[0].may_be_live)
    if isinstance(model, Model):
        reason = "on a loaded model. Pass it to `muntin.load`"
        reject_unused_options(reason, threads=options.threads, provider=options.provider != "cpu")
        return ParallelModel(model, 1) if is_latency_bound else model.parallel
    if is_latency_bound:
        return ParallelModel(load(model, threads=options.threads, provider=options.provider), 1)
    return load_parallel_model(model, options.threads, options.provider)


def _reject_live_sources(sources: Iterable[InputSource]) -> None:
    """Raise `UnsupportedInputError` if any of `sources` is live. This connects once to each network stream."""
    for source in sources:
        if not (isinstance(source, VideoSource) and source.may_be_live):
            continue
        if source.is_network_stream:
            from muntin.io.connections import is_live_stream

            if not is_live_stream(source):
                continue
        raise UnsupportedInputError(
            f"{source.path}: is live, so the inputs after it would never be read. Pass it last, and run one "
            "`muntin predict` for each camera or live stream.",
            parameter="inputs",
        )


def _check_drawing_directory(drawing_directory: PathLike, inputs: Sequence[object]) -> None:
    """Raise `InvalidArgumentError` if `drawing_directory` is inside a directory among `inputs`."""
    resolved_directory = Path(drawing_directory).resolve()
    for path in (Path(value) for value in inputs if isinstance(value, str | os.PathLike)):
        if path.is_dir() and resolved_directory.is_relative_to(path.resolve()):
            message = f"{drawing_directory}: is inside the input directory {path}. Pass another directory to --draw."
            raise InvalidArgumentError(message, parameter="draw")
