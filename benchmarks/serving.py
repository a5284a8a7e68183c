"""Compare `muntin serve` under 8 clients with `muntin predict` on a directory, and record the server's memory.

    python benchmarks/serving.py MODEL IMAGES [REQUESTS]

The clients share the machine with the server. Every response is compared with the output of `predict`.
"""

import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import cycle, islice
from pathlib import Path

import muntin
from muntin.io.images import find_images
from racing import MUNTIN_COMMAND

CLIENT_COUNT = 8
ROUND_COUNT = 10
DEFAULT_REQUEST_COUNT = 20_000


@contextmanager
def run_server(model: Path, *options: object, **popen_options) -> Iterator[tuple[subprocess.Popen, int]]:
    """Run `muntin serve` with `options` on a free port during the block, and yield its process and the port."""
    command = [*MUNTIN_COMMAND, "serve", str(model), "--port", "0", *map(str, options)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **popen_options) as process:
        try:
            first_line = process.stderr.readline()
            yield process, int(re.search(r"http://127\.0\.0\.1:(\d+)", first_line)[1])
        finally:
            process.kill()


def post_concurrently(port: int, bodies: list[bytes]) -> list[bytes]:
    """Post each of `bodies` to /predict from concurrent clients, and return the response bodies in the same order.

    Each client keeps its connection open, and sends its next request when it has read the previous response.
    """
    responses = [b""] * len(bodies)
    pending_requests = enumerate(bodies)

    def run_client() -> None:
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            for index, body in pending_requests:
                connection.request("POST", "/predict", body)
                responses[index] = connection.getresponse().read()

    with ThreadPoolExecutor(CLIENT_COUNT) as pool:
        futures = [pool.submit(run_client) for _ in range(CLIENT_COUNT)]
    for future in futures:
        future.result()
    return responses


def read_resident_megabytes(process: subprocess.Popen) -> float:
    """Return the current resident memory of `process`, in megabytes."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmRSS:\s+(\d+)", status)[1]) / 1000


def main(model_path: Path, images_path: Path, request_count: int) -> None:
    image_paths = list(islice(cycle(find_images([images_path])), request_count // ROUND_COUNT))
    request_bodies = [path.read_bytes() for path in image_paths]
    total_seconds = {"predict": 0.0, "serve": 0.0}
    megabytes_by_round = []
    mismatch_count = 0
    with run_server(model_path) as (process, port):
        for _ in range(ROUND_COUNT):
            start_time = time.perf_counter()
            predictions = muntin.predict(model_path, *image_paths)
            expected_responses = [detections.to_json_line("upload").encode() for _, detections in predictions]
            total_seconds["predict"] += time.perf_counter() - start_time

            start_time = time.perf_counter()
            responses = post_concurrently(port, request_bodies)
            total_seconds["serve"] += time.perf_counter() - start_time

            mismatch_count += sum(
                actual != expected for actual, expected in zip(responses, expected_responses, strict=True)
            )
            megabytes_by_round.append(round(read_resident_megabytes(process)))
    image_count = ROUND_COUNT * len(image_paths)
    record = {
        "images_per_second": {name: round(image_count / seconds) for name, seconds in total_seconds.items()},
        "share": round(total_seconds["predict"] / total_seconds["serve"], 2),
        "wrong": mismatch_count,
        "megabytes_by_round": megabytes_by_round,
    }
    print(json.dumps(record))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]) if len(sys.argv) > 3 else DEFAULT_REQUEST_COUNT)
