"""Replacing outliers in tracks and filling their short gaps. All other values stay as they were detected."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from muntin.inference.tracking import stack_track_points
from muntin.structures import LANDMARKS, Detections, find_geometry
from muntin.utils.errors import MuntinError

_MAX_GAP_FRAMES = 5
_MEDIAN_RADIUS = 3  # Frames on each side of the median filter, and so the longest run of outliers that is detected.
_MIN_OUTLIER_DEVIATION = 0.03  # As a fraction of the object's longer side.
_MAX_STEP_RATIO = 3.0  # The largest plausible motion, as a multiple of a point's usual step in nearby frames.
_MIN_SPEED_LIMIT = 0.5  # The bounds of the speed limit across a gap, in longer sides per frame.
_MAX_SPEED_LIMIT = 4.0
_CONTEXT_FRAMES = _MAX_GAP_FRAMES + _MEDIAN_RADIUS + 1  # How far a frame's result depends on its neighbours.
_CHUNK_FRAMES = 16


class _Gaps(NamedTuple):
    """For each of a track's [frames, P] points: whether it is interpolated, and between which two frames."""

    is_interpolated: NDArray[np.bool_]
    start_frames: NDArray[np.int64]
    end_frames: NDArray[np.int64]


class _Track(NamedTuple):
    """One track within the buffered frames, after interpolation."""

    row_by_frame: dict[int, int]
    """The track's row in each frame in which it was detected."""
    points: NDArray[Any]
    """[frames, P, 3], as from `stack_track_points`. NaN where the track is absent."""
    box_point_count: int
    """How many of the P points precede the landmarks."""
    gaps: _Gaps


def smooth_tracks[Item](frames: Iterable[tuple[Item, Detections]]) -> Iterator[tuple[Item, Detections]]:
    """Smooth the tracked detections in `frames`, and pass each frame's item through. At most 34 frames are buffered.

    If `frames` fails or is interrupted, the buffer is flushed before the exception is raised.
    """
    buffer: list[tuple[Item, Detections]] = []
    yielded_count = 0  # The frames at the buffer's start that are kept only as context.

    def flush_buffer(end: int) -> Iterator[tuple[Item, Detections]]:
        smoothed_frames = _smooth_frames([detections for _, detections in buffer], range(yielded_count, end))
        items = [item for item, _ in buffer[yielded_count:end]]
        return zip(items, smoothed_frames, strict=True)

    remaining_frames = iter(frames)
    while True:
        try:
            buffer.append(next(remaining_frames))
        except StopIteration:
            break
        except MuntinError, KeyboardInterrupt:
            yield from flush_buffer(len(buffer))
            raise
        if len(buffer) == yielded_count + _CHUNK_FRAMES + _CONTEXT_FRAMES:
            yield from flush_buffer(yielded_count + _CHUNK_FRAMES)
            buffer = buffer[-2 * _CONTEXT_FRAMES :]
            yielded_count = _CONTEXT_FRAMES
    yield from flush_buffer(len(buffer))


def _smooth_frames(frames: list[Detections], frame_indices: range) -> list[Detections]:
    """Return the smoothed detections of the `frames` at `frame_indices`. The other frames are context."""
    detections_by_frame: dict[int, list[Detections]] = defaultdict(list)
    for track in _interpolate_tracks(frames):
        for frame_index in frame_indices:
            if frame_index in track.row_by_frame or track.gaps.is_interpolated[frame_index, 0]:
                detections_by_frame[frame_index].append(_build_detection(frames, track, frame_index))
    return [_join_detections(frames[index], detections_by_frame[index]) for index in frame_indices]


def _interpolate_tracks(frames: list[Detections]) -> Iterator[_Track]:
    """Yield each track in `frames`, with its outliers and short gaps interpolated."""
    rows_by_track: dict[int, dict[int, int]] = defaultdict(dict)
    for frame_index, detections in enumerate(frames):
        track_ids = [] if detections.track_ids is None else detections.track_ids.tolist()
        for row, track_id in enumerate(track_ids):
            rows_by_track[track_id][frame_index] = row
    frame_points = [stack_track_points(detections) for detections in frames]
    for row_by_frame in rows_by_track.values():
        points = np.full((len(frames), *frame_points[0].shape[1:]), np.nan, np.float32)
        points[list(row_by_frame)] = [frame_points[frame_index][row] for frame_index, row in row_by_frame.items()]
        box_point_count = points.shape[1] - _count_landmarks(frames[0])
        gaps = _find_gaps(points, box_point_count, frames[0].min_point_score)
        _fill_gaps(points, gaps)
        yield _Track(row_by_frame, points, box_point_count, gaps)


def _find_gaps(points: NDArray[Any], box_point_count: int, min_point_score: float) -> _Gaps:
    """Find which of a track's [frames, P, 3] `points` are outliers or briefly missing, and can be interpolated.

    The first `box_point_count` points are interpolated together or not at all. Any other point counts as missing if
    it scores below `min_point_score`.
    """
    frame_count, point_count = points.shape[:2]
    min_scores = np.where(np.arange(point_count) < box_point_count, 0, min_point_score)
    is_present = points[..., 2] >= min_scores
    positions = np.where(is_present[..., None], points[..., :2], np.nan)
    is_outlier = _find_outliers(positions)
    is_outlier[:, :box_point_count] = is_outlier[:, :box_point_count].any(1, keepdims=True)
    is_valid = is_present & ~is_outlier

    # The nearest valid frame on each side. Where there is none, a sentinel makes the gap too long.
    frame_indices = np.arange(frame_count)[:, None]
    start_frames = np.maximum.accumulate(np.where(is_valid, frame_indices, -_MAX_GAP_FRAMES - 2))
    end_candidates = np.where(is_valid, frame_indices, frame_count + _MAX_GAP_FRAMES + 1)
    end_frames = np.minimum.accumulate(end_candidates[::-1])[::-1]

    is_interpolated = ~is_valid & (end_frames - start_frames <= _MAX_GAP_FRAMES + 1)
    gap_indices = is_interpolated.nonzero()
    is_interpolated[gap_indices] = _is_reachable(
        positions, gap_indices[1], start_frames[gap_indices], end_frames[gap_indices]
    )
    is_interpolated[:, :box_point_count] = is_interpolated[:, :box_point_count].all(1, keepdims=True)
    return _Gaps(is_interpolated, start_frames, end_frames)


def _is_reachable(
    positions: NDArray[Any], point_indices: NDArray[Any], start_frames: NDArray[Any], end_frames: NDArray[Any]
) -> NDArray[np.bool_]:
    """Return whether each of m points can have crossed its gap, given the object's size and its speed beside the gap.

    A track id may pass to a distant false detection while its object is absent, and such a gap must stay empty.

    Args:
        positions: [frames, P, 2] positions of one track, with NaN where a point is missing.
        point_indices: [m] indices into P.
        start_frames: [m] last valid frames before the gaps.
        end_frames: [m] first valid frames after the gaps.
    """
    longer_sides = (positions[:, 1] - positions[:, 0]).max(1)
    sizes = np.minimum(longer_sides[start_frames], longer_sides[end_frames])
    steps = np.linalg.norm(np.diff(positions, axis=0, prepend=np.nan, append=np.nan), axis=-1)
    speeds = np.nan_to_num(np.minimum(steps[start_frames, point_indices], steps[end_frames + 1, point_indices]))
    speed_limits = np.clip(_MAX_STEP_RATIO * speeds, _MIN_SPEED_LIMIT * sizes, _MAX_SPEED_LIMIT * sizes)
    displacements = positions[end_frames, point_indices] - positions[start_frames, point_indices]
    max_distances = sizes + speed_limits * (end_frames - start_frames)
    is_reachable: NDArray[np.bool_] = np.linalg.norm(displacements, axis=-1) <= max_distances
    return is_reachable


def _fill_gaps(points: NDArray[Any], gaps: _Gaps) -> None:
    """Interpolate the [frames, P, 3] `points` linearly across `gaps`, in place."""
    frame_indices, point_indices = gaps.is_interpolated.nonzero()
    start_frames = gaps.start_frames[gaps.is_interpolated]
    end_frames = gaps.end_frames[gaps.is_interpolated]
    fractions = ((frame_indices - start_frames) / (end_frames - start_frames))[:, None]
    start_values = points[start_frames, point_indices]
    end_values = points[end_frames, point_indices]
    points[gaps.is_interpolated] = start_values + fractions * (end_values - start_values)


def _find_outliers(positions: NDArray[Any]) -> NDArray[np.bool_]:
    """Return [frames, P] flags for the [frames, P, 2] `positions` that are far from their running median.

    This is a Hampel filter. Steady motion equals its own median, so only a brief excursion is flagged.
    """
    padded = np.pad(positions, [(_MEDIAN_RADIUS, _MEDIAN_RADIUS), (0, 0), (0, 0)], constant_values=np.nan)
    windows = sliding_window_view(padded, 2 * _MEDIAN_RADIUS + 1, axis=0)
    deviations = np.linalg.norm(positions - _compute_median(windows), axis=-1)
    usual_steps = _compute_median(np.linalg.norm(np.diff(windows), axis=-2))
    longer_sides = _compute_median((windows[:, 1] - windows[:, 0]).max(1))
    max_deviations = np.maximum(_MIN_OUTLIER_DEVIATION * longer_sides[:, None], _MAX_STEP_RATIO * usual_steps)
    is_outlier: NDArray[np.bool_] = deviations > max_deviations
    return is_outlier


def _compute_median(values: NDArray[Any]) -> Any:
    """Return the lower median over the last axis of `values`, ignoring NaN.

    `np.nanmedian` is slow on short rows, and warns about empty ones.
    """
    valid_counts = (~np.isnan(values)).sum(-1, keepdims=True)
    median_indices = (valid_counts - 1).clip(min=0) // 2
    return np.take_along_axis(np.sort(values), median_indices, -1)[..., 0]


def _build_detection(frames: list[Detections], track: _Track, frame_index: int) -> Detections:
    """Return the one detection of `track` in `frames[frame_index]`.

    Fields that are not interpolated come from the nearest frame with a detection, and move with the box.
    """
    nearest_index = frame_index
    if frame_index not in track.row_by_frame:
        nearest_index = min(track.row_by_frame, key=lambda index: abs(index - frame_index))
    detection = frames[nearest_index][track.row_by_frame[nearest_index]]
    points = track.points[frame_index]
    box_corners = points[:2, :2]
    is_box_interpolated = track.gaps.is_interpolated[frame_index, 0]
    if is_box_interpolated:
        detection = detection.translate(*(box_corners - detection.boxes.reshape(2, 2)).mean(0))
    fields = dict(detection.fields)
    boxes = box_corners.reshape(1, 4)
    if is_box_interpolated and (geometry_field := find_geometry(detection.kinds)):
        name, geometry = geometry_field
        start = int(track.gaps.start_frames[frame_index, 0])
        end = int(track.gaps.end_frames[frame_index, 0])
        start_shape = frames[start].fields[name][[track.row_by_frame[start]]]
        end_shape = frames[end].fields[name][[track.row_by_frame[end]]]
        fields[name] = geometry.interpolate(start_shape, end_shape, (frame_index - start) / (end - start))
        boxes = geometry.extents(fields[name])
        if detection.image_size:
            boxes = boxes.clip(0, detection.image_size * 2).astype(np.float32)
    if detection.landmarks is not None:
        landmarks = points[track.box_point_count :]
        zero_score_landmarks = detection.landmarks * np.array([1, 1, 0], np.float32)
        fields[LANDMARKS] = np.where(np.isnan(landmarks), zero_score_landmarks, landmarks)
    is_smoothed = track.gaps.is_interpolated[None, frame_index, track.box_point_count - 1 :]
    return replace(detection, boxes=boxes, scores=points[:1, 2], fields=fields, smoothed=is_smoothed)


def _join_detections(frame: Detections, single_detections: list[Detections]) -> Detections:
    """Return `frame` with its rows replaced by `single_detections`, in descending order of score."""
    empty = replace(frame[:0], smoothed=np.zeros((0, 1 + _count_landmarks(frame)), bool))
    parts = [empty, *sorted(single_detections, key=lambda detection: -detection.scores[0])]
    arrays: dict[str, Any] = {}
    for name in ("boxes", "scores", "labels", "track_ids", "smoothed"):
        arrays[name] = np.concatenate([getattr(part, name) for part in parts])
    fields = {}
    for name in frame.fields:
        fields[name] = np.concatenate([part.fields[name] for part in parts])
    return replace(frame, fields=fields, **arrays)


def _count_landmarks(detections: Detections) -> int:
    return 0 if detections.landmarks is None else detections.landmarks.shape[1]
