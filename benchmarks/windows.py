"""Time the convolutional window against the naive one, with the same weights, beside their multiplication counts.

muntin demo --out RUN && python benchmarks/windows.py RUN
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from PIL import Image
from torch.utils.flop_counter import FlopCounterMode

import muntin
from interfaces import measure_peak_megabytes
from muntin.config.resolver import parse_overrides
from muntin.model.detector import Detector
from muntin.model.run import Run
from racing import MUNTIN_COMMAND, time_interleaved

IMAGE_SIZES = [(28, 28), (160, 120), (640, 480), (1280, 720)]
WINDOW_NAMES = ("naive", "convolutional")


def count_multiplications(function: Callable[[], object]) -> int:
    """Call `function`, and return the number of multiplications in its PyTorch operations."""
    with FlopCounterMode(display=False) as counter:
        function()
    return counter.get_total_flops() // 2


def create_scene(run: Run, width: int, height: int) -> np.ndarray:
    """Return [`height`, `width`, 3] pixels that repeat the first parity image of `run`."""
    _, pixels = run.read_parity_images()[0]
    repeat_counts = (height // pixels.shape[0] + 1, width // pixels.shape[1] + 1, 1)
    return np.tile(pixels, repeat_counts)[:height, :width].copy()


@torch.no_grad()
def compare_windows(detectors: dict[str, Detector], models: dict[str, muntin.Model], pixels: np.ndarray) -> None:
    """Print each window's latency on `pixels`, and the speedup as a fraction of the ratio of multiplications."""
    height, width, _ = pixels.shape
    torch_functions = {
        name: partial(detector, torch.tensor(pixels), detector.thresholds) for name, detector in detectors.items()
    }
    onnx_functions = {name: partial(model, pixels) for name, model in models.items()}
    detection_counts = [str(len(function())) for function in onnx_functions.values()]
    multiplication_counts = {name: count_multiplications(function) for name, function in torch_functions.items()}
    ideal_speedup = multiplication_counts["naive"] / multiplication_counts["convolutional"]
    line = f"{width}x{height}: {' and '.join(detection_counts)} detections; multiplies {ideal_speedup:.2f}x"
    for runtime, functions in {"PyTorch": torch_functions, "ONNX": onnx_functions}.items():
        latencies = time_interleaved(functions, round_count=3, calls_per_round=max(1, 20_000 // (width * height)))
        efficiency = latencies["naive"] / latencies["convolutional"] / ideal_speedup
        line += f"; {runtime} {latencies['naive']:.2f} / {latencies['convolutional']:.2f} ms, {efficiency:.0%} of that"
    print(line, flush=True)


def main(run: Run, directory: Path) -> None:
    detectors = {}
    models = {}
    for name in WINDOW_NAMES:
        settings = {"predict.window": {"use": name, "scales": [1]}}
        muntin.export(run.directory, out=directory / f"{name}.onnx", set=settings)
        detectors[name], _ = run.load_detector(parse_overrides(settings))
        models[name] = muntin.load(directory / f"{name}.onnx")
    for width, height in IMAGE_SIZES:
        compare_windows(detectors, models, create_scene(run, width, height))

    max_side = int(models["naive"].metadata.max_pixels ** 0.5)
    image_path = directory / "largest.png"
    Image.fromarray(create_scene(run, max_side, max_side)).save(image_path)
    peak_memory = measure_peak_megabytes(*MUNTIN_COMMAND, "predict", directory / "naive.onnx", image_path)
    print(f"naive at its limit of {max_side}x{max_side}: {peak_memory:.0f} MB")


if __name__ == "__main__":
    with TemporaryDirectory() as temporary_directory:
        main(Run(sys.argv[1]), Path(temporary_directory))
