"""The ONNX versions that exported files use, and the ONNX form of each operator in `muntin.model.ops`."""

from collections.abc import Callable
from typing import Any

from onnx import TensorProto
from onnxscript import opset18 as op

from muntin.model.ops import NMS_OPERATOR, TOP_K_OPERATOR

OPSET = 18
IR_VERSION = 8


def _translate_top_k(scores: Any, limit: int) -> Any:
    """Return the indices of the `limit` highest of [n] `scores`."""
    # TopK fails if `k` exceeds the length.
    k = op.Min(op.Shape(scores), op.Constant(value_ints=[limit]))
    _, indices = op.TopK(scores, k)
    return indices


def _translate_nms(boxes: Any, scores: Any, labels: Any, class_count: int, iou: float, limit: int) -> Any:
    """Return the indices of up to `limit` of [n, 4] `boxes` that survive class-wise suppression, best first."""
    # ONNX suppresses within each class's row of scores, so a box scores -1 in the rows of all other classes.
    class_indices = op.Unsqueeze(op.Constant(value_ints=list(range(class_count))), [1])
    class_scores = op.Where(op.Equal(class_indices, labels), scores, op.Constant(value_float=-1.0))
    selected = op.NonMaxSuppression(op.Unsqueeze(boxes, [0]), op.Unsqueeze(class_scores, [0]), [limit], [iou], [-0.5])
    indices = op.Gather(selected, op.Constant(value_int=2), axis=1)
    # The result is grouped by class. Sorting it by index first lets the lower index win a tie of scores.
    _, order = op.TopK(op.Cast(indices, to=TensorProto.DOUBLE), op.Shape(indices), largest=0)
    indices = op.Gather(indices, order)
    return op.Gather(indices, _translate_top_k(op.Gather(scores, indices), limit))


TRANSLATIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    TOP_K_OPERATOR: _translate_top_k,
    NMS_OPERATOR: _translate_nms,
}
