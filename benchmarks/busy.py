"""Time training, prediction, serving and export on an idle machine, and with a busy process on every core.

    python benchmarks/busy.py RUN LABELS [JOB ...]

The training step is also timed on the idle machine with OpenMP's default settings, to show the cost of muntin's.
"""

import json
import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import muntin
from muntin.data.reading.loading import load_labels
from muntin.runs.directory import RunDirectory
from racing import MUNTIN_COMMAND, time_call
from serving import post_concurrently, run_server

ROUND_COUNT = 3
STEP_COUNT = 120
IMAGE_COUNT = 600
OPENMP_DEFAULTS = {"GOMP_SPINCOUNT": "300000", "OMP_PROC_BIND": "false"}
CLI_WITHOUT_EXPORT = """
import muntin
muntin.train  # It configures OpenMP, which must precede the import of torch.
import muntin.training.workflow
muntin.training.workflow.export_and_report = lambda *_: None
import muntin.__main__
"""


@contextmanager
def occupy_cores() -> Iterator[None]:
    """Run one spinning process for each CPU core during the block."""
    with ExitStack() as stack:
        for _ in range(os.process_cpu_count()):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(process.kill)
        yield


def time_command(*arguments: str | Path) -> float:
    """Return the seconds that `muntin` takes with `arguments`, in a new process."""
    return time_call(subprocess.run, [*MUNTIN_COMMAND, *arguments], capture_output=True, check=True)


def time_training_step(labels_path: Path, environment: dict[str, str]) -> float:
    """Return the mean seconds of a training step, in a process that has the additional variables `environment`."""
    with TemporaryDirectory() as run_directory:
        arguments = ["train", labels_path, "--steps", str(STEP_COUNT), "--out", run_directory]
        command = [sys.executable, "-c", CLI_WITHOUT_EXPORT, *arguments]
        subprocess.run(command, capture_output=True, check=True, env=os.environ | environment)
        lines = RunDirectory(run_directory).metrics_log_path.read_text().splitlines()
    _, first_record, *_, last_record = map(json.loads, lines)
    return (last_record["seconds"] - first_record["seconds"]) / (last_record["step"] - first_record["step"])


def report_job(name: str, time_job: Callable[[], float], labels_path: Path) -> None:
    """Print a JSON line with the seconds that `time_job` returns on an idle and a busy machine, and their ratio."""
    durations = defaultdict(list, idle=[], busy=[])
    for _ in range(ROUND_COUNT):
        durations["idle"].append(time_job())
        if name == "step":
            durations["idle_under_openmp_defaults"].append(time_training_step(labels_path, OPENMP_DEFAULTS))
        with occupy_cores():
            durations["busy"].append(time_job())
    record = {"job": name}
    for condition, seconds in durations.items():
        record[condition] = [round(value, 4) for value in seconds]
    record["ratio"] = round(median(durations["busy"]) / median(durations["idle"]), 2)
    print(json.dumps(record), flush=True)


def main(run: RunDirectory, labels_path: Path, job_names: list[str]) -> None:
    dataset = load_labels(labels_path, None, None)
    image_paths = [image.path for image in islice(cycle(dataset.images), IMAGE_COUNT)]
    model = muntin.load(run.model)
    request_bodies = [path.read_bytes() for path in image_paths]
    with run_server(run.model) as (_, port), TemporaryDirectory() as temporary_directory:
        export_path = Path(temporary_directory, "model.onnx")
        jobs = {
            "step": lambda: time_training_step(labels_path, {}),
            "predict": lambda: time_command("predict", run.model, *image_paths),
            "python": lambda: time_call(list, map(model, image_paths)) / IMAGE_COUNT,
            "serve": lambda: time_call(post_concurrently, port, request_bodies),
            "export": lambda: time_command("export", run.directory, "--out", export_path, "--overwrite"),
        }
        for name in job_names or jobs:
            report_job(name, jobs[name], labels_path)


if __name__ == "__main__":
    main(RunDirectory(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
