"""The server's Prometheus metrics."""

import time
from http import HTTPStatus

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class PrometheusMetrics:
    """The metrics of one server, in a registry of their own."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.request_count = Counter(
            "muntin_requests", "Requests to /predict, by status.", ["status"], registry=self.registry
        )
        self.request_seconds = Histogram(
            "muntin_request_seconds", "From a request to its detections.", registry=self.registry
        )
        self.requests_in_flight = Gauge(
            "muntin_requests_in_flight", "Requests being read, queued or run.", registry=self.registry
        )
        self.detection_count = Counter(
            "muntin_detections", "Objects detected, by class.", ["label"], registry=self.registry
        )

    def instrument_app(self, app: ASGIApp) -> ASGIApp:
        """Wrap `app` to count and time its responses to /predict, including those of its own middleware."""

        async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
            start_time = time.perf_counter()

            async def record_and_send(message: Message) -> None:
                if message["type"] == "http.response.start":
                    self.request_count.labels(message["status"]).inc()
                    if message["status"] == HTTPStatus.OK:
                        self.request_seconds.observe(time.perf_counter() - start_time)
                await send(message)

            await app(scope, receive, record_and_send if scope.get("path") == "/predict" else send)

        return handle_request
