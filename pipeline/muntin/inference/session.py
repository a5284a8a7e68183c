"""Opening an onnxruntime session on the requested execution provider, with no silent fallback to another."""

import os
import sys
from contextlib import redirect_stdout
from functools import cached_property
from typing import Any, NamedTuple

import onnxruntime

from muntin.inference.errors import ProviderNotInstalledError, ProviderStartError
from muntin.utils.console import log_message
from muntin.utils.errors import InvalidArgumentError, InvalidModelError, UnknownNameError

_FATAL_LOG_LEVEL = 4  # Other errors reach the caller as exceptions.
_MAX_THREADS = 1024
_MAX_WORKERS = 16
_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"
_CORE_ML = "CoreMLExecutionProvider"
_CORE_ML_EMPTY_TENSOR_ERROR = "has zero elements"
# All onnxruntime builds install the same module, so a build that stays installed breaks the other.
_GPU_ADVICE = (
    'Run `pip uninstall -y onnxruntime onnxruntime-gpu`, and then `pip install "onnxruntime-gpu[cuda,cudnn]"`.'
)
_OPENVINO_ADVICE = (
    "It needs an onnxruntime that was built with it. Use `--provider cpu`, or run the model file with OpenVINO's own "
    "package, from `pip install openvino`, as docs/deploying.md describes."
)


class _Provider(NamedTuple):
    """What a value of --provider stands for."""

    runtime_names: list[str]
    """onnxruntime's names, by priority. A second provider runs the operators that the first lacks."""
    installation_advice: str


_PROVIDERS = {
    "cpu": _Provider([_CPU], "Reinstall onnxruntime."),
    "cuda": _Provider([_CUDA], _GPU_ADVICE),
    "tensorrt": _Provider(
        ["TensorrtExecutionProvider", _CUDA], f"{_GPU_ADVICE} TensorRT itself is a separate install."
    ),
    "openvino": _Provider(["OpenVINOExecutionProvider"], _OPENVINO_ADVICE),
    "coreml": _Provider([_CORE_ML], "Only its macOS build has it."),
}


class _CoreMlSession(onnxruntime.InferenceSession):  # type: ignore[misc]
    """A session that repeats a run on the CPU if CoreML rejects an empty tensor, as it does without detections.

    The provider's `RequireStaticInputShapes` would avoid that error, but also keep the network off CoreML, because the
    image's size is dynamic. The error does not imply an empty result: one tile or one selection may be empty.
    """

    def __init__(self, content: bytes, options: onnxruntime.SessionOptions, **keywords: Any) -> None:
        super().__init__(content, options, **keywords)
        self._content = content
        self._thread_count = options.intra_op_num_threads or None

    @cached_property
    def _cpu_session(self) -> onnxruntime.InferenceSession:
        log_message(
            "CoreML rejects empty tensors, so images that cause one, such as those with no detection, run on the CPU."
        )
        return open_session(self._content, "the model", self._thread_count, "cpu")

    def run(self, *arguments: Any, **keywords: Any) -> Any:
        """Run the graph on CoreML, or on the CPU if CoreML rejects an empty tensor."""
        try:
            return super().run(*arguments, **keywords)
        except Exception as error:  # onnxruntime's errors share no other base class.
            if _CORE_ML_EMPTY_TENSOR_ERROR not in str(error):
                raise
        return self._cpu_session.run(*arguments, **keywords)


def resolve_thread_count(threads: int | None, parameter: str = "threads") -> int:
    """Return `threads`, or for None the number of cores that this process may use. Errors name `parameter`."""
    if threads is None:
        return os.process_cpu_count() or 1
    if not 1 <= threads <= _MAX_THREADS:
        message = f"--{parameter} must be between 1 and {_MAX_THREADS}, got {threads}."
        raise InvalidArgumentError(message, parameter=parameter)
    return threads


def divide_threads(threads: int | None) -> tuple[int, int]:
    """Divide `threads` among concurrent images, and return the worker count and the threads of each worker."""
    thread_count = resolve_thread_count(threads)
    worker_count = min(thread_count, _MAX_WORKERS)
    return worker_count, thread_count // worker_count


def open_session(content: bytes, name: str, threads: int | None, provider: str) -> onnxruntime.InferenceSession:
    """Open a session for the ONNX file `content`, and raise an error unless it runs on `provider`.

    Args:
        content: The bytes of the file.
        name: Identifies the model in error messages.
        threads: The number of threads that one run uses. By default one for each core.
        provider: A short name such as "cuda", or onnxruntime's own.
    """
    runtime_names = _resolve_provider(provider)
    if _CUDA in runtime_names:
        with redirect_stdout(sys.stderr):  # It prints its failures, and standard output is for results.
            onnxruntime.preload_dlls()  # The libraries that pip installs are on no search path.
    options = _create_session_options(threads)
    session_class = _CoreMlSession if _CORE_ML in runtime_names else onnxruntime.InferenceSession
    try:
        session = session_class(content, options, providers=runtime_names, enable_fallback=0)
    except Exception as error:  # onnxruntime's errors share no other base class.
        if runtime_names[0] == _CPU:
            message = f"{name}: not a muntin model: it does not load as ONNX ({error})."
            raise InvalidModelError(message, path=name) from error
        raise ProviderStartError(f"{name}: does not load on {provider} ({error}).") from error
    if runtime_names[0] not in session.get_providers():
        raise ProviderStartError(
            f"The {provider} provider is installed but did not start. Check its driver and libraries."
        )
    return session


def _resolve_provider(provider: str) -> list[str]:
    """Return onnxruntime's names for `provider` and its fallback. Raise an error if it is not installed."""
    short_name = provider.lower().removesuffix("executionprovider")
    if short_name not in _PROVIDERS:
        raise UnknownNameError("provider", provider, _PROVIDERS)
    runtime_names, advice = _PROVIDERS[short_name]
    if runtime_names[0] not in onnxruntime.get_available_providers():
        message = f"The installed onnxruntime has no {provider} provider. {advice}"
        raise ProviderNotInstalledError(message, parameter="provider")
    return runtime_names


def _create_session_options(threads: int | None) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_LOG_LEVEL
    # By default onnxruntime counts the machine's cores, and ignores this process's CPU affinity.
    if threads is not None or os.process_cpu_count() != os.cpu_count():
        options.intra_op_num_threads = resolve_thread_count(threads)
    # Threads that spin after a run slow down the decoding of the next image.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options
