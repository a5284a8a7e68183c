"""An exported model, loaded for inference."""

import os
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from muntin.inference.arguments import check_crop, check_min_score
from muntin.inference.errors import InferenceError, NetworkOnlyModelError
from muntin.inference.image_reference import ImageReference
from muntin.inference.loop import run_inference
from muntin.inference.metadata import IMAGE_INPUT, THRESHOLDS_INPUT
from muntin.inference.model_file import check_metadata_matches_graph, read_metadata, read_model_file
from muntin.inference.session import divide_threads, open_session
from muntin.inference.training_record import TrainingRecord, find_training_record
from muntin.io.images import MAX_PIXELS, ImageSource, Pixels, is_image_batch, read_raster
from muntin.io.pixel_mapping import Levels, PixelMapping, check_bands, scale_video_levels
from muntin.io.rasters import Raster, ReadWarning
from muntin.io.stacks import read_first_page
from muntin.structures.detections import Detections
from muntin.structures.task import list_unresolved_kinds
from muntin.utils.console import log_message
from muntin.utils.errors import InvalidArgumentError
from muntin.utils.formatting import format_name_list
from muntin.utils.types import CropRegion, PathLike


class ParallelModel(NamedTuple):
    """A model whose session uses a fraction of the threads, and the number of images to run on it concurrently.

    One image on each thread has a higher throughput than all threads on one image, because no core waits for
    another core or for the decoder.
    """

    model: Model
    worker_count: int


class Model:
    """An exported detector. Call it with a path, bytes, a Pillow image or an RGB array. It is thread-safe.

    Args:
        content: The bytes of the ONNX file.
        name: Identifies the model in messages.
        threads: The number of threads that one call uses. By default one for each core.
        provider: The onnxruntime execution provider.
        path: The absolute path of the file, if the model was loaded from one.
    """

    def __init__(
        self, content: bytes, name: str, threads: int | None = None, provider: str = "cpu", path: Path | None = None
    ) -> None:
        self.name = name
        self.path = path
        self._content = content
        self._threads = threads
        self._provider = provider
        self._session = open_session(content, name, threads, provider)
        self.metadata = read_metadata(self._session, name)
        if self.metadata.network:
            message = f"{name}: holds only the network. To predict, export without --network-only."
            raise NetworkOnlyModelError(message, path=name)
        if list_unresolved_kinds(self.metadata.fields):
            from muntin.config.registry import Registry  # Only such a model should pay for loading the plugins.

            self.metadata.fields = Registry().resolve_field_types(self.metadata.fields)
        check_metadata_matches_graph(self.metadata, self._session, name)
        self._output_names = [output.name for output in self._session.get_outputs()]
        self._max_detections: int = self.metadata.predict.get("max_detections") or 0
        self._cap_warning_lock = Lock()
        self._logged_warnings: dict[tuple[bool, str], object] = {}

    @property
    def pixel_mapping(self) -> PixelMapping:
        return self.metadata.pixel_mapping

    @property
    def classes(self) -> tuple[str, ...]:
        return self.metadata.classes

    @property
    def file_size(self) -> int:
        """The size of the ONNX file, in bytes."""
        return len(self._content)

    @property
    def cap_warning(self) -> str:
        """The message for an image that reaches `max_detections`."""
        return (
            f"An image reached the cap of {self._max_detections} detections, so objects may be missing. To raise it: "
            f"muntin export RUN --set predict.max_detections={10 * self._max_detections} --out FILE"
        )

    @cached_property
    def training_record(self) -> TrainingRecord | None:
        """The record that the file embeds, or else the one in the run that contains the file, if any."""
        metadata = self.metadata
        if metadata.trained_on is not None or metadata.threshold_images:
            return TrainingRecord(trained_on=metadata.trained_on, threshold_images=metadata.threshold_images)
        return None if self.path is None else find_training_record(self._content, self.path)

    @cached_property
    def parallel(self) -> ParallelModel:
        """This model with its threads divided among concurrent images. It may open a second session."""
        worker_count, threads_per_worker = divide_threads(self._threads)
        if worker_count == 1:
            return ParallelModel(self, 1)
        model = Model(self._content, self.name, threads_per_worker, self._provider, self.path)
        model._logged_warnings = self._logged_warnings
        return ParallelModel(model.with_bands(self.metadata.bands), worker_count)

    def with_bands(self, bands: Sequence[int] | None) -> Model:
        """Return a model that reads `bands` of an image with more than three, instead of the stored bands."""
        if bands is None:
            return self
        model = copy(self)
        vars(model).pop("parallel", None)  # The cached model has the previous bands.
        model.metadata = self.metadata.model_copy(update={"bands": check_bands(bands)})
        return model

    def __repr__(self) -> str:
        point_summary = f"; {len(self.metadata.points)} points" if self.metadata.points else ""
        return f"Model({self.name!r}: {format_name_list(self.classes)}{point_summary})"

    @overload
    def __call__(
        self, image: ImageSource, min_score: float | None = None, *, crop: CropRegion | None = None
    ) -> Detections: ...

    @overload
    def __call__(
        self, image: list[Any] | tuple[Any, ...], min_score: float | None = None, *, crop: CropRegion | None = None
    ) -> list[Detections]: ...

    @overload
    def __call__(
        self, image: Iterator[ImageSource], min_score: float | None = None, *, crop: CropRegion | None = None
    ) -> Iterator[Detections]: ...

    def __call__(self, image: Any, min_score: float | None = None, *, crop: CropRegion | None = None) -> Any:
        """Detect objects in `image`.

        Args:
            image: One image, which gives its `Detections`; a list or an [N, H, W, 3] array, which gives a list; or an
                iterator, which gives an iterator that reads one image for each result.
            min_score: Replaces the thresholds that the file stores.
            crop: The region x1, y1, x2, y2 to detect in. Coordinates remain those of the whole image.
        """

        def detect_and_warn(model: Model, single_image: ImageSource) -> Detections:
            detections = model.detect(single_image, min_score, crop=crop)
            if detections.capped:
                self.warn_cap_once()
            return detections

        if isinstance(image, Iterator):
            return run_inference(partial(detect_and_warn, self), image, worker_count=0)
        if not is_image_batch(image):
            return detect_and_warn(self, image)
        model, worker_count = self.parallel if len(image) > 1 else (self, 1)
        return list(run_inference(partial(detect_and_warn, model), image, worker_count=worker_count))

    def detect(
        self, image: ImageSource, min_score: float | None = None, *, crop: CropRegion | None = None
    ) -> Detections:
        """Run inference on one `image`. Unlike `__call__`, do not warn when `max_detections` is reached."""
        pixels = self.read_pixels(image, is_cropping=crop is not None)
        # The crop is read again, which applies the model's pixel limit to it.
        input_pixels = pixels if crop is None else self.read_pixels(_crop_pixels(pixels, crop))
        detections = Detections.from_outputs(
            self.run(input_pixels, min_score),
            self.classes,
            kinds=self.metadata.fields,
            image_size=pixels.shape[1::-1],
            load_pixels=ImageReference(image, self.pixel_mapping),
            skeleton=self.metadata.skeleton,
        )
        if self._is_capped(detections):
            detections = replace(detections, capped=True)
        return detections if crop is None else detections.translate(*crop[:2])

    def run(
        self, pixels: Pixels, min_score: float | None = None, outputs: Sequence[str] = ()
    ) -> dict[str, NDArray[Any]]:
        """Run the ONNX graph on uint8 [H, W, 3] `pixels`, and return the named `outputs`, or by default all."""
        output_names = list(outputs) or self._output_names
        inputs: dict[str, NDArray[Any]] = {IMAGE_INPUT: pixels}
        if min_score is not None:
            check_min_score(min_score)
            inputs[THRESHOLDS_INPUT] = np.full(len(self.classes), min_score, np.float32)
        try:
            arrays = self._session.run(output_names, inputs)
        except Exception as error:  # onnxruntime's errors share no other base class.
            height, width = pixels.shape[:2]
            raise InferenceError(f"{self.name}: fails on a {width}x{height} image: {error}") from error
        return dict(zip(output_names, arrays, strict=True))

    def warn_cap_once(self) -> None:
        """Log `cap_warning`, unless this model has already logged it."""
        if self._cap_warning_lock.acquire(blocking=False):
            log_message(self.cap_warning)

    def get_read_settings(self, is_cropping: bool = False) -> tuple[PixelMapping, int]:
        """Return the pixel mapping and the pixel limit. If `is_cropping`, the model's limit binds only the crop."""
        return self.pixel_mapping, MAX_PIXELS if is_cropping else self.metadata.max_pixels

    def read_pixels(self, image: ImageSource, is_cropping: bool = False) -> Pixels:
        """Decode `image` to uint8 [H, W, 3] with this model's read settings. A stack gives its first page."""
        mapping, max_pixels = self.get_read_settings(is_cropping)
        if not isinstance(image, str | os.PathLike | bytes):
            return self.convert_raster(read_raster(image, max_pixels), "image")
        page = read_first_page(image, mapping, max_pixels)
        name = "upload" if isinstance(image, bytes) else image
        self.log_read_warnings(name, page.notes)
        if page.number is not None:
            log_message(f"{name}: holds several pages, and only the first is read. `muntin predict` reads them all.")
        return page.pixels

    def convert_video_frame(self, levels: Levels, bit_depth: int, name: PathLike) -> Pixels:
        """Map the `levels` of a frame of the video `name`, which have `bit_depth` bits, to uint8 [H, W, 3]."""
        if levels.dtype == np.uint8:
            return levels
        levels = scale_video_levels(levels, bit_depth, self.pixel_mapping.level_range)
        return self.convert_raster(Raster(levels, bit_depth=bit_depth), name)

    def convert_raster(self, raster: Raster, name: PathLike) -> Pixels:
        """Map `raster` to uint8 [H, W, 3] with this model's pixel mapping, and log its warnings under `name`."""
        pixels = raster.to_pixels(self.pixel_mapping)
        self.log_read_warnings(name, raster.list_notes(self.pixel_mapping))
        return pixels

    def log_read_warnings(self, name: PathLike, warnings: Iterable[ReadWarning]) -> None:
        """Log the `warnings` of the file `name`: each common one once for this model, and one other for each file."""
        for warning in warnings:
            key = (warning.is_common, warning.text if warning.is_common else str(name))
            token = object()
            if self._logged_warnings.setdefault(key, token) is token:  # Atomic, because threads share the dictionary.
                suffix = " The same holds for further images of its kind." if warning.is_common else ""
                log_message(f"{name}: {warning.text}{suffix}")

    def _is_capped(self, detections: Detections) -> bool:
        """Return whether `max_detections` may have cut off detections that pass the stored thresholds."""
        if not 1 < self._max_detections <= len(detections):  # A cap of 1 requests only the best detection.
            return False
        # With a low `min_score`, noise fills any cap.
        return bool(detections.scores[-1] >= self.metadata.thresholds[detections.labels[-1]])


def load(
    model: PathLike, *, threads: int | None = None, provider: str = "cpu", bands: Sequence[int] | None = None
) -> Model:
    """Load an exported .onnx file. This requires neither torch nor any plugin.

    Args:
        model: The path of the file.
        threads: The number of threads. By default one for each core.
        provider: cpu, cuda, tensorrt, openvino or coreml. A provider that is missing is an error.
        bands: Replaces the stored choice among the bands of an image that has more than three.
    """
    path = Path(model)
    return Model(read_model_file(path), str(model), threads, provider, path.absolute()).with_bands(bands)


def load_parallel_model(path: PathLike, threads: int | None, provider: str) -> ParallelModel:
    """Load the model at `path`, with `threads` divided among concurrent images."""
    worker_count, threads_per_worker = divide_threads(threads)
    return ParallelModel(load(path, threads=threads_per_worker, provider=provider), worker_count)


def _crop_pixels(pixels: Pixels, crop: CropRegion) -> Pixels:
    """Return the part of `pixels` inside `crop`, which must overlap the image."""
    check_crop(crop)
    x1, y1, x2, y2 = crop
    cropped = pixels[y1:y2, x1:x2]
    if not cropped.size:
        height, width = pixels.shape[:2]
        message = f"`crop` ({x1}, {y1}, {x2}, {y2}) lies outside the {width}x{height} image."
        raise InvalidArgumentError(message, parameter="crop")
    return cropped
