from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from muntin.commands.options import MinScore, ModelOrFile, Overwrite, PluginSource, Provider, Threads, WriterSettings
from muntin.utils.arguments import reject_unused_options
from muntin.utils.types import CropRegion, PathLike

if TYPE_CHECKING:
    from muntin.inference.predictor import PredictionResult

_DEFAULT_MIN_POINT_SCORE = 0.25
_DEFAULT_RECONNECT_SECONDS = 30.0


def predict(
    model: ModelOrFile,
    *inputs: Any,
    min_score: MinScore = None,
    min_point_score: float = _DEFAULT_MIN_POINT_SCORE,
    crop: CropRegion | None = None,
    bands: Sequence[int] | None = None,
    track: bool = False,
    max_instances: int | None = None,
    smooth: bool = False,
    reconnect: float = _DEFAULT_RECONNECT_SECONDS,
    draw: PathLike | None = None,
    format: str | None = None,
    set: WriterSettings = (),
    out: PathLike | None = None,
    overwrite: Overwrite = False,
    pipeline: PluginSource = None,
    threads: Threads = None,
    provider: Provider = "cpu",
) -> Iterator["PredictionResult"]:
    """Detect objects in each image or frame, and output the detections as JSON lines or as labels.

    An input that cannot be read is logged, the others continue, and the command fails at its end.

    Args:
        inputs: Images, TIFF stacks, videos, directories of them, a camera such as camera:0, or an RTSP or HTTP stream.
        min_point_score: Points that score less are not drawn, and are unlabelled in label files.
        crop: Use only this region, as x1,y1,x2,y2. Coordinates stay those of the whole image.
        bands: The one to three bands to read from images that have more, as in 4,3,2. By default the model's.
        track: Give each object in a video a track id.
        max_instances: Track at most this many objects, whose ids last for the whole video.
        smooth: Track, replace outliers and fill short gaps, and mark what changed.
        reconnect: For how many seconds to retry when a stream disconnects.
        draw: A directory for annotated images or videos.
        format: jsonl, coco, yolo, voc, cvat, csv, label_studio, deeplabcut, deeplabcut_h5, sleap, or a plugin's.
        out: The output file, or a directory for yolo, voc or a file for each video. By default standard output.

    Returns:
        Each path with its `Detections`. Given a `format` or `out`, they are written at once, and none is returned.
        `draw` also acts at once, except on a camera, a stream or an iterator, which is drawn as you iterate.
    """
    from muntin.inference.options import PredictionOptions
    from muntin.inference.prediction_output import create_output_format, iterate_predictions, write_predictions
    from muntin.inference.predictor import Predictor
    from muntin.structures import get_field_types

    options = PredictionOptions(
        min_score=min_score,
        min_point_score=min_point_score,
        crop=crop,
        bands=bands,
        track=track or smooth or max_instances is not None,
        max_instances=max_instances,
        smooth=smooth,
        reconnect=reconnect,
        draw=draw,
        threads=threads,
        provider=provider,
    )
    if out is None:
        reject_unused_options("without --out", overwrite=overwrite)
    output_format = create_output_format(format, pipeline, overwrite, set)
    predictor = Predictor(model, inputs, options)
    if not predictor.inputs.has_streams:
        has_reconnect = reconnect != _DEFAULT_RECONNECT_SECONDS
        reject_unused_options("without a network stream among the inputs", reconnect=has_reconnect)
    has_min_point_score = min_point_score != _DEFAULT_MIN_POINT_SCORE
    field_types = get_field_types(predictor.model.metadata.fields)
    if not any(field_type.has_points for field_type in field_types.values()):
        reject_unused_options("on a model without points", min_point_score=has_min_point_score)
    if format is None and out is None:
        return iterate_predictions(predictor)
    if draw is None and not smooth and not output_format.applies_min_point_score:
        reason = f"without --draw or --smooth, because {format or 'jsonl'} stores every point with its score"
        reject_unused_options(reason, min_point_score=has_min_point_score)
    write_predictions(predictor, output_format, None if out is None else Path(out))
    return iter(())


def label(model: ModelOrFile, *inputs: PathLike, format: str, **options: Any) -> None:
    """Write detections as labels in `format`, to correct in a labelling tool. `options` are those of `predict`."""
    predict(model, *inputs, format=format, **options)
