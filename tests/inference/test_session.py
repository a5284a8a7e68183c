"""Threads, and execution providers that are not installed. CoreML is simulated by the error in onnxruntime's source."""

import os
import sys

import numpy as np
import onnxruntime
import pytest

import muntin
from muntin.inference.errors import InferenceError, ProviderNotInstalledError, ProviderStartError
from muntin.inference.session import open_session
from muntin.utils.errors import InvalidArgumentError, UnknownNameError
from support.predictions import BLANK_IMAGE, ONE_BLOB_IMAGE, load_shared_model
from support.structures import assert_same_detections

EMPTY_TENSOR_ERROR = (
    "Input (rows) has a dynamic shape ({-1,3}) but the runtime shape ({0,3}) has zero elements. "
    "This is not supported by the CoreML EP."
)


@pytest.mark.parametrize(
    ("options", "error_type", "expected_text"),
    [
        ({"provider": "TensorRT"}, ProviderNotInstalledError, "TensorRT"),
        ({"provider": "cude"}, UnknownNameError, "'cuda'"),
        ({"threads": 0}, InvalidArgumentError, "--threads"),
    ],
)
@pytest.mark.parametrize("command", ["predict", "bench"])
def test_invalid_session_option_is_an_error(trained, blobs, command, options, error_type, expected_text):
    with pytest.raises(error_type, match=expected_text):
        getattr(muntin, command)(trained.model, blobs.parent, **options)


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_provider_that_does_not_start_is_an_error(trained, monkeypatch):
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CUDAExecutionProvider"])
    with pytest.raises(ProviderStartError, match="cuda"):
        muntin.load(trained.model, provider="cuda")


@pytest.mark.parametrize("provider", ["cuda", "tensorrt"])
def test_nvidia_advice_replaces_the_installed_onnxruntime(trained, provider):
    with pytest.raises(ProviderNotInstalledError, match=r"uninstall -y onnxruntime .*onnxruntime-gpu\[cuda,cudnn\]"):
        muntin.load(trained.model, provider=provider)


def test_openvino_advice_keeps_the_installed_onnxruntime(trained):
    with pytest.raises(ProviderNotInstalledError, match="pip install openvino") as raised:
        muntin.load(trained.model, provider="openvino")
    assert "uninstall" not in str(raised.value)


@pytest.mark.parametrize(("provider", "prefixes"), [("cuda", ["CUDA"]), ("tensorrt", ["Tensorrt", "CUDA"])])
def test_nvidia_provider_preloads_its_libraries_silently(trained, monkeypatch, capsys, provider, prefixes):
    calls = []
    expected_providers = [f"{prefix}ExecutionProvider" for prefix in prefixes]

    def preload_libraries():
        calls.append("preload")
        print("Failed to load")

    def fail_to_open_session(*_, providers, **keywords):
        calls.append(providers)
        raise RuntimeError

    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: expected_providers)
    monkeypatch.setattr("onnxruntime.preload_dlls", preload_libraries)
    monkeypatch.setattr("onnxruntime.InferenceSession", fail_to_open_session)
    with pytest.raises(ProviderStartError):
        muntin.load(trained.model, provider=provider)
    assert calls == ["preload", expected_providers]
    assert capsys.readouterr().out == ""


@pytest.mark.skipif(sys.platform != "linux" or os.cpu_count() < 2, reason="it needs Linux and two cores")
def test_thread_count_follows_the_cpu_affinity(trained):
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        session = open_session(trained.model.read_bytes(), "model", None, "cpu")
    finally:
        os.sched_setaffinity(0, cores)
    assert session.get_session_options().intra_op_num_threads == 1


def simulate_core_ml(monkeypatch, error_message):
    """Make CoreML sessions run on the CPU, and raise `error_message` where there is no detection."""
    session_class = onnxruntime.InferenceSession
    initialise_session = session_class.__init__
    run_session = session_class.run

    def initialise_on_cpu(session, *arguments, providers, **keywords):
        initialise_session(session, *arguments, providers=["CPUExecutionProvider"], **keywords)
        session.requested_providers = providers

    def run_or_reject(session, *arguments):
        outputs = run_session(session, *arguments)
        if session.requested_providers == ["CoreMLExecutionProvider"] and not np.size(outputs[0]):
            raise RuntimeError(error_message)
        return outputs

    monkeypatch.setattr(
        onnxruntime, "get_available_providers", lambda: ["CoreMLExecutionProvider", "CPUExecutionProvider"]
    )
    monkeypatch.setattr(session_class, "__init__", initialise_on_cpu)
    monkeypatch.setattr(session_class, "run", run_or_reject)
    monkeypatch.setattr(session_class, "get_providers", lambda session: session.requested_providers)


def test_core_ml_falls_back_to_the_cpu_for_an_empty_image(trained, monkeypatch, capsys):
    expected = load_shared_model(trained.model)(ONE_BLOB_IMAGE).to_json()
    simulate_core_ml(monkeypatch, EMPTY_TENSOR_ERROR)
    model = muntin.load(trained.model, provider="coreml")
    assert [len(model(BLANK_IMAGE)) for _ in range(2)] == [0, 0]
    assert_same_detections(model(ONE_BLOB_IMAGE).to_json(), expected)
    assert capsys.readouterr().err.count("CoreML") == 1


def test_other_core_ml_errors_are_raised(trained, monkeypatch):
    simulate_core_ml(monkeypatch, "Error executing model")
    with pytest.raises(InferenceError, match="Error executing model"):
        muntin.load(trained.model, provider="coreml")(BLANK_IMAGE)
