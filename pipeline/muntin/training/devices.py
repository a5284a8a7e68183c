"""Choosing the device and the precision. An accelerator is used only after a trial step on it has succeeded."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from muntin.config.pipeline import TrainSection
from muntin.training.errors import DeviceError
from muntin.training.hardware import Hardware
from muntin.training.trainer import Trainer
from muntin.utils.console import log_message

# These tolerances are wide, because GPUs round float32 convolutions to TF32, which can also change the assignment.
_LOSS_RELATIVE_TOLERANCE = 0.1
_MIN_COSINE_SIMILARITY = 0.5
_SINGLE_THREAD_STEPS_PER_MINUTE = 450
_GPU_STEPS_PER_MINUTE = 3000
_MIN_TENSOR_CORE_CAPABILITY = (7, 0)
_CPU = torch.device("cpu")


class TrialResult(NamedTuple):
    """The outcome of one training step. The tensors are flat, cover all trainable parameters, and are on the CPU."""

    loss: float
    gradient: Tensor
    update: Tensor


def find_accelerators() -> dict[str, torch.device]:
    """Return the available accelerators by their `train.device` names, in order of preference."""
    accelerators = {}
    if torch.cuda.is_available():
        accelerators["cuda"] = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    if torch.backends.mps.is_available():
        accelerators["mps"] = torch.device("mps")
    return accelerators


def choose_hardware(device_name: str, precision: str, run_trial: Callable[[Hardware], TrialResult]) -> Hardware:
    """Return the hardware for the settings `train.device` and `train.precision`.

    Args:
        device_name: A named accelerator must pass a trial step, or `DeviceError` is raised. With "auto", its trial
            must also agree with the CPU's, and otherwise the CPU is used.
        precision: The name of a torch dtype, or "auto".
        run_trial: Takes one training step on the given hardware.
    """
    candidates = {name: device for name, device in find_accelerators().items() if device_name in ("auto", name)}
    if not candidates and device_name not in ("auto", "cpu"):
        raise DeviceError(
            f"`train.device` is {device_name}, but torch finds no such device on this machine.", key="train.device"
        )
    for name, device in candidates.items():
        # This is outside the `try`: an error that also occurs on the CPU is the pipeline's, not the device's.
        expected = run_trial(Hardware(_CPU)) if device_name == "auto" else None
        try:
            hardware = _select_precision(device, precision)
            actual = run_trial(hardware)
            if expected is not None:
                if hardware.dtype != torch.float32:
                    actual = run_trial(replace(hardware, dtype=torch.float32))
                _check_trials_agree(actual, expected)
            return hardware
        except Exception as error:  # Drivers and missing kernels raise errors of many types.
            message = str(error).strip() or type(error).__name__
            reason = message.splitlines()[0].rstrip(".")
            if device_name != "auto":
                raise DeviceError(
                    f"A trial step on {name} fails: {reason}. Try --set train.device=cpu.", key="train.device"
                ) from error
            log_message(f"Not training on {name}, because a trial step on it fails: {reason}.")
    return _select_precision(_CPU, precision)


def estimate_steps_per_minute(settings: TrainSection) -> int:
    """Estimate the speed of the default network under `settings`.

    It is not measured, so that every run on one machine gets the same defaults.
    """
    if settings.device != "cpu" and find_accelerators():
        return _GPU_STEPS_PER_MINUTE
    uses_bfloat16 = _select_precision(_CPU, settings.precision).dtype == torch.bfloat16
    single_thread_rate = _SINGLE_THREAD_STEPS_PER_MINUTE * (2 if uses_bfloat16 else 1)
    return round(min(_GPU_STEPS_PER_MINUTE, single_thread_rate * torch.get_num_threads() ** 0.7))


def get_device_memory(settings: TrainSection) -> int:
    """Return the memory, in bytes, of the accelerator that training with `settings` would try first, or 0."""
    for name, device in find_accelerators().items():
        if settings.device not in ("auto", name):
            continue
        if device.type == "cuda":
            return int(torch.cuda.get_device_properties(device).total_memory)
        if device.type == "mps":
            return int(torch.mps.recommended_max_memory())
    return 0


def measure_trial_step(network: nn.Module, trainer: Trainer) -> TrialResult:
    """Take one step of `trainer` with the dropout of `network` disabled, and return its loss, gradient and update."""
    for layer in network.modules():
        if "Drop" in type(layer).__name__:  # Each device has its own random number generator.
            layer.eval()
    parameters = trainer.trainable_parameters
    initial_weights = _flatten_to_cpu(parameters)
    loss = trainer.take_step()["loss"]
    gradients = [torch.zeros_like(parameter) if parameter.grad is None else parameter.grad for parameter in parameters]
    return TrialResult(loss, _flatten_to_cpu(gradients), _flatten_to_cpu(parameters) - initial_weights)


def _flatten_to_cpu(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().flatten().cpu() for tensor in tensors])


def _check_trials_agree(actual: TrialResult, expected: TrialResult) -> None:
    """Raise `ValueError` unless `actual`, from an accelerator, is close to the CPU's `expected`. NaN never is."""
    if not abs(actual.loss - expected.loss) <= _LOSS_RELATIVE_TOLERANCE * abs(expected.loss):
        raise ValueError(f"its loss is {actual.loss:.4g}, where the CPU's is {expected.loss:.4g}")
    for name in ("gradient", "update"):
        actual_vector = getattr(actual, name).double()
        expected_vector = getattr(expected, name).double()
        # Normalising by the larger norm also rejects a vector of the right direction and the wrong length.
        max_norm = max(actual_vector.norm(), expected_vector.norm())
        if not actual_vector @ expected_vector >= _MIN_COSINE_SIMILARITY * max_norm**2:
            raise ValueError(f"its {name} differs from the CPU's")


def _select_precision(device: torch.device, precision: str) -> Hardware:
    """Return `device` with `precision`, and make it the current CUDA device if it is one.

    "auto" selects 16 bits only where the hardware has instructions for them. Emulated, they are slower than float32.
    """
    native_precision = "float32"
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        native_precision = "bfloat16"
    elif device.type == "cuda":
        torch.cuda.set_device(device)
        if torch.cuda.is_bf16_supported(including_emulation=False):
            native_precision = "bfloat16"
        elif torch.cuda.get_device_capability(device) >= _MIN_TENSOR_CORE_CAPABILITY:
            native_precision = "float16"
    return Hardware(device, getattr(torch, native_precision if precision == "auto" else precision))
