"""Time each command from a cold start, on a small and a large input.

    python benchmarks/commands.py RUN SMALL_LABELS LARGE_LABELS [COMMAND ...]

RUN is trained on the classes of both. Videos are made by panning over the first image, at 640x480 and at 1920x1080.
"""

import shutil
import subprocess
import sys
import time
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import av
from PIL import Image

from muntin.data.reading.loading import load_labels
from muntin.runs.directory import RunDirectory
from racing import MUNTIN_COMMAND

PAN_PIXELS = 200


class Workload(NamedTuple):
    """The size of the image directory and of the video that the commands get."""

    name: str
    image_count: int
    frame_size: tuple[int, int]
    frame_count: int


WORKLOADS = [Workload("small", 10, (640, 480), 30), Workload("large", 5000, (1920, 1080), 1000)]


def write_panning_video(video_path: Path, image_path: Path, frame_size: tuple[int, int], frame_count: int) -> None:
    """Write an H.264 video that pans left and right over the image at `image_path`, by one pixel a frame."""
    width, height = frame_size
    image = Image.open(image_path).convert("RGB").resize((width + PAN_PIXELS, height))
    with av.open(video_path, "w") as container:
        stream = container.add_stream("h264", 30, {"preset": "veryfast"}, width=width, height=height)
        for frame_index in range(frame_count):
            left = abs(frame_index % (2 * PAN_PIXELS) - PAN_PIXELS)
            frame = av.VideoFrame.from_image(image.crop((left, 0, left + width, height)))
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


def prepare_commands(run: RunDirectory, labels_path: Path, workload: Workload, directory: Path) -> dict[str, list]:
    """Write the inputs of `workload` to `directory`, and return the arguments of each command, by its label."""
    image_paths = [image.path for image in load_labels(labels_path, None, None).images]
    image_directory = directory / "images"
    image_directory.mkdir()
    for index, path in enumerate(islice(cycle(image_paths), workload.image_count)):
        shutil.copy(path, image_directory / f"{index:04}{path.suffix}")
    video_path = directory / "video.mp4"
    write_panning_video(video_path, image_paths[0], workload.frame_size, workload.frame_count)
    verified_paths = image_paths[: max(1, workload.image_count // 50)]
    export_arguments = ["export", run.directory, "--overwrite"]
    return {
        "check": ["check", labels_path],
        "convert": ["convert", labels_path, "--to", "yolo", "--out", directory / "yolo"],
        "anchors --fit": ["anchors", "--fit", labels_path],
        "train --steps 1": ["train", labels_path, "--steps", 1, "--out", directory / "run"],
        "export": [*export_arguments, "--out", directory / "float.onnx"],
        "export --int8": [*export_arguments, "--int8", "--data", labels_path, "--out", directory / "int8.onnx"],
        "verify": ["verify", run.directory, run.model, *verified_paths],
        "eval": ["eval", run.model, labels_path, "--split", "all", "--report", directory / "report.html"],
        "predict": ["predict", run.model, image_directory],
        "predict --draw": ["predict", run.model, image_directory, "--draw", directory / "drawn"],
        "batch": ["batch", run.model, image_directory, "--out", directory / "detections.parquet"],
        "predict VIDEO": ["predict", run.model, video_path],
        "predict VIDEO --track --draw": ["predict", run.model, video_path, "--track", "--draw", directory / "drawn"],
        "plugins": ["plugins"],
        "plugins new": ["plugins", "new", "mine", "--kind", "head"],
    }


def main(run: RunDirectory, labels_paths: list[Path], command_names: list[str]) -> None:
    for workload, labels_path in zip(WORKLOADS, labels_paths, strict=True):
        with TemporaryDirectory() as directory:
            for label, arguments in prepare_commands(run, labels_path, workload, Path(directory)).items():
                if command_names and arguments[0] not in command_names:
                    continue
                command = [*MUNTIN_COMMAND, *map(str, arguments)]
                start_time = time.perf_counter()
                process = subprocess.run(command, capture_output=True, cwd=directory, text=True)
                seconds = time.perf_counter() - start_time
                failure = f" FAILED: {process.stderr[-300:]}" if process.returncode else ""
                print(f"{workload.name}: {label}: {seconds:.1f} s{failure}", flush=True)


if __name__ == "__main__":
    run_directory, *paths = (Path(argument).resolve() for argument in sys.argv[1:4])
    main(RunDirectory(run_directory), paths, sys.argv[4:])
