import os

from muntin.commands.options import ModelFile, Provider, Threads
from muntin.utils.errors import report_missing_extra


@report_missing_extra("muntin serve")
def serve(
    model: ModelFile,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    allow_anonymous: bool = False,
    queue: int = 32,
    max_megabytes: float = 32.0,
    max_megapixels: float = 64.0,
    threads: Threads = None,
    provider: Provider = "cpu",
) -> None:
    """Respond to POST /predict with the detections in an image, until Ctrl-C or SIGTERM.

    Args:
        host: The address to listen on. 0.0.0.0 opens it to the network, which requires a token.
        port: The port. 0 selects a free one.
        token: The bearer token that clients must send. MUNTIN_TOKEN keeps it out of the process list.
        allow_anonymous: Serve the network without a token.
        queue: How many requests may wait. Further ones get 503.
        max_megabytes: The largest request body.
        max_megapixels: The largest image.
    """
    from muntin.inference.model import load_parallel_model
    from muntin.serving.server import run_server
    from muntin.serving.service import DetectionService, RequestLimits

    limits = RequestLimits(queue, max_megabytes, max_megapixels)
    if token is None:
        token = os.environ.get("MUNTIN_TOKEN")
    loaded_model, worker_count = load_parallel_model(model, threads, provider)
    run_server(DetectionService(loaded_model, worker_count, limits, token), str(model), host, port, allow_anonymous)
