"""Measure tracking and `--smooth`: on generated motion with known ground truth, and on a video if one is given.

python benchmarks/motion.py [MODEL VIDEO]
"""

import sys
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

import muntin
from muntin import Detections
from muntin.inference.smoothing import smooth_tracks
from muntin.inference.tracking import InstanceTracker

BODY_LENGTH = 60
BODY_POINTS = np.array([0.45, 0.1j, -0.1j, -0.45])
"""The landmarks of an animal that faces right, as x + iy in units of `BODY_LENGTH` pixels."""
OUTLIER_PIXELS = 10


def generate_poses(frame_count: int, animal_count: int, seed: int) -> np.ndarray:
    """Return the [frames, animals, points, 2] landmarks of animals on independent paths that cross each other."""
    rng = np.random.default_rng(seed)
    frame_indices = np.arange(frame_count)[:, None, None]
    frequencies = rng.uniform(-0.03, 0.03, (animal_count, 3))
    phases = rng.uniform(0, 7, (animal_count, 3))
    rotations = np.exp(1j * (frequencies * frame_indices + phases))
    centres = 300 + 300j + 70 * rotations.sum(-1)
    headings = np.exp(1j * np.angle(np.gradient(centres, axis=0)))
    points = centres[..., None] + BODY_LENGTH * headings[..., None] * BODY_POINTS
    return points.view(float).reshape(frame_count, animal_count, -1, 2)


def simulate_detections(true_poses: np.ndarray, seed: int) -> Iterator[Detections]:
    """Yield the detections of each frame of `true_poses`, with one pixel of noise.

    2% of the points are outliers, 3% of the animals are missed, and another 3% have a low score.
    """
    rng = np.random.default_rng(seed)
    for frame_index, poses in enumerate(true_poses):
        animal_count, point_count, _ = poses.shape
        scores = rng.choice([0, 0.1, 0.9], animal_count, p=[0.03, 0.03, 0.94])
        scores = scores * rng.uniform(0.9, 1, animal_count)
        noise = rng.normal(0, 1, poses.shape)
        is_outlier = rng.random((animal_count, point_count, 1)) < 0.02
        points = poses + noise * np.where(is_outlier, 25, 1)
        boxes = np.hstack([poses.min(1) - 5, poses.max(1) + 5]) + rng.normal(0, 1, (animal_count, 4))
        labels = np.zeros(animal_count, np.int64)
        fields = {"landmarks": np.float32(np.dstack([points, np.ones((animal_count, point_count))]))}
        detections = Detections(np.float32(boxes), np.float32(scores), labels, ("animal",), fields, frame=frame_index)
        detected_indices = np.argsort(-scores)[: np.count_nonzero(scores)]
        yield detections[detected_indices]


def compute_tracking_metrics(frames: list[Detections], true_poses: np.ndarray) -> dict[str, float]:
    """Return the miss rate, identity switches and point errors of `frames`. A detection matches its nearest animal."""
    animals_by_track = defaultdict(list)
    errors = []
    for detections, poses in zip(frames, true_poses, strict=True):
        for track_id, points in zip(detections.track_ids, detections.landmarks[..., :2], strict=True):
            distances = np.linalg.norm(poses - points, axis=-1)
            animal_index = np.median(distances, 1).argmin()
            animals_by_track[track_id].append(animal_index)
            errors.append(distances[animal_index])
    return {
        "missing": 1 - len(errors) / np.prod(true_poses.shape[:2]),
        "switches": sum(np.count_nonzero(np.diff(indices)) for indices in animals_by_track.values()),
        "error_px": np.mean(errors),
        "over_10_px": np.mean(np.array(errors) > OUTLIER_PIXELS),
    }


def measure_generated_motion(frames: int, animals: int, seed: int) -> list[dict[str, float]]:
    """Return the metrics after tracking, and after smoothing, for `animals` animals in `frames` generated frames."""
    true_poses = generate_poses(frames, animals, seed)
    tracker = InstanceTracker(animals, np.array([0.5]))
    tracked_frames = [tracker(detections) for detections in simulate_detections(true_poses, seed)]
    smoothed_frames = [detections for _, detections in smooth_tracks(enumerate(tracked_frames))]
    return [compute_tracking_metrics(tracked_frames, true_poses), compute_tracking_metrics(smoothed_frames, true_poses)]


def collect_first_poses(frames: list[Detections]) -> np.ndarray:
    """Return the [frames, points] landmarks of each frame's first detection as x + iy, or NaN where not in view."""
    point_count = frames[0].is_point_in_view.shape[1]
    poses = np.full((len(frames), point_count), np.nan, complex)
    for index, detections in enumerate(frames):
        if len(detections):
            points = detections.landmarks[0, :, :2] @ [1, 1j]
            poses[index] = np.where(detections.is_point_in_view[0], points, np.nan)
    return poses


def measure_video(model_path: str, video_path: str, **options: object) -> dict[str, float]:
    """Return tracking metrics that need no ground truth, for `muntin.predict` with `options`.

    A jump is a point whose distance from the midpoint of its previous and next positions exceeds the distance between
    those two by more than `OUTLIER_PIXELS`.
    """
    frames = [detections for _, detections in muntin.predict(model_path, video_path, track=True, **options)]
    points = collect_first_poses(frames)
    previous_points = points[:-2]
    next_points = points[2:]
    deviations = abs(points[1:-1] - (next_points + previous_points) / 2)
    is_jump = deviations > OUTLIER_PIXELS + abs(next_points - previous_points)
    changed_fraction = 0
    if "smooth" in options:
        changed_fraction = np.concatenate([detections.smoothed[:, 1:] for detections in frames]).mean()
    return {
        "identities": len({track_id for detections in frames for track_id in detections.track_ids}),
        "empty_frames": sum(len(detections) == 0 for detections in frames),
        "jumps": is_jump.sum(),
        "points_hidden": np.isnan(points).mean(),
        "points_changed": changed_fraction,
    }


def print_metrics(title: str, metrics: dict[str, float]) -> None:
    print(f"{title}:", ", ".join(f"{name} {value:.3g}" for name, value in metrics.items()))


def main(arguments: list[str]) -> None:
    tracked_metrics, smoothed_metrics = measure_generated_motion(5000, 3, seed=1)
    print_metrics("tracked", tracked_metrics)
    print_metrics("smoothed", smoothed_metrics)
    if arguments:
        model_path, video_path = arguments
        for options in [{}, {"max_instances": 1}, {"max_instances": 1, "smooth": True}]:
            print_metrics(str(options), measure_video(model_path, video_path, **options))


if __name__ == "__main__":
    main(sys.argv[1:])
