"""Replacements for the parts of an INT8 export that tests must control."""

from muntin.onnx_export.calibration import choose_quantisation_parameters


def patch_latencies(monkeypatch):
    """Make latency proportional to the input's side, and half that for INT8, instead of measuring it."""

    def compute_latencies(models, _):
        return [model.metadata.resizing.long_side / (2000 if model.metadata.int8 else 1000) for model in models]

    for module in ("int8", "fastest"):
        monkeypatch.setattr(f"muntin.onnx_export.{module}.measure_median_latencies", compute_latencies)


def coarsen_parameters(parameters):
    """Return quantisation `parameters` with a scale so large that every activation rounds to zero."""
    return parameters._replace(scale=1000 * parameters.scale)


def patch_calibration_to_fail(monkeypatch):
    """Make every quantised activation round to zero."""
    monkeypatch.setattr(
        "muntin.onnx_export.quantiser.choose_quantisation_parameters",
        lambda activations: coarsen_parameters(choose_quantisation_parameters(activations)),
    )
