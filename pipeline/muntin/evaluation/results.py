"""A model's detections on a data set, from which every metric follows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from muntin.data.samples import Dataset, LabelledImage, Objects
from muntin.evaluation.average_precision import AveragePrecision
from muntin.evaluation.matcher import ShapeField, match_detections
from muntin.evaluation.matching import Matching
from muntin.inference.loop import run_inference
from muntin.inference.model import Model
from muntin.structures import LANDMARKS, Detections, find_geometry

EVALUATION_MIN_SCORE = 0.001  # AP needs the whole precision-recall curve.


@dataclass(frozen=True, eq=False)
class Results:
    """The `detections` on each image of `data`, numbered by the classes and points of its task."""

    data: Dataset
    detections: list[Detections]

    @classmethod
    def from_model(cls, model: Model, data: Dataset, worker_count: int = 1) -> Results:
        """Run `model` on every image of `data`, in `worker_count` threads.

        Classes and points are joined by name. Those that `data` lacks are dropped from the detections.
        """
        classes = data.task.classes
        label_map = np.array([classes.index(name) if name in classes else -1 for name in model.classes])
        model_points = model.metadata.points
        point_indices = [model_points.index(name) for name in data.task.points if name in model_points]

        def detect_objects(image: LabelledImage) -> Detections:
            detections = model(image.path, EVALUATION_MIN_SCORE)
            if point_indices:
                fields = detections.fields | {LANDMARKS: detections.fields[LANDMARKS][:, point_indices]}
                detections = replace(detections, fields=fields, skeleton=data.task.skeleton)
            labels = label_map[detections.labels]
            return replace(detections, labels=labels, classes=classes)[labels >= 0]

        return cls(data, list(run_inference(detect_objects, data.images, worker_count=worker_count)))

    @cached_property
    def targets(self) -> list[Objects]:
        """The labelled objects of each image."""
        return [image.objects for image in self.data.images]

    @cached_property
    def shape_field(self) -> ShapeField | None:
        """The field that holds the objects' shapes, if both the labels and the detections have it."""
        shape_field = find_geometry(self.data.task.fields)
        return shape_field if shape_field and shape_field[0] in self.detections[0].fields else None

    @cached_property
    def matching(self) -> Matching:
        return match_detections(self.targets, self.detections, len(self.data.task.classes), self.shape_field)

    @cached_property
    def average_precision(self) -> AveragePrecision:
        return AveragePrecision(self.matching)

    @property
    def has_objects(self) -> bool:
        """Whether any image has an object that is not ignored."""
        return any(objects.has_unignored for objects in self.targets)

    @property
    def has_points(self) -> bool:
        """Whether both the labels and the detections have landmarks."""
        return bool(self.data.task.points) and self.detections[0].landmarks is not None
