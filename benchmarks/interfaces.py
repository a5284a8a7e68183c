"""Time what users call: the help, a cold command, a directory of 1,000 JPEGs and a 12-megapixel photo.

    python benchmarks/interfaces.py IMAGES PEER_INPUT_SIZE MODEL

The peer is Ultralytics with YOLO26n as ONNX, configured to save and print nothing.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

import muntin
from muntin.io.images import find_images
from racing import MUNTIN_COMMAND, export_peer, time_interleaved

IMAGE_COUNT = 1000
PEER_COMMAND = [sys.executable, "-c", "from ultralytics.cfg import entrypoint; entrypoint()"]
PRINT_PEAK_KILOBYTES = """
import os, subprocess, sys
process = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, _, usage = os.wait4(process.pid, 0)
print(usage.ru_maxrss)
"""


def bind_command(*arguments: str | Path) -> Callable[[], object]:
    """Return a function that runs the command line `arguments`, and discards its standard output."""
    return partial(subprocess.run, arguments, check=True, stdout=subprocess.DEVNULL)


def print_durations(title: str, milliseconds_by_name: dict[str, float]) -> None:
    durations = [f"{name} {milliseconds:.0f} ms" for name, milliseconds in milliseconds_by_name.items()]
    print(f"{title}: {', '.join(durations)}", flush=True)


def measure_peak_megabytes(*arguments: str | Path) -> float:
    """Run the command line `arguments`, and return its peak resident memory in megabytes.

    A child process inherits its parent's peak, so a small intermediate process starts the command.
    """
    stdout = subprocess.check_output([sys.executable, "-c", PRINT_PEAK_KILOBYTES, *map(os.fspath, arguments)])
    return int(stdout) / 1000


def benchmark_commands(image_paths: list[Path], peer_input_size: int, model_path: Path, directory: Path) -> None:
    """Print the time and memory of the command lines. Their inputs are written to `directory`."""
    image_directory = directory / "images"
    image_directory.mkdir()
    for index, path in enumerate(islice(cycle(image_paths), IMAGE_COUNT)):
        shutil.copy(path, image_directory / f"{index:04}.jpg")
    peer_path = export_peer("yolo26n", peer_input_size, directory)
    peer_settings = [f"model={peer_path}", f"imgsz={peer_input_size}", "save=False", "verbose=False"]
    predict_command = [*MUNTIN_COMMAND, "predict", model_path]

    def time_predict_commands(input_path: Path, round_count: int) -> dict[str, float]:
        functions = {
            "muntin": bind_command(*predict_command, input_path),
            "peer": bind_command(*PEER_COMMAND, "detect", "predict", *peer_settings, f"source={input_path}"),
        }
        return time_interleaved(functions, round_count)

    print_durations("--help", time_interleaved({"muntin": bind_command(*MUNTIN_COMMAND, "--help")}, round_count=9))
    print_durations("one image, cold", time_predict_commands(image_paths[0], round_count=5))
    print_durations(f"{IMAGE_COUNT} images, cold", time_predict_commands(image_directory, round_count=2))
    small_peak = measure_peak_megabytes(*predict_command, image_directory)
    large_peak = measure_peak_megabytes(*predict_command, *[image_directory] * 4)
    print(f"peak memory for {IMAGE_COUNT} and {4 * IMAGE_COUNT} images: {small_peak:.0f} and {large_peak:.0f} MB")


def benchmark_large_photo(image_path: Path, model_path: Path, directory: Path) -> None:
    """Print the latency on a 12-megapixel enlargement of `image_path`, from a JPEG file and from an array."""
    model = muntin.load(model_path)
    enlarged = np.asarray(Image.open(image_path).resize((4000, 3000)))
    # Noise gives the file the size, and so the decoding time, of a real photo.
    noise = np.random.default_rng(0).normal(0, 4, (3000, 4000, 1))
    pixels = (enlarged + noise).clip(0, 255).astype(np.uint8)
    photo_path = directory / "photo.jpg"
    Image.fromarray(pixels).save(photo_path, quality=90)
    functions = {
        "Pillow's decoding to an array": lambda: np.asarray(Image.open(photo_path)),
        "muntin from the file": lambda: model(photo_path),
        "muntin from the array": lambda: model(pixels),
    }
    title = f"12 megapixels, {photo_path.stat().st_size / 1e6:.1f} MB"
    print_durations(title, time_interleaved(functions, round_count=5, calls_per_round=3))


def main(images_path: Path, peer_input_size: int, model_path: Path) -> None:
    image_paths = list(find_images([images_path]))
    with TemporaryDirectory() as directory:
        benchmark_commands(image_paths, peer_input_size, model_path, Path(directory))
        benchmark_large_photo(image_paths[0], model_path, Path(directory))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]))
