"""Load a model in OpenVINO so that each call can set its thresholds.

model = compile_with_thresholds("model.onnx")
outputs = model({"image": rgb, "thresholds": numpy.float32([0.3, 0.5])})
"""

import sys
from pathlib import Path

sys.modules["openvino_telemetry"] = None  # This disables its usage reporting.
import openvino  # noqa: E402

# OpenVINO hides an input that has a default. That is an initializer of the same name, which protobuf stores like this.
INITIALIZER_NAME_FIELD = b"\x42\x0athresholds"


def compile_with_thresholds(model_path, device="CPU"):
    """Compile the file at `model_path` for `device`, with `thresholds` as a required input."""
    core = openvino.Core()
    content = Path(model_path).read_bytes().replace(INITIALIZER_NAME_FIELD, b"\x42\x0a_hresholds")
    return core.compile_model(core.read_model(content), device, {"INFERENCE_PRECISION_HINT": "f32"})
