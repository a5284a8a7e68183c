"""All metrics of a model on a data set."""

from collections.abc import Collection
from dataclasses import asdict
from functools import cached_property
from typing import Any, Self

import numpy as np

from muntin.evaluation.bootstrap import compute_ap_intervals
from muntin.evaluation.caveats import Caveats
from muntin.evaluation.cross_fitting import choose_model_thresholds, cross_fit_thresholds
from muntin.evaluation.field_errors import compute_field_metrics
from muntin.evaluation.keypoint_ap import compute_keypoint_ap, get_oks_sigmas
from muntin.evaluation.measures import Measure, compute_measures
from muntin.evaluation.operating_point import (
    compute_counting_errors,
    compute_image_level_errors,
    compute_precision_and_recall,
)
from muntin.evaluation.point_errors import compute_point_metrics
from muntin.evaluation.results import Results
from muntin.evaluation.shape_errors import summarise_shape_errors
from muntin.inference.metadata import Metadata
from muntin.runs.history import find_listed_images
from muntin.structures import Array


class Evaluation:
    """The metrics of `results` at a model's score thresholds, each computed on first use.

    Args:
        results: Must contain at least one unignored object.
        metadata: Gives the stored thresholds, and the rule that chose them.
        caveats: The limitations to report with the metrics.
        threshold_images: The keys of the images on which the thresholds were chosen.
    """

    def __init__(
        self,
        results: Results,
        metadata: Metadata,
        caveats: Caveats | None = None,
        threshold_images: Collection[str] = (),
    ) -> None:
        self.results = results
        self.metadata = metadata
        self.caveats = caveats or Caveats()
        self.thresholds = np.array(metadata.thresholds, np.float32)
        """The [classes] thresholds that the model stores."""
        self._threshold_images = list(threshold_images)

    @classmethod
    def with_new_thresholds(cls, results: Results, metadata: Metadata) -> Self:
        """Evaluate `results` at thresholds that the rule in `metadata` chooses again on all of their images."""
        all_images = np.ones(len(results.detections), bool)
        thresholds = choose_model_thresholds(results.matching, metadata, all_images)
        thresholds_by_class = dict(zip(metadata.classes, thresholds.tolist(), strict=True))
        metadata = metadata.model_copy(update={"predict": metadata.predict | {"thresholds": thresholds_by_class}})
        evaluation = cls(results, metadata)
        evaluation._is_threshold_image = all_images
        return evaluation

    def with_results(self, results: Results) -> Self:
        """Evaluate other `results` on the same images, at the same `image_thresholds`."""
        evaluation = type(self)(results, self.metadata, self.caveats, self._threshold_images)
        evaluation.image_thresholds = self.image_thresholds
        return evaluation

    @cached_property
    def image_thresholds(self) -> Array:
        """The stored thresholds as [images, classes], cross-fitted on the images that chose them."""
        return cross_fit_thresholds(self.results, self.metadata, self._is_threshold_image)

    @cached_property
    def measures(self) -> dict[str, Measure]:
        """The measures that verdicts cover, by name. The AP comes first."""
        measures = compute_measures(self.results, self.image_thresholds, self.metadata.predict)
        return {measure.name: measure for measure in measures}

    @cached_property
    def error_counts_by_image(self) -> Array:
        """The [images] number of false positives plus missed objects, at `image_thresholds`."""
        return self.results.matching.count_errors_by_image(self.image_thresholds)

    @cached_property
    def main_metrics(self) -> dict[str, float]:
        """AP, AP50, and the mean errors of any points, shapes and fields."""
        ap_metrics = self.results.average_precision.compute_metrics()
        values = {name: ap_metrics.get(name) for name in ("AP", "AP50", "AP_uncapped")}
        values |= {name: measure.value for name, measure in self.measures.items() if measure.kind == "error"}
        return {name: value for name, value in values.items() if value is not None}

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """Every metric and caveat, under the keys of `muntin eval --json`."""
        results = self.results
        matching = results.matching
        metrics: dict[str, Any] = {"images": matching.image_count, "objects": matching.object_count}
        metrics |= results.average_precision.compute_metrics()
        intervals = compute_ap_intervals(matching, metrics["AP"], metrics["AP50"])
        metrics["AP_interval"], metrics["AP50_interval"] = intervals
        metrics |= {name: measure.value for name, measure in self.measures.items()}
        metrics |= compute_image_level_errors(matching, self.image_thresholds)
        if results.has_points and (point_metrics := compute_point_metrics(results)):
            metrics |= point_metrics
            metrics["OKS_AP"] = compute_keypoint_ap(results)
            metrics["OKS_sigmas"] = get_oks_sigmas(results.data.task.points)
        if shape_errors := summarise_shape_errors(results):
            metrics["shape_errors"] = shape_errors
        if field_metrics := compute_field_metrics(results):
            metrics["fields"] = field_metrics
        metrics["classes"] = self._compute_class_metrics()
        metrics["images_that_chose_thresholds"] = int(self._is_threshold_image.sum())
        return metrics | asdict(self.caveats)

    def _compute_class_metrics(self) -> dict[str, dict[str, Any]]:
        matching = self.results.matching
        object_counts = matching.count_objects_by_class().tolist()
        ap_metrics = self.results.average_precision.compute_class_metrics()
        counting_errors = compute_counting_errors(matching, self.image_thresholds)
        stored_thresholds = self.metadata.thresholds
        return {
            name: {
                "objects": object_counts[label],
                **ap_metrics[label],
                "threshold": stored_thresholds[label],
                **compute_precision_and_recall(matching, self.image_thresholds, label),
                **counting_errors[label],
            }
            for label, name in enumerate(self.metadata.classes)
        }

    @cached_property
    def _is_threshold_image(self) -> Array:
        """The [images] mask of the images on which the thresholds in use were chosen."""
        images = self.results.data.images
        if not self._threshold_images or self.metadata.predict.get("min_score") is not None:
            return np.zeros(len(images), bool)
        return find_listed_images(self._threshold_images, images)
