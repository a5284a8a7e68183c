"""Shared by the benchmarks: timing, muntin's command line, and the peer's models as ONNX files."""

import os
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import chdir, redirect_stdout
from pathlib import Path
from types import ModuleType

import numpy as np

MUNTIN_COMMAND = [sys.executable, "-m", "muntin"]
PEER_NAMES = ("yolo26n", "yolo11n")
_THREAD_IDLE_SECONDS = 0.15


def time_call(function: Callable[..., object], *arguments: object, **options: object) -> float:
    """Call `function` once with `arguments` and `options`, and return the elapsed seconds."""
    start_time = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start_time


def time_interleaved[Name](
    functions: Mapping[Name, Callable[[], object]], round_count: int, calls_per_round: int = 1
) -> dict[Name, float]:
    """Return the median milliseconds of a call of each of `functions`, after one warm-up call.

    Each round calls every function `calls_per_round` times, so that drift in the machine's speed affects all alike.
    """
    for function in functions.values():
        function()
    durations = {name: [] for name in functions}
    for _ in range(round_count):
        for name, function in functions.items():
            time.sleep(_THREAD_IDLE_SECONDS)  # The previous function's threads must stop spinning.
            for _ in range(calls_per_round):
                start_time = time.perf_counter()
                function()
                durations[name].append(time.perf_counter() - start_time)
    return {name: 1000 * float(np.median(seconds)) for name, seconds in durations.items()}


def import_ultralytics(config_directory: Path) -> ModuleType:
    """Import Ultralytics in offline mode, with its settings in `config_directory`."""
    os.environ |= {
        "YOLO_OFFLINE": "true",
        "YOLO_AUTOINSTALL": "false",
        "YOLO_CONFIG_DIR": str(config_directory),
        "YOLO_VERBOSE": "false",
        "ORT_DISABLE_TELEMETRY": "1",
    }
    import ultralytics

    ultralytics.settings.update(sync=False)
    return ultralytics


def export_peer(name: str, input_size: int, output_directory: Path) -> Path:
    """Build the Ultralytics model `name` from its YAML file, export it as ONNX, and return the file's path.

    Its weights are random, so it detects nothing and spends no time on detections.
    """
    with chdir(output_directory), redirect_stdout(sys.stderr):
        model = import_ultralytics(output_directory).YOLO(f"{name}.yaml")
        model_path = model.export(format="onnx", imgsz=input_size, simplify=False)
        return Path(model_path).resolve()
