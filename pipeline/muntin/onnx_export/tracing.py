"""Tracing a function of tensors into an optimised ONNX graph."""

import gc
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import onnx
import torch
from onnxscript import optimizer
from torch import Tensor, nn

from muntin.onnx_export.errors import TracingError
from muntin.onnx_export.operators import OPSET, TRANSLATIONS
from muntin.onnx_export.trace_cache import TraceCacheEntry

type TensorFunction = Callable[..., Sequence[Tensor]]


class ExampleInput(NamedTuple):
    """One argument with which a function is traced."""

    tensor: Tensor
    dynamic_axes: Sequence[int] = ()
    """The axes that may have any size in the graph."""


class _FunctionModule(nn.Module):
    """A module that calls `function`, and whose weights are those of `owner`."""

    def __init__(self, owner: nn.Module | None, function: TensorFunction) -> None:
        super().__init__()
        self.owner = owner
        self.function = function

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        return tuple(self.function(*inputs))


def trace_function(
    name: str, owner: nn.Module, function: TensorFunction, inputs: Sequence[ExampleInput]
) -> onnx.GraphProto:
    """Return the ONNX graph of `function`, from the trace cache if it is there.

    Args:
        name: Names the graph, also in error messages.
        owner: The module that holds every weight that `function` reads.
        inputs: An example of each argument of `function`.
    """
    module = _FunctionModule(owner, function).eval()
    examples = [tensor.clone() for tensor, _ in inputs]
    dynamic_axes = [list(axes) for _, axes in inputs]
    with _suppress_warnings(), _pause_garbage_collection(), torch.no_grad():
        entry = TraceCacheEntry(module, examples, (name, dynamic_axes))
        model = entry.read_model()
        if entry.uses_weights:
            # The optimiser folds weights into each other, so it can run only after they are filled in.
            if model is None:
                model = _export_module(name, module, examples, dynamic_axes)
                entry.write_model(model)
            model = optimizer.optimize(model)
        elif model is None:
            module = _FunctionModule(None, function).eval()
            model = optimizer.optimize(_export_module(name, module, examples, dynamic_axes))
            entry.write_model(model)
    graph: onnx.GraphProto = model.graph
    graph.name = name
    return graph


def _export_module(
    name: str, module: nn.Module, examples: list[Tensor], dynamic_axes: list[list[int]]
) -> onnx.ModelProto:
    """Export `module(examples)` without optimising it, or raise a `TracingError` about the graph `name`."""
    # AUTO, unlike DYNAMIC, allows an axis that is always 1, such as a pooled network's number of anchors.
    dynamic_shapes = [dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in dynamic_axes]
    try:
        with _reuse_operator_registry():
            program = torch.onnx.export(
                module,
                (examples,),
                dynamic_shapes=(dynamic_shapes,),
                opset_version=OPSET,
                custom_translation_table=TRANSLATIONS,
                optimize=False,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise TracingError(
            f"The {name} cannot be exported: {cause}\nStages must use tensor operations that ONNX has, "
            "and must not branch on a tensor's values."
        ) from error
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # These are stack traces, and most of the model's size.
    return model


@contextmanager
def _reuse_operator_registry() -> Iterator[None]:
    """Make `torch.onnx.export` reuse one registry of operators within the block.

    It otherwise builds one on each call, which takes a third of a small trace, and it has no parameter for that.
    """
    try:
        registry_class = import_module("torch.onnx._internal.exporter._registration").ONNXRegistry
        factory = vars(registry_class)["from_torchlib"]
    except ImportError, AttributeError, KeyError:  # These names are private. Without them, tracing is only slower.
        registry_class = None
    if registry_class is None:
        yield
        return
    registry_class.from_torchlib = staticmethod(_memoise_function(registry_class.from_torchlib))
    try:
        yield
    finally:
        registry_class.from_torchlib = factory


@cache
def _memoise_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function` with a cache of its results, which is the same cache on every call."""
    return cache(function)


@contextmanager
def _suppress_warnings() -> Iterator[None]:
    """Hide warnings and log messages. The exporter's concern its internals, and verification checks its result."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previous_level)


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Disable the cyclic garbage collector, which would spend seconds on the millions of objects of a trace."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
