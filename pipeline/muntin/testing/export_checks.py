"""The conformance check of stages that are exported to the ONNX file."""

import numpy as np
import torch

from muntin.onnx_export.draft import export_detector
from muntin.onnx_export.parity import verify_detector
from muntin.testing.case import LawError, StageCase
from muntin.testing.harness import StageHarness
from muntin.utils.errors import MuntinError

_BATCH_NORM_STEPS = 20


def check_onnx_parity(case: StageCase) -> None:
    """Check that a detector with the stage of `case` exports, and agrees with PyTorch on a wide and a tall image."""
    harness = StageHarness(case)
    images, _ = harness.collate_scenes(harness.scenes)
    with torch.no_grad():
        for _ in range(_BATCH_NORM_STEPS):  # BatchNorm needs running statistics.
            harness.network(images)
        for parameter in harness.network.heads.parameters():  # A new head gives nearly the same outputs everywhere.
            parameter.add_(torch.randn_like(parameter), alpha=0.1)
    detector = harness.detector
    wide_image = np.hstack([scene.pixels for scene in harness.scenes[:2]])
    named_images = [("a wide scene", wide_image), ("a tall one", wide_image.swapaxes(0, 1).copy())]
    try:
        verify_detector(detector, export_detector(detector, harness.pipeline), "the file", named_images)
    except MuntinError as error:
        raise LawError(
            f"{error}\nA size or a choice may be fixed in the trace. Compute them with tensors: no `int()`, "
            "`.tolist()`, NumPy, randomness or `if` on a tensor."
        ) from error
