"""Delivering a predictor's results: as an iterator, to one file, or to a file for each video."""

import inspect
import weakref
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, nullcontext
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING

from muntin.inference.errors import UnsupportedInputError
from muntin.inference.inputs import InputSource
from muntin.inference.predictor import PredictionResult, Predictor
from muntin.io.files import is_stream, stream_text
from muntin.io.output_paths import check_output_file
from muntin.io.video_sources import VideoSource
from muntin.utils.arguments import reject_unused_options
from muntin.utils.console import log_message
from muntin.utils.errors import MuntinError
from muntin.utils.signals import defer_stop_signals
from muntin.utils.types import Overrides, PathLike

if TYPE_CHECKING:
    from muntin.inference.label_format import LabelFormat


class JsonLinesFormat:
    """The default output format. It has the interface of `LabelFormat`, and needs no plugin."""

    suffix = ".jsonl"
    videos = "many"
    applies_min_point_score = False

    def __init__(self, overwrite: bool) -> None:
        self._overwrite = overwrite

    def check_output(self, output_path: Path, input_paths: Iterable[PathLike]) -> None:
        """Raise an error if `output_path` is one of `input_paths`, or exists and may not be overwritten."""
        check_output_file(output_path, overwrite=self._overwrite, inputs=input_paths)

    def configure_predictor(self, predictor: Predictor, has_file_per_video: bool) -> None:
        """Leave `predictor` unchanged, because JSON lines can hold every input."""

    def write_results(
        self, results: Iterable[PredictionResult], predictor: Predictor, output_path: Path | None
    ) -> None:
        """Write a line for each of `results` to `output_path`, or for None to standard output."""
        stream_text((detections.to_json_line(path) for path, detections in results), output_path, self._overwrite)


def create_output_format(
    name: str | None, pipeline: PathLike | None, overwrite: bool, settings: Overrides
) -> LabelFormat | JsonLinesFormat:
    """Return the output format called `name`, or JSON lines for None. See `LabelFormat` for the other arguments."""
    if name is None or name.lower() == "jsonl":
        reject_unused_options("on JSON lines, which need no plugin", pipeline=pipeline)
        reject_unused_options("on JSON lines, which have no settings", set=settings)
        return JsonLinesFormat(overwrite)
    from muntin.inference.label_format import LabelFormat  # Only label formats should pay for loading the plugins.

    return LabelFormat(name, pipeline, predictions=True, overwrite=overwrite, settings=settings)


def iterate_predictions(predictor: Predictor) -> Iterator[PredictionResult]:
    """Return an iterator over the results of `predictor`, which raises at its end if any input failed.

    With `draw`, the work is done before this returns, because the caller may need only the drawings. That is
    impossible for an input that may never end.
    """
    results = predictor.iterate_results()
    if predictor.options.draw is None:
        return _yield_then_raise(results, predictor)
    if not predictor.inputs.may_be_endless:
        return _yield_then_raise(list(results), predictor)
    iterator = _yield_then_raise(results, predictor)
    weakref.finalize(iterator, _warn_if_unstarted, results)
    return iterator


def _yield_then_raise(results: Iterable[PredictionResult], predictor: Predictor) -> Generator[PredictionResult]:
    """Yield `results`, and then raise `FailedInputsError` if `predictor` failed to read any input."""
    yield from results
    predictor.raise_if_inputs_failed()


def _warn_if_unstarted(results: Generator[PredictionResult]) -> None:
    """Log that nothing was drawn if the caller never iterated over `results`."""
    if inspect.getgeneratorstate(results) == inspect.GEN_CREATED:
        log_message(
            "Nothing was drawn: a camera, a stream or an iterator is read only as you iterate over the results."
        )


def write_predictions(
    predictor: Predictor, output_format: LabelFormat | JsonLinesFormat, output_path: Path | None
) -> None:
    """Write the results of `predictor` in `output_format`. Ctrl-C ends a video early, and leaves complete files.

    `output_path` is a file, a directory, or None for standard output.
    """
    inputs = predictor.inputs
    video_files = None
    if output_path is not None and _needs_file_per_video(predictor, output_format.videos, output_path):
        inputs.keep_frame_sequences(
            "a directory as --out holds a file for each video",
            "A directory as --out holds a file for each video. Predict on the images separately.",
        )
        inputs.sources = list(dict.fromkeys(inputs.sources))
        video_files = _name_video_files(inputs.sources, output_path, output_format.suffix)
    model_paths = [predictor.model.path] if predictor.model.path else []
    for path in [output_path] if video_files is None else video_files.values():
        if path is not None:
            output_format.check_output(path, chain(inputs.list_files(), model_paths))
    output_format.configure_predictor(predictor, has_file_per_video=video_files is not None)

    defers_signals = inputs.has_videos or predictor.options.track
    with (
        defer_stop_signals() if defers_signals else nullcontext(Event()) as predictor.stop,
        closing(predictor.iterate_results()) as results,
    ):
        try:
            if video_files is None:
                output_format.write_results(results, predictor, output_path)
            else:
                for video_path, video_results in groupby(results, itemgetter(0)):
                    output_format.write_results(video_results, predictor, video_files[video_path])
        except MuntinError as error:
            results.throw(error)  # Closing the generator instead would keep a video's unfinished drawing.
    if predictor.stop.is_set():
        log_message("Stopped. The results end at the frame that was reached.")
        raise KeyboardInterrupt
    predictor.raise_if_inputs_failed()


def _needs_file_per_video(predictor: Predictor, videos_per_file: str, output_path: Path) -> bool:
    """Return whether `output_path` is a directory that gets a file for each video.

    `videos_per_file` is the format's "none", "one" or "many". A new path without a suffix counts as a directory if
    there are several sources, or if a file holds only one video.
    """
    if videos_per_file == "none":
        return False
    if not output_path.is_dir():
        expects_directory = videos_per_file == "one" or len(predictor.inputs.sources) > 1
        if not expects_directory or output_path.suffix or output_path.exists() or is_stream(output_path):
            return False
    return predictor.inputs.has_frames


def _name_video_files(sources: Sequence[InputSource], output_directory: Path, suffix: str) -> dict[Path, Path]:
    """Map the path of each of `sources` to a distinct file in `output_directory` that ends in `suffix`.

    Videos that share a stem get their directory's name as a prefix, and then a number if that is not enough.
    """
    stems = {}
    for source in sources:
        if isinstance(source, VideoSource):
            stems[source.path] = source.name
        elif isinstance(source, str):
            stems[Path(source)] = Path(source).stem
        else:
            raise UnsupportedInputError("Frames in memory give one file. Pass its name to --out.", parameter="out")
    stem_counts = Counter(stem.casefold() for stem in stems.values())
    name_counts = Counter[str]()
    files = {}
    for path, stem in stems.items():
        name = f"{path.absolute().parent.name}_{stem}" if stem_counts[stem.casefold()] > 1 else stem
        name_counts[name.casefold()] += 1
        occurrence = name_counts[name.casefold()]
        files[path] = output_directory / (f"{name}-{occurrence}{suffix}" if occurrence > 1 else name + suffix)
    return files
