"""A traced graph is reused with other weights, and never for another function."""

from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch import nn

from muntin.onnx_export.calibration import run_graph
from muntin.onnx_export.errors import TracingError
from muntin.onnx_export.tracing import ExampleInput, trace_function


@pytest.fixture
def onnx_export_spy(tmp_path, monkeypatch):
    """A spy on `torch.onnx.export`, with an empty trace cache in `tmp_path`."""
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(torch.onnx, "export", Mock(wraps=torch.onnx.export))
    return torch.onnx.export


def assert_trace_equals_function(owner, function):
    graph = trace_function("test", owner, function, [ExampleInput(torch.zeros(1, 2, 3, 3), [2, 3])])
    values = torch.rand(1, 2, 5, 4)
    (actual,) = next(run_graph(graph, [values.numpy()]))
    np.testing.assert_allclose(actual, function(values)[0].detach(), atol=1e-5)


def trace_random_layer(factor=2.0, shifts=(1.0, 2.0)):
    """Trace and check a function of a layer with new random weights, and return the layer."""
    layer = nn.Conv2d(2, 2, 1)
    shift_tensor = torch.tensor(shifts)[:, None, None]
    assert_trace_equals_function(layer, lambda maps: [factor * layer(maps) + shift_tensor])
    return layer


def test_graph_is_traced_once_for_any_weights_and_again_for_other_changes(onnx_export_spy, tmp_path):
    layer = trace_random_layer()
    trace_random_layer()
    (cache_path,) = (tmp_path / "muntin").iterdir()
    assert onnx_export_spy.call_count == 1
    assert layer.weight.detach().numpy().tobytes() not in cache_path.read_bytes()

    cache_path.write_bytes(cache_path.read_bytes()[:-9])
    trace_random_layer()
    trace_random_layer(factor=3.0)
    trace_random_layer(shifts=(1.0, 5.0))
    assert onnx_export_spy.call_count == 4


def test_function_without_weights_is_traced_once_for_all_networks(onnx_export_spy):
    for channel_count in (2, 5):
        assert_trace_equals_function(nn.Conv2d(2, channel_count, 1), lambda maps: [maps.sigmoid()])
    assert onnx_export_spy.call_count == 1


def test_functions_that_return_different_results_of_same_operations_get_different_graphs(onnx_export_spy):
    for index in (0, 1):
        assert_trace_equals_function(nn.Identity(), lambda maps, index=index: [(maps + 1, maps * 2)[index]])


def test_unwritable_cache_is_no_error(onnx_export_spy, tmp_path):
    (tmp_path / "muntin").touch()
    trace_random_layer()


def test_branch_on_tensor_values_raises_tracing_error():
    with pytest.raises(TracingError, match="branching"):
        trace_function(
            "branching", nn.Identity(), lambda x: [x + 1 if x.sum() > 0 else x], [ExampleInput(torch.ones(3))]
        )


def test_subclass_that_differs_only_at_other_sizes_gets_its_own_graph(onnx_export_spy):
    class FixedScaled(nn.Module):
        def forward(self, maps):
            return maps / 3

    class HeightScaled(FixedScaled):
        def forward(self, maps):
            return maps / maps.shape[2]  # The example input has a height of 3.

    for layer in (FixedScaled(), HeightScaled()):
        assert_trace_equals_function(layer, lambda maps, layer=layer: [layer(maps)])
