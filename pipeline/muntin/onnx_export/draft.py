"""The record that the steps of an export pass on: all that determines a file that is not written yet."""

from dataclasses import dataclass
from typing import NamedTuple

from onnx import GraphProto

from muntin.config.pipeline import Pipeline
from muntin.inference.metadata import Metadata
from muntin.inference.model import Model
from muntin.inference.training_record import TrainingRecord
from muntin.model.detector import Detector
from muntin.onnx_export.graphs import DetectorGraphs
from muntin.onnx_export.layouts import DETECTOR_LAYOUT, Layout
from muntin.onnx_export.metadata import build_metadata


class TunedThresholds(NamedTuple):
    """The score thresholds that were chosen on labelled images."""

    by_class: dict[str, float]
    image_keys: list[str]
    """The images on which they were chosen."""


@dataclass(frozen=True)
class ExportDraft:
    """An ONNX file that is not written yet. A step returns a modified copy, which shares the traced graphs."""

    detector: Detector
    """The reference that the file must equal."""
    pipeline: Pipeline
    layout: Layout
    graphs: DetectorGraphs
    thresholds: TunedThresholds
    """The pipeline's own thresholds take precedence over these."""
    validation_metrics: dict[str, float] | None = None
    """The file's accuracy on unseen images, for the model card."""
    int8_network: GraphProto | None = None
    """If set, it replaces the float network of `graphs`."""

    @property
    def is_int8(self) -> bool:
        return self.int8_network is not None

    @property
    def network(self) -> GraphProto:
        """The graph of the file's network."""
        return self.graphs.network if self.int8_network is None else self.int8_network

    @property
    def threshold_images(self) -> list[str]:
        """The keys of the images that chose the thresholds in effect: none if `predict.min_score` replaces those."""
        return self.thresholds.image_keys if self.pipeline.predict.min_score is None else []

    @property
    def metadata(self) -> Metadata:
        """The file's metadata, without a training record."""
        metadata = build_metadata(self.detector, self.pipeline)
        fixed_thresholds = self.pipeline.predict.thresholds or {}
        thresholds = self.thresholds.by_class | fixed_thresholds
        changes = {
            "predict": metadata.predict | {"thresholds": thresholds or None},
            "fixed_threshold_classes": tuple(fixed_thresholds),
            "int8": self.is_int8,
            "validation": self.validation_metrics,
        }
        return metadata.model_copy(update=changes)


def create_draft(detector: Detector, pipeline: Pipeline, layout: Layout = DETECTOR_LAYOUT) -> ExportDraft:
    """Create the draft of a float file of `detector` in `layout`, with no tuned thresholds. Nothing is traced yet."""
    graphs = DetectorGraphs(detector, layout.trace_network)
    return ExportDraft(detector, pipeline, layout, graphs, TunedThresholds({}, []))


def serialise_draft(draft: ExportDraft, embedded_record: TrainingRecord | None = None) -> bytes:
    """Return the content of the file of `draft`, with `embedded_record` in its metadata if that is given."""
    metadata = draft.metadata
    if embedded_record is not None:
        metadata = metadata.model_copy(update=embedded_record.model_dump())
    content: bytes = draft.layout.build_model(draft.graphs, draft.network, metadata).SerializeToString()
    return content


def load_draft_model(draft: ExportDraft, name: str = "the new file") -> Model:
    """Load `draft` for inference in the detector layout, whichever layout it has. Messages call the model `name`."""
    return Model(DETECTOR_LAYOUT.build_model(draft.graphs, draft.network, draft.metadata).SerializeToString(), name)


def export_detector(detector: Detector, pipeline: Pipeline) -> bytes:
    """Return the content of the float file of `detector`, without verifying it."""
    return serialise_draft(create_draft(detector, pipeline))
