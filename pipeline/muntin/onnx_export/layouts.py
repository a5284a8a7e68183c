"""The layouts of an exported file: what it takes and returns, and how it is compared with PyTorch."""

from abc import ABC, abstractmethod

import onnx
from onnx import GraphProto

from muntin.config.pipeline import Pipeline, require_setting
from muntin.inference.metadata import Metadata
from muntin.model.detector import Detector
from muntin.onnx_export.assembly import build_detector_model
from muntin.onnx_export.graphs import DetectorGraphs, trace_network
from muntin.onnx_export.network_only import build_network_only_model, verify_network_only
from muntin.onnx_export.parity import NamedImages, Parity, verify_detector


class Layout(ABC):
    """The inputs and outputs of an exported file. All other steps of an export are the same for every layout."""

    can_be_evaluated: bool
    """Whether `muntin eval` can run the file, which then needs a record of its training images."""

    @abstractmethod
    def trace_network(self, detector: Detector) -> GraphProto:
        """Trace the float network. Accuracy is measured in the detector layout, so it must fit that one too."""

    @abstractmethod
    def build_model(self, graphs: DetectorGraphs, network: GraphProto, metadata: Metadata) -> onnx.ModelProto:
        """Build the model around `network`, which is the network of `graphs` or an INT8 form of it."""

    @abstractmethod
    def verify_model(
        self, detector: Detector, pipeline: Pipeline, content: bytes, name: str, images: NamedImages
    ) -> Parity:
        """Compare the float model `content` with `detector` on `images`. A `ParityError` calls the model `name`."""


class DetectorLayout(Layout):
    """An image of any size in, and final detections out."""

    can_be_evaluated = True

    def trace_network(self, detector: Detector) -> GraphProto:
        return trace_network(detector)

    def build_model(self, graphs: DetectorGraphs, network: GraphProto, metadata: Metadata) -> onnx.ModelProto:
        return build_detector_model(graphs, network, metadata)

    def verify_model(
        self, detector: Detector, pipeline: Pipeline, content: bytes, name: str, images: NamedImages
    ) -> Parity:
        return verify_detector(detector, content, name, images)


class NetworkLayout(Layout):
    """A batch of letterboxed views in, and the network's raw outputs and anchors out."""

    can_be_evaluated = False

    def trace_network(self, detector: Detector) -> GraphProto:
        return trace_network(detector, is_standalone=True)

    def build_model(self, graphs: DetectorGraphs, network: GraphProto, metadata: Metadata) -> onnx.ModelProto:
        return build_network_only_model(graphs.detector.network, network, metadata)

    def verify_model(
        self, detector: Detector, pipeline: Pipeline, content: bytes, name: str, images: NamedImages
    ) -> Parity:
        input_size = require_setting(pipeline.model.size, "model.size")
        return verify_network_only(detector.network, content, name, images, input_size)


DETECTOR_LAYOUT = DetectorLayout()
NETWORK_LAYOUT = NetworkLayout()
