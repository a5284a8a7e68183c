"""A small ONNX detector with YOLOX's structure and random weights."""

from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from support.paths import SHARED_DIRECTORY

YOLOX_NANO_PATH = SHARED_DIRECTORY / "models/yolox_nano.onnx"
_DIRECTORY = TemporaryDirectory()
_WIDTH = 16


class _GraphWriter:
    """A list of ONNX nodes and weights. Each method appends nodes, and returns the name of their output."""

    def __init__(self, activation):
        self.nodes = []
        self.weights = []
        self._activation = activation
        self._rng = np.random.default_rng(0)
        self._names = map(str, count())

    def add_node(self, op_type, *inputs, **attributes):
        """Add one node. Each of `inputs` is a tensor's name, or the values of a constant."""
        input_names = []
        for value in inputs:
            if isinstance(value, str):
                input_names.append(value)
            else:
                input_names.append(next(self._names))
                self.weights.append(numpy_helper.from_array(np.array(value), input_names[-1]))
        output_name = next(self._names)
        self.nodes.append(helper.make_node(op_type, input_names, [output_name], **attributes))
        return output_name

    def add_conv(self, source, in_channels, out_channels, kernel=1, stride=1, group=1, gain=1.2, mean_bias=0):
        deviation = gain / kernel / (in_channels / group) ** 0.5
        weight = self._rng.normal(0, deviation, (out_channels, in_channels // group, kernel, kernel))
        bias = self._rng.normal(mean_bias, 0.1, out_channels)
        attributes = {"strides": [stride] * 2, "pads": [kernel // 2] * 4, "group": group}
        return self.add_node("Conv", source, np.float32(weight), np.float32(bias), **attributes)

    def add_block(self, source, in_channels=_WIDTH, kernel=3, **conv_settings):
        """Add a convolution and the activation."""
        output = self.add_conv(source, in_channels, _WIDTH, kernel, **conv_settings)
        if self._activation == "SiLU":
            return self.add_node("Mul", output, self.add_node("Sigmoid", output))
        return self.add_node(self._activation, output)

    def add_space_to_depth(self, source):
        subsamplings = []
        for x, y in np.ndindex(2, 2):
            rows = self.add_node("Slice", source, [y], [2**62], [2], [2])
            subsamplings.append(self.add_node("Slice", rows, [x], [2**62], [3], [2]))
        return self.add_node("Concat", *subsamplings, axis=1)

    def add_head(self, source, class_count):
        """Add YOLOX's head for one level, whose output is [1, 5 + `class_count`, cells]."""
        box_features = self.add_block(source)
        class_features = self.add_block(source)
        class_scores = self.add_node("Sigmoid", self.add_conv(class_features, _WIDTH, class_count))
        boxes = self.add_conv(box_features, _WIDTH, 4, gain=0.1, mean_bias=0.8)
        objectness = self.add_node("Sigmoid", self.add_conv(box_features, _WIDTH, 1, mean_bias=-2))
        outputs = self.add_node("Concat", boxes, objectness, class_scores, axis=1)
        return self.add_node("Reshape", outputs, [1, 5 + class_count, -1])


def write_detector(path, class_count=80, activation="SiLU"):
    """Write a detector of 96x96 images, with levels of stride 8 and 16, to `path`, and return that."""
    writer = _GraphWriter(activation)
    stride_2 = writer.add_block(writer.add_space_to_depth("image"), in_channels=12, gain=0.004)
    stride_4 = writer.add_block(stride_2, stride=2)
    residual = writer.add_node("Add", stride_4, writer.add_block(stride_4, group=_WIDTH))
    stride_8 = writer.add_block(residual, stride=2)
    pooled = writer.add_node("MaxPool", stride_8, kernel_shape=[3, 3], pads=[1] * 4)
    stride_16 = writer.add_block(pooled, stride=2)
    upsampled = writer.add_node("Resize", stride_16, "", np.float32([1, 1, 2, 2]), mode="nearest")
    merged = writer.add_block(writer.add_node("Concat", upsampled, stride_8, axis=1), in_channels=2 * _WIDTH, kernel=1)
    levels = [writer.add_head(merged, class_count), writer.add_head(stride_16, class_count)]
    output = writer.add_node("Transpose", writer.add_node("Concat", *levels, axis=2), perm=[0, 2, 1])
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, 96, 96])
    graph = helper.make_graph(writer.nodes, "detector", [image], [onnx.ValueInfoProto(name=output)], writer.weights)
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)]), path)
    return path


DETECTOR_PATH = write_detector(Path(_DIRECTORY.name, "detector.onnx"))
