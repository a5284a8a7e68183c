"""`muntin export --int8`."""

import json
import re
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest

import muntin
from muntin import InvalidArgumentError
from muntin.model.run import Run
from muntin.onnx_export.errors import NoValidationDataError, QuantisationError
from muntin.onnx_export.int8 import describe_costs
from muntin.onnx_export.quantiser import Quantiser
from scoring import score_model
from support.blobs import write_blobs
from support.quantisation import coarsen_parameters, patch_calibration_to_fail, patch_latencies


@pytest.fixture(scope="module")
def int8_path(trained, tmp_path_factory):
    return muntin.export(trained.directory, out=tmp_path_factory.mktemp("int8") / "int8.onnx", int8=True).file


def test_int8_file_is_within_bounds_on_new_images(int8_path, trained, tmp_path):
    labels = write_blobs(tmp_path, 300, seed=1)
    float_metrics = score_model(trained.model, labels)
    int8_metrics = score_model(int8_path, labels)
    assert int8_metrics["AP"] >= float_metrics["AP"] - 0.0101
    assert int8_metrics["point_error"] <= 1.051 * float_metrics["point_error"]


def test_int8_file_runs_in_integers_that_cannot_overflow_without_vnni(int8_path, tmp_path):
    weights = [onnx.numpy_helper.to_array(weight) for weight in onnx.load(int8_path).graph.initializer]
    int8_values = np.concatenate([weight.ravel() for weight in weights if weight.dtype == np.int8])
    assert int8_values.size > 0.5 * sum(weight.size for weight in weights)
    assert 2 * 255 * np.abs(int8_values.astype(int)).max() < 2**15
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    session = onnxruntime.InferenceSession(int8_path, options)
    assert json.loads(session.get_modelmeta().custom_metadata_map["muntin"])["int8"]
    assert [node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node].count("QLinearConv") > 5


def test_verify_refuses_int8_file(int8_path, trained, blobs):
    with pytest.raises(InvalidArgumentError, match="INT8") as raised:
        muntin.verify(trained.directory, int8_path, blobs.with_name("1.png"))
    assert raised.value.parameter == "model"


def test_most_sensitive_layer_returns_to_float(trained, cli, tmp_path, monkeypatch):
    def calibrate_with_bad_first_layer(network, inputs):
        quantiser = Quantiser(network, inputs)
        input_name = next(iter(quantiser.layers.values())).input[0]
        quantiser.parameters[input_name] = coarsen_parameters(quantiser.parameters[input_name])
        return quantiser

    monkeypatch.setattr("muntin.onnx_export.int8.Quantiser", calibrate_with_bad_first_layer)
    patch_latencies(monkeypatch)
    bounds = ["--max-ap-loss", 0.2, "--max-error-growth", 1]
    status, _, stderr = cli("export", trained.directory, "--int8", *bounds, "--out", tmp_path / "int8.onnx")
    (first_count, total_count), (second_count, _) = re.findall(r"(\d+) of (\d+) layers", stderr)
    assert (status, first_count, int(second_count)) == (0, total_count, int(total_count) - 1)
    assert re.search(r"float32 .* 64\.0 ms .* INT8 .* 32\.0 ms", stderr)


def test_int8_file_outside_bounds_is_not_written(trained, tmp_path, monkeypatch):
    patch_calibration_to_fail(monkeypatch)
    with pytest.raises(QuantisationError) as raised:
        muntin.export(trained.directory, out=tmp_path / "int8.onnx", int8=True)
    assert "AP" in raised.value.measure_names
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("int8_seconds", "is_slower"), [(0.03, True), (0.01, False)])
def test_cost_description_gives_both_latencies_and_warns_if_int8_is_slower(int8_seconds, is_slower):
    text = describe_costs(0.02, 4_000_000, int8_seconds, 1_000_000)
    assert re.search(rf"float32 .* 20\.0 ms \(4\.0 MB\) .* INT8 .* {1000 * int8_seconds} ms \(1\.0 MB\)", text)
    assert ("Warning" in text) == is_slower


@pytest.mark.slow
def test_int8_network_file_needs_data_option_if_labels_are_missing(trained, blobs, tmp_path, monkeypatch):
    patch_latencies(monkeypatch)
    run = Run(shutil.copytree(trained.directory, tmp_path / "run"))
    run.pipeline_path.write_text(trained.pipeline_path.read_text().replace(blobs.name, "missing.json"))
    options = {"out": tmp_path / "int8.onnx", "int8": True, "network_only": True}
    with pytest.raises(NoValidationDataError, match=r"(?s)missing\.json.*--data"):
        muntin.export(run.directory, **options)
    muntin.export(run.directory, data=blobs, **options)
    session = onnxruntime.InferenceSession(tmp_path / "int8.onnx")
    preds, _ = session.run(None, {"views": np.zeros((2, 3, 64, 32), np.float32)})
    assert preds.shape[:2] == (2, 16 * 8)
