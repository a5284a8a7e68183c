"""Compiling functions in ONNX Script, a subset of Python, to graphs that `GraphBuilder` can inline."""

from collections.abc import Callable
from functools import cache
from typing import Any

import onnxscript
from onnx import GraphProto
from onnxscript import FLOAT, INT64, UINT8, ir, opset18, optimizer

# The types of a script's parameters and results. Their ranks are left open, and the docstrings give the shapes.
Float: Any = FLOAT[...]
Int64: Any = INT64[...]
Uint8: Any = UINT8[...]

type Script = Callable[..., Any]
"""A function of tensors that uses only ONNX operators and arithmetic. `/` on integers truncates, as ONNX's `Div`."""


@cache
def compile_script(script: Script) -> GraphProto:
    """Return the graph of `script`. The result is cached, so the caller must not modify it."""
    model = ir.from_proto(onnxscript.script(default_opset=opset18)(script).to_model_proto())
    # Each literal compiles to a `Constant` and a `CastLike` node, which these passes turn into one initializer.
    optimizer.fold_constants(model, onnx_shape_inference=True)
    ir.passes.common.RemoveUnusedNodesPass()(model)
    ir.passes.common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    graph: GraphProto = ir.to_proto(model).graph
    graph.name = script.__name__.lstrip("_")
    return graph
