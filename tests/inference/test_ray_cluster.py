"""`muntin batch` on Ray. All tests share one cluster, which listens only on loopback."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import pytest

import muntin
from support.paths import MUNTIN_COMMAND
from support.predictions import load_shared_model, parse_json_lines

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not Path("/proc/net").exists(), reason="it looks for Ray's processes in /proc"),
]

# By default Ray listens on the network, and its usage server queries the cloud's metadata service even when reporting
# is off. `ray.init` has no argument for either. The head process then executes each line of its standard input.
HEAD_SCRIPT = """
import sys
from unittest.mock import patch
import muntin, ray
with patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False), patch("ray._private.node.Node.start_api_server"):
    ray.init("local", num_cpus=2, num_gpus=0, include_dashboard=False, log_to_driver=False)
print(ray.get_runtime_context().gcs_address, flush=True)
for expression in sys.stdin:
    try:
        print(eval(expression), flush=True)
    except muntin.MuntinError as error:
        print(type(error).__name__, repr(str(error)), flush=True)
ray.shutdown()
"""
JOB_TIMEOUT_SECONDS = 300


class Cluster(NamedTuple):
    head_process: subprocess.Popen
    address: str
    working_directory: Path

    def evaluate(self, expression):
        """Evaluate `expression` in the process that called `ray.init`, and return its value or its error as text."""
        print(expression, file=self.head_process.stdin, flush=True)
        return self.head_process.stdout.readline().strip()

    def list_processes(self):
        """Return the command line of each of this cluster's processes, by process id."""
        command_lines = {}
        for directory in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if (directory / "cwd").resolve() == self.working_directory:
                    command_lines[int(directory.name)] = (directory / "cmdline").read_text()
        return command_lines

    def find_readers(self, path):
        """Return the process ids of this cluster's workers that have `path` open."""
        pids = set()
        for pid, command_line in self.list_processes().items():
            with suppress(OSError):
                if command_line.startswith("ray::") and str(path) in list_open_files(pid):
                    pids.add(pid)
        return pids


def list_open_files(pid):
    targets = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            targets.append(str(link.readlink()))
    return targets


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    working_directory = tmp_path_factory.mktemp("cluster").resolve()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # The head and its clients stay on loopback.
        with subprocess.Popen(
            [sys.executable, "-c", HEAD_SCRIPT], cwd=working_directory, text=True, **pipes
        ) as process:
            yield Cluster(process, process.stdout.readline().strip(), working_directory)


@contextmanager
def open_blocking_image(path):
    """Create a pipe at `path` that never delivers data, so that a worker which reads it blocks until it is killed."""
    os.mkfifo(path)
    descriptor = os.open(path, os.O_RDWR)
    try:
        yield path.resolve()
    finally:
        os.close(descriptor)


def test_cluster_listens_only_on_loopback_and_starts_no_usage_server(cluster):
    command_lines = cluster.list_processes()
    open_files = set()
    for pid in command_lines:
        open_files.update(list_open_files(pid))
    listening_addresses = set()
    for table_path in Path("/proc/net").glob("tcp*"):
        for row in map(str.split, table_path.read_text().splitlines()[1:]):
            local_address, state, inode = row[1], row[3], row[9]
            if state == "0A" and f"socket:[{inode}]" in open_files:
                listening_addresses.add(local_address.partition(":")[0])
    assert listening_addresses
    assert all(address.endswith("0100007F") or address == f"{1 << 24:032X}" for address in listening_addresses)
    assert not any("UsageStatsHead" in command_line for command_line in command_lines.values())


def test_batch_uses_the_callers_ray_and_leaves_it_running(trained, blobs, cluster, tmp_path):
    output_path = tmp_path / "a.jsonl"
    arguments = f"{str(trained.model)!r}, {str(blobs.with_name('0.png'))!r}, out={str(output_path)!r}"
    assert cluster.evaluate(f"muntin.batch({arguments}, min_score=0)") == str(output_path)
    assert cluster.evaluate("ray.is_initialized() and 'muntin.inference.ray_cluster' in sys.modules") == "True"
    assert json.loads(output_path.read_text())["detections"]  # The image is blank, so `min_score` reached the worker.


def test_job_that_needs_a_missing_gpu_is_rejected(trained, blobs, cluster, tmp_path):
    arguments = f"{str(trained.model)!r}, {str(blobs.parent)!r}, out={str(tmp_path / 'a.jsonl')!r}"
    error = cluster.evaluate(f"muntin.batch({arguments}, provider='cuda')")
    assert error.startswith("ClusterError")
    assert "GPU" in error
    assert list(tmp_path.iterdir()) == []


def test_killed_workers_lose_and_duplicate_no_row(trained, blobs, cluster, tmp_path):
    """Two pipes stand for images: one kills a worker once and then becomes readable, and one kills every worker."""
    results = list(muntin.predict(load_shared_model(trained.model), blobs.parent))[:20]
    paths = [path for path, _ in results]
    expected_rows = [json.loads(detections.to_json_line(path)) for path, detections in results]
    output_path = tmp_path / "a.jsonl"
    killed_pids = set()
    with (
        open_blocking_image(tmp_path / "transient.png") as transient_path,
        open_blocking_image(tmp_path / "fatal.png") as fatal_path,
    ):
        # Blocks hold two images, and each pipe is second in its block, so a finished image is computed again.
        inputs = [*paths[:5], transient_path, *paths[5:14], fatal_path, *paths[14:]]
        command = [*MUNTIN_COMMAND, "batch", trained.model, *inputs, "--address", cluster.address, "--out", output_path]
        deadline = time.monotonic() + JOB_TIMEOUT_SECONDS
        with subprocess.Popen(command) as job:
            while job.poll() is None and time.monotonic() < deadline:
                time.sleep(0.2)
                blocked_pids = cluster.find_readers(transient_path) if transient_path.is_fifo() else set()
                if blocked_pids:
                    transient_path.unlink()
                    transient_path.write_bytes(paths[1].read_bytes())
                for pid in (blocked_pids | cluster.find_readers(fatal_path)) - killed_pids:
                    os.kill(pid, signal.SIGKILL)
                    killed_pids.add(pid)
            job.kill()
    assert job.returncode == 1
    assert len(killed_pids) == 5  # One for each pipe's block, and three for the fatal image alone.
    rows = parse_json_lines(output_path.read_text())
    error_row = rows.pop(15)
    assert (error_row["image"], error_row["detections"]) == (str(fatal_path), None)
    assert " 3 " in error_row["error"]
    assert rows.pop(5) == expected_rows[1] | {"image": str(transient_path)}
    assert rows == expected_rows
