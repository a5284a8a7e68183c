"""Predicting on a Ray cluster. Workers write no output, so a retried task cannot duplicate a row."""

import logging
import math
import socket
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import NodeDiedError, OutOfMemoryError, RayError, WorkerCrashedError

from muntin.inference.batch_rows import FileRows, create_error_row, predict_file
from muntin.inference.errors import ClusterError
from muntin.inference.loop import run_inference
from muntin.inference.model import Model
from muntin.utils.errors import InvalidArgumentError

_MAX_IMAGES_PER_TASK = 256
_TASKS_PER_CORE = 8
_MAX_ATTEMPTS_PER_IMAGE = 3
_CONNECT_TIMEOUT_SECONDS = 10
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "[::1]")  # Ray replaces these with this node's network address.


@contextmanager
def connect_to_cluster(address: str | None) -> Iterator[None]:
    """Join the cluster at `address`, "HOST:PORT" or "auto", unless the caller has already initialised Ray."""
    if address is None or ray.is_initialized():
        yield
        return
    if any("\udc80" <= character <= "\udcff" for character in "".join(sys.argv)):
        raise InvalidArgumentError(
            "Ray cannot take a file name that is not UTF-8 on the command line. Pass its directory instead.",
            parameter="inputs",
        )
    try:
        if address != "auto":
            _probe_head_node(address)
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, OverflowError, RuntimeError, RayError) as error:
        raise ClusterError(f"Cannot join a Ray cluster at {address}: {error}") from error
    try:
        yield
    finally:
        ray.shutdown()


def _probe_head_node(address: str) -> None:
    """Raise `OSError` unless `address` accepts a connection. `ray.init` itself would retry for minutes."""
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not port.isdecimal():
        message = f"--address must be the head node's HOST:PORT, or `auto`, got {address}."
        raise InvalidArgumentError(message, parameter="address")
    host = ray.util.get_node_ip_address() if host in _LOOPBACK_HOSTS else host.strip("[]")
    socket.create_connection((host, int(port)), _CONNECT_TIMEOUT_SECONDS).close()


def predict_on_cluster(
    model_content: bytes, image_paths: list[Path], min_score: float | None, workers: int | None, provider: str
) -> Iterator[FileRows]:
    """Yield the rows of each of `image_paths` in order, predicted in blocks on the connected cluster.

    Args:
        model_content: The bytes of the ONNX file, which are sent to the workers.
        image_paths: Every node must see the files at these paths.
        min_score: Replaces the thresholds that the model stores.
        workers: The maximum number of concurrent tasks. By default every core is used.
        provider: The execution provider. With cuda or tensorrt, each task reserves one GPU.
    """
    needs_gpu = provider.lower().startswith(("cuda", "tensorrt"))
    resources = ray.cluster_resources()
    if needs_gpu and not resources.get("GPU"):  # The tasks would never be scheduled.
        raise ClusterError(f"--provider {provider} needs a GPU, and the Ray cluster has none.")
    core_count = workers or int(resources.get("CPU", 1))
    max_pending_count = workers or 2 * core_count
    block_size = min(_MAX_IMAGES_PER_TASK, math.ceil(len(image_paths) / (_TASKS_PER_CORE * core_count)))
    remote_function = ray.remote(_predict_block).options(num_gpus=int(needs_gpu), max_retries=0)
    model_reference = ray.put(model_content)

    def submit_block(block: list[Path]) -> Any:
        return remote_function.remote(model_reference, block, Path.cwd(), min_score, provider)

    def collect_rows(block: list[Path], future: Any, attempt: int = 1) -> list[FileRows]:
        """Wait for the `future` of `block`. If its worker dies, bisect `block` to isolate the image at fault."""
        try:
            return list(ray.get(future))
        except WorkerCrashedError, OutOfMemoryError, NodeDiedError:
            if len(block) > 1:
                first_half, second_half = block[: len(block) // 2], block[len(block) // 2 :]
                first_rows = collect_rows(first_half, submit_block(first_half))
                return first_rows + collect_rows(second_half, submit_block(second_half))
            if attempt < _MAX_ATTEMPTS_PER_IMAGE:
                return collect_rows(block, submit_block(block), attempt + 1)
            message = f"{block[0]}: its worker died {attempt} times, perhaps for lack of memory."
            return [create_error_row(block[0], message)]
        except RayError as error:
            cause = str(error).strip().splitlines()[-1]
            raise ClusterError(f"A Ray task failed: {cause}\nEvery node needs this version of muntin.") from error

    pending_tasks: deque[tuple[list[Path], Any]] = deque()
    for start in range(0, len(image_paths), block_size):
        block = image_paths[start : start + block_size]
        pending_tasks.append((block, submit_block(block)))
        if len(pending_tasks) >= max_pending_count:
            yield from collect_rows(*pending_tasks.popleft())
    while pending_tasks:
        yield from collect_rows(*pending_tasks.popleft())


def _predict_block(
    model_content: bytes, image_paths: list[Path], working_directory: Path, min_score: float | None, provider: str
) -> list[FileRows]:
    """Return the rows of each of `image_paths`. This is the Ray task, and it runs on one thread."""
    model = Model(model_content, "the model", threads=1, provider=provider)
    file_rows = run_inference(
        lambda path: predict_file(model, path, min_score, working_directory), image_paths, worker_count=0
    )
    return list(file_rows)
