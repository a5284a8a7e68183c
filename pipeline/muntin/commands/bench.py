from collections.abc import Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

from muntin.commands.options import ModelFile, Provider, Threads
from muntin.report.text import CommandResult, describe_benchmark
from muntin.utils.console import log_message
from muntin.utils.errors import InvalidArgumentError
from muntin.utils.types import PathLike

if TYPE_CHECKING:
    from muntin.inference.model import Model
    from muntin.io.images import Pixels

_MAX_IMAGES = 8
_MAX_SECONDS = 3600


def bench(
    model: ModelFile, *images: PathLike, seconds: float = 4.0, threads: Threads = None, provider: Provider = "cpu"
) -> dict[str, Any]:
    """Measure a model's latency and throughput on this machine, from RGB arrays to final detections.

    Args:
        images: Images to time it on, and directories of them. By default 640x480 noise.
        seconds: How long to measure: half with one image at a time, and half with one on each thread.
    """
    import numpy as np

    from muntin.inference.model import load, load_parallel_model
    from muntin.inference.session import resolve_thread_count
    from muntin.inference.timing import measure_latencies, measure_throughput

    if not 0 < seconds <= _MAX_SECONDS:
        message = f"--seconds must be above 0 and at most {_MAX_SECONDS}, got {seconds}."
        raise InvalidArgumentError(message, parameter="seconds")
    loaded_model = load(model, threads=threads, provider=provider)
    arrays = _read_images(loaded_model, images) or [np.random.default_rng(0).integers(0, 256, (480, 640, 3), np.uint8)]
    latencies = measure_latencies(loaded_model, arrays, seconds / 2)
    images_per_second = measure_throughput(load_parallel_model(model, threads, provider), arrays, seconds / 2)
    latency_percentiles = {
        f"p{percentile}": round(1000 * float(np.percentile(latencies, percentile)), 3) for percentile in (50, 90, 99)
    }
    metrics = {
        "provider": provider,
        "threads": resolve_thread_count(threads),
        "image_sizes": sorted({(pixels.shape[1], pixels.shape[0]) for pixels in arrays}),
        "calls": len(latencies),
        "latency_ms": latency_percentiles,
        "images_per_second": round(images_per_second, 2),
    }
    return CommandResult(metrics, describe_benchmark)


def _read_images(model: "Model", inputs: Sequence[PathLike]) -> list["Pixels"]:
    """Decode the first `_MAX_IMAGES` images or pages in `inputs`, with the read settings of `model`."""
    from muntin.io.images import find_images
    from muntin.io.stacks import read_pages

    paths = list(find_images(inputs))
    pages = chain.from_iterable(read_pages(path, *model.get_read_settings()) for path in paths)
    arrays = [page.pixels for page in islice(pages, _MAX_IMAGES)]
    if len(arrays) == _MAX_IMAGES:
        log_message(f"Timing the first {_MAX_IMAGES} images.")
    return arrays
