"""Assigning track ids to detections, frame by frame."""

from dataclasses import replace
from itertools import count
from typing import Any

import lap
import numpy as np
from numpy.typing import NDArray
from trackforge import OCSORT

from muntin.inference.arguments import check_max_instances, check_min_score
from muntin.inference.model import Model
from muntin.io.images import ImageSource
from muntin.structures import Detections, find_geometry
from muntin.utils.arguments import validate_argument_types
from muntin.utils.console import log_message
from muntin.utils.errors import InvalidArgumentError
from muntin.utils.types import CropRegion

_MAX_FPS = 10**9

_MIN_TIMEOUT_FRAMES = 30  # A lost track is kept for one second, or for this many frames if that is longer.
_MIN_MATCH_IOU = 0.1
_BOX_SCALE = 2  # Enlarged boxes still overlap when a small object moves by its own length in one frame.

_MIN_WEAK_SCORE = 0.05  # The lowest score at which a detection may continue a track.
_MAX_EXTRAPOLATION_FRAMES = 8  # For how long a lost instance is assumed to keep its velocity.
_MIN_DUPLICATE_IOU = 0.2  # Between geometries, such as rotated boxes.
_MAX_DISTANCE = 4.0  # Distances are in units of the instance's longer side.
_MAX_WEAK_DISTANCE = 0.5

_INFINITE_COST = 1e6  # The solver accepts only finite costs.
_MAX_MATCH_COST = 1e3


class Tracker:
    """A detector and a tracker. Call it with each frame in order, to get detections that have `track_ids`.

    Args:
        model: The model that detects objects in each frame.
        fps: The frame rate, from which the timeout of a lost track follows.
        max_instances: Use only the ids from 1 to this number. Such ids never expire.
        min_score: Replaces the thresholds that the model stores.
    """

    @validate_argument_types
    def __init__(
        self, model: Model, *, fps: float = 30, max_instances: int | None = None, min_score: float | None = None
    ) -> None:
        if not 0 < fps <= _MAX_FPS:
            raise InvalidArgumentError(f"`fps` must be above 0 and at most {_MAX_FPS:,}, got {fps}.", parameter="fps")
        if min_score is not None:
            check_min_score(min_score)
        self._model = model
        self._max_instances = max_instances
        self._frame_numbers = count()
        self.min_score = min_score
        """The `min_score` at which to detect. With `max_instances`, it admits detections below their thresholds."""
        self._id_assigner: MotionTracker | InstanceTracker
        if max_instances is None:
            self._id_assigner = MotionTracker(fps)
            return
        check_max_instances(max_instances)
        if min_score is None:
            thresholds = np.array(model.metadata.thresholds, np.float32)
            self.min_score = min(_MIN_WEAK_SCORE, float(thresholds.min()))
        else:
            thresholds = np.zeros(len(model.classes), np.float32)
        self._id_assigner = InstanceTracker(max_instances, thresholds)

    def __call__(self, frame: ImageSource, *, crop: CropRegion | None = None) -> Detections:
        """Detect objects in the next `frame`, or only in its region `crop`, and assign their track ids."""
        detections = self._model(frame, self.min_score, crop=crop)
        return self.assign_ids(replace(detections, frame=next(self._frame_numbers)))

    def assign_ids(self, detections: Detections) -> Detections:
        """Assign track ids to the next frame's `detections`, which were detected at `self.min_score`."""
        return self._id_assigner(detections)

    def log_dropped_detections(self) -> None:
        """Log how many frames so far had more detections than `max_instances`, if any did."""
        if isinstance(self._id_assigner, InstanceTracker) and self._id_assigner.overfull_frame_count:
            log_message(
                f"{self._id_assigner.overfull_frame_count} frames have more detections than the {self._max_instances} "
                "that can be tracked, and the others are left out. To keep them, pass a larger --max-instances."
            )


class MotionTracker:
    """OC-SORT (Cao et al., 2023), for an unbounded number of objects that enter and leave."""

    def __init__(self, fps: float) -> None:
        timeout_frames = max(_MIN_TIMEOUT_FRAMES, round(fps))
        self._tracker = OCSORT(max_age=timeout_frames, min_hits=1, iou_threshold=_MIN_MATCH_IOU)

    def __call__(self, detections: Detections) -> Detections:
        """Return the next frame's `detections` with track ids. Classes are ignored, so ids survive wrong labels."""
        minima, maxima = detections.boxes[:, :2], detections.boxes[:, 2:]
        sizes = _BOX_SCALE * (maxima - minima)
        top_left_corners = (minima + maxima - sizes) / 2
        scaled_boxes = np.hstack([top_left_corners, sizes]).tolist()
        tracks = self._tracker.update([(box, 1.0, 0) for box in scaled_boxes])
        id_by_row = {row: track_id for track_id, *_, row in tracks}
        return replace(detections, track_ids=np.array([id_by_row[row] for row in range(len(detections))], np.int64))


class InstanceTracker:
    """A tracker with a fixed number of ids that never expire. It matches by box and pose.

    As in ByteTrack, a weak detection, which scores below its class's threshold, is kept only if it continues a track.

    Args:
        instance_count: The number of ids.
        thresholds: [C] score thresholds, one for each class.
    """

    def __init__(self, instance_count: int, thresholds: NDArray[Any]) -> None:
        self._instance_count = instance_count
        self._thresholds = thresholds
        self._positions: NDArray[Any] = np.zeros((instance_count, 0, 2))  # [instances, P, 2], when last seen.
        self._velocities = np.zeros((instance_count, 1, 2))
        self._frames_since_seen = np.full(instance_count, np.inf)  # Infinite until an id is first used.
        self.overfull_frame_count = 0
        """The number of frames in which a detection above its threshold was dropped for lack of an id."""

    def __call__(self, detections: Detections) -> Detections:
        """Return those of the next frame's `detections` that get an id, with their `track_ids`."""
        positions = stack_track_points(detections)[..., :2]
        if not self._positions.size:
            self._positions = np.zeros((self._instance_count, *positions.shape[1:]))
        self._frames_since_seen += 1
        rows = self._match_detections(detections, self._compute_distances(positions))
        matched_instances = np.flatnonzero(rows >= 0).astype(np.int64)
        matched_instances = matched_instances[np.argsort(rows[matched_instances])]  # Keep the detections' order.
        matched_rows = rows[matched_instances]
        self._update_instances(matched_instances, positions[matched_rows])
        return replace(detections[matched_rows], track_ids=matched_instances + 1)

    def _compute_distances(self, positions: NDArray[Any]) -> NDArray[Any]:
        """Return the [instances, n] mean distances from each extrapolated instance to the [n, P, 2] `positions`."""
        frame_counts = np.minimum(self._frames_since_seen, _MAX_EXTRAPOLATION_FRAMES)
        expected_positions = self._positions + self._velocities * frame_counts[:, None, None]
        longer_sides = np.ptp(self._positions[:, :2], axis=1).max(1, keepdims=True).clip(min=1)
        distances = np.linalg.norm(expected_positions[:, None] - positions, axis=-1).mean(-1) / longer_sides
        # Unused ids are taken in ascending order, and only when no used id is left.
        unused_distances = 2 * _MAX_DISTANCE + np.arange(self._instance_count)[:, None]
        is_used = np.isfinite(self._frames_since_seen)
        return np.where(is_used[:, None], distances.clip(max=_MAX_DISTANCE), unused_distances)

    def _match_detections(self, detections: Detections, distances: NDArray[Any]) -> NDArray[np.int64]:
        """Return each instance's row in `detections`, or -1, given their [instances, n] `distances`."""
        costs = np.log1p(distances) + 1 - detections.scores
        is_confident = detections.scores >= self._thresholds[detections.labels]
        self.overfull_frame_count += int(is_confident.sum() > self._instance_count)
        rows = _solve_assignment(np.where(is_confident, costs, np.inf))
        # Every order of new ids has the same cost, so the best detection gets the lowest.
        is_new = np.isinf(self._frames_since_seen) & (rows >= 0)
        rows[is_new] = np.sort(rows[is_new])

        is_unmatched = rows < 0
        is_weak_candidate = ~is_confident & ~_find_duplicates(detections, rows[~is_unmatched])
        may_continue = is_unmatched[:, None] & is_weak_candidate & (distances < _MAX_WEAK_DISTANCE)
        weak_rows = _solve_assignment(np.where(may_continue, costs, np.inf))
        return np.maximum(rows, weak_rows)

    def _update_instances(self, instances: NDArray[np.int64], positions: NDArray[Any]) -> None:
        """Move the m `instances` to their [m, P, 2] `positions`, and update their smoothed velocities."""
        displacements = (positions - self._positions[instances]).mean(1, keepdims=True)
        velocities = displacements / self._frames_since_seen[instances, None, None]
        self._velocities[instances] = (self._velocities[instances] + velocities) / 2
        self._positions[instances] = positions
        self._frames_since_seen[instances] = 0


def stack_track_points(detections: Detections) -> NDArray[Any]:
    """Return [n, P, 3] x, y and score: each box's two corners, its geometry's track points, and its landmarks."""
    positions = detections.boxes.reshape(-1, 2, 2)
    if geometry_field := find_geometry(detections.kinds):
        name, geometry = geometry_field
        positions = np.hstack([positions, geometry.compute_track_points(detections.fields[name])])
    scores = detections.scores[:, None].repeat(positions.shape[1], 1)
    box_points = np.dstack([positions, scores])
    return box_points if detections.landmarks is None else np.hstack([box_points, detections.landmarks])


def _find_duplicates(detections: Detections, matched_rows: NDArray[Any]) -> NDArray[np.bool_]:
    """Return [n] flags for the `detections` that show the same object as one in `matched_rows`.

    A duplicate's centre is inside the matched box. If there is a geometry, the two shapes must overlap as well.
    """
    matched_boxes = detections.boxes[matched_rows, None]
    centres = (detections.boxes[:, :2] + detections.boxes[:, 2:]) / 2
    is_inside = ((centres > matched_boxes[..., :2]) & (centres < matched_boxes[..., 2:])).all(-1)
    geometry_field = find_geometry(detections.kinds)
    if geometry_field and is_inside.any():
        name, geometry = geometry_field
        shapes = detections.fields[name]
        matched_indices, rows = is_inside.nonzero()
        overlaps = geometry.overlaps(shapes[matched_rows[matched_indices]], shapes[rows])
        is_inside[matched_indices, rows] = overlaps > _MIN_DUPLICATE_IOU
    return np.asarray(is_inside.any(0))


def _solve_assignment(costs: NDArray[Any]) -> NDArray[np.int64]:
    """Return each row's column in the cheapest maximum matching of `costs`, or -1. Infinite costs forbid a pair."""
    if not np.isfinite(costs).any():
        return np.full(len(costs), -1)
    columns: NDArray[np.int64]
    _, columns, _ = lap.lapjv(costs.clip(max=_INFINITE_COST), extend_cost=True, cost_limit=_MAX_MATCH_COST)
    return columns
