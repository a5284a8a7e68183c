"""The writer of SLEAP's .slp files."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from muntin.data import LANDMARKS, BaseWriter, LabelledImage, report_missing_extra
from muntin_plugins.writers.losses import LabelFeature, report_losses
from muntin_plugins.writers.poses import NON_POSE_FEATURES, compute_pose_checksum, encode_poses, require_points
from muntin_plugins.writers.records import drop_ignored, get_detections, is_model_labelled

_UNSUPPORTED_FEATURES = NON_POSE_FEATURES - {LabelFeature.SKELETON}


class SleapWriter(BaseWriter):
    """SLEAP's .slp file of labelled or predicted instances, with their tracks and skeleton, as sleap-io writes it."""

    videos = "one"
    suffix = ".slp"
    applies_min_point_score = False

    def save(self, images: Iterable[LabelledImage]) -> Path | None:
        with report_missing_extra("SLEAP's format"):
            import sleap_io

        require_points(self.task)
        images = report_losses(images, self.task, "sleap", [LANDMARKS], _UNSUPPORTED_FEATURES)
        with self.saving_by_name() as file:
            project = self._build_project(map(drop_ignored, images))
            sleap_io.save_slp(project, str(file), verbose=False)
        return self.out

    def _build_project(self, images: Iterable[LabelledImage]) -> Any:
        """Return a `sleap_io.Labels` with a frame for each of `images`, and the model-labelled mark as provenance."""
        import sleap_io

        skeleton = sleap_io.Skeleton(list(self.task.points), list(self.task.skeleton))
        fixed_track_ids = range(1, (self.instances or 0) + 1)
        tracks = {track_id: sleap_io.Track(f"individual{track_id}") for track_id in fixed_track_ids}
        videos: dict[Path, Any] = {}
        frames = []
        checksums = []
        for image in images:
            if image.path not in videos:
                file_name = str(image.path.absolute() if image.path.exists() else image.path)
                videos[image.path] = sleap_io.Video(file_name, open_backend=False)
            frame_index = get_detections(image, self.task).frame or 0
            instances = self._build_instances(image, skeleton, tracks)
            frames.append(sleap_io.LabeledFrame(videos[image.path], frame_index, instances))
            if not self.frames:
                checksums.append(compute_pose_checksum(image, self.task))
        sorted_tracks = [tracks[track_id] for track_id in sorted(tracks)]
        project = sleap_io.Labels(frames, list(videos.values()), [skeleton], sorted_tracks)
        project.provenance["source"] = self.source
        project.provenance["checksums"] = "\n".join(filter(None, checksums))
        return project

    def _build_instances(self, image: LabelledImage, skeleton: Any, tracks: dict[int, Any]) -> list[Any]:
        """Return an instance of `skeleton` for each object of `image`, and add any new track to `tracks`, by its id."""
        import sleap_io

        records = get_detections(image, self.task).to_json()
        instances = []
        for pose, record in zip(encode_poses(image, self.task), records, strict=True):
            track_id = record.get("track_id")
            track = track_id and tracks.setdefault(track_id, sleap_io.Track(f"individual{track_id}"))
            if is_model_labelled(image):
                instance = sleap_io.PredictedInstance.from_numpy(pose, skeleton, score=record["score"], track=track)
            else:
                instance = sleap_io.Instance.from_numpy(pose[:, :2], skeleton)
            instances.append(instance)
        return instances
