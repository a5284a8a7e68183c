"""Time an RGB array to final detections, beside Ultralytics running YOLO26n and YOLO11n as ONNX.

    python benchmarks/latency.py IMAGES PEER_INPUT_SIZE MODEL [INT8_MODEL] [--peers yolo26s]

Every session takes onnxruntime's default number of threads. muntin's bare session includes resizing and suppression,
and the peers' bare sessions do not.
"""

import argparse
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
from PIL import Image

import muntin
from muntin.io.images import find_images
from racing import PEER_NAMES, export_peer, import_ultralytics, time_interleaved

IMAGE_COUNT = 10
ROUND_COUNT = 8
CALLS_PER_ROUND = 20


def create_peer_input(image: Image.Image, input_size: int) -> np.ndarray:
    """Return `image` as a float32 array [1, 3, `input_size`, `input_size`], from 0 to 1."""
    pixels = np.float32(image.resize((input_size, input_size)))
    return pixels.transpose(2, 0, 1)[None].copy() / 255


def quantise_peer(model_path: Path, calibration_inputs: list[np.ndarray]) -> Path:
    """Apply onnxruntime's static quantisation with muntin's number formats, and return the INT8 file's path."""
    from onnxruntime.quantization import QuantType, quantize_static

    feeds = iter([{"images": array} for array in calibration_inputs])
    output_path = model_path.with_suffix(".int8.onnx")
    quantize_static(
        model_path,
        output_path,
        SimpleNamespace(get_next=lambda: next(feeds, None)),
        op_types_to_quantize=["Conv", "Sigmoid", "Mul", "Add", "Concat", "MaxPool", "Resize", "Split"],
        per_channel=True,
        reduce_range=True,
        activation_type=QuantType.QUInt8,
    )
    return output_path


def bind_inputs(function: Callable[[np.ndarray], object], inputs: list[np.ndarray]) -> Callable[[], object]:
    """Return a function that calls `function` on the next of `inputs`, cyclically."""
    input_iterator = cycle(inputs)
    return lambda: function(next(input_iterator))


def bind_session(model_path: Path, input_name: str, inputs: list[np.ndarray]) -> Callable[[], object]:
    """Return a function that runs a bare onnxruntime session of `model_path` on the next of `inputs`."""
    import onnxruntime

    onnxruntime.set_default_logger_severity(3)
    session = onnxruntime.InferenceSession(model_path)
    return bind_inputs(lambda array: session.run(None, {input_name: array}), inputs)


def compare_latencies(
    images_path: Path, peer_input_size: int, model_paths: list[Path], peer_names: list[str], directory: Path
) -> None:
    """Print the end-to-end and the bare session's latency of each model and peer.

    `model_paths` has muntin's float file, and optionally its INT8 file, in which case the peers are quantised too.
    The peers are exported to `directory`.
    """
    images = [Image.open(path).convert("RGB") for path in islice(find_images([images_path]), IMAGE_COUNT)]
    arrays = [np.asarray(image) for image in images]
    peer_inputs = [create_peer_input(image, peer_input_size) for image in images]
    functions = {}
    for name, path in zip(["muntin", "muntin INT8"], model_paths, strict=False):
        functions[name, "end to end"] = bind_inputs(muntin.load(path), arrays)
        functions[name, "session"] = bind_session(path, "image", arrays)
    for peer_name in peer_names:
        peer_paths = {peer_name: export_peer(peer_name, peer_input_size, directory)}
        if len(model_paths) > 1:
            peer_paths[f"{peer_name} INT8"] = quantise_peer(peer_paths[peer_name], peer_inputs)
        for name, path in peer_paths.items():
            peer = import_ultralytics(directory).YOLO(path, task="obb" if "-obb" in peer_name else "detect")
            functions[name, "end to end"] = bind_inputs(partial(peer, imgsz=peer_input_size, verbose=False), arrays)
            functions[name, "session"] = bind_session(path, "images", peer_inputs)

    latencies = time_interleaved(functions, ROUND_COUNT, CALLS_PER_ROUND)
    min_peer_latency = min(latencies[name, "end to end"] for name in peer_names)
    for name in dict.fromkeys(name for name, _ in latencies):
        latency = latencies[name, "end to end"]
        session_latency = latencies[name, "session"]
        speedup = min_peer_latency / latency
        print(f"{name}: {latency:.2f} ms, bare {session_latency:.2f} ms, {speedup:.2f}x the faster float peer")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("peer_input_size", type=int)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--peers", nargs="+", default=PEER_NAMES)
    options = parser.parse_args()
    with TemporaryDirectory() as directory:
        compare_latencies(options.images, options.peer_input_size, options.models, options.peers, Path(directory))


if __name__ == "__main__":
    main()
