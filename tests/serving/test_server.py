"""The server on a loopback socket: partial requests, overload, metrics, concurrency and shutdown."""

import json
import os
import signal
import socket
import threading
import time
from contextlib import ExitStack, contextmanager
from http.client import HTTPResponse

import httpx
import pytest
import uvicorn
from prometheus_client.parser import text_string_to_metric_families

import muntin
from muntin.serving.routes import create_app
from muntin.serving.server import open_listener
from muntin.serving.service import DetectionService, RequestLimits
from muntin.utils.errors import InvalidArgumentError
from serving import post_concurrently, read_resident_megabytes, run_server
from support.files import encode_image
from support.predictions import TWO_BLOB_IMAGE, load_shared_model
from support.structures import assert_same_detections

PNG = encode_image(TWO_BLOB_IMAGE)
PNG_LENGTH_HEADER = f"Content-Length: {len(PNG)}"
TIMEOUT_SECONDS = 30


def create_client(port, **options):
    return httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=TIMEOUT_SECONDS, **options)


@contextmanager
def run_in_thread(service):
    """Serve `service` on a free loopback port, and yield that port."""
    uvicorn_server = uvicorn.Server(uvicorn.Config(create_app(service), log_config=None, ws="none"))
    with open_listener("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=uvicorn_server.run, args=[[listener]])
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            uvicorn_server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def client(trained):
    """The client of a server that has one worker, one queue slot and a limit of 1 MB."""
    service = DetectionService(load_shared_model(trained.model), 1, RequestLimits(1, 1, 64), None)
    with run_in_thread(service) as port, create_client(port) as client:
        yield client


def start_request(client, headers=PNG_LENGTH_HEADER):
    """Send the `headers` of a request to /predict, and return its connection, on which the body is still to be sent."""
    connection = socket.create_connection(("127.0.0.1", client.base_url.port), TIMEOUT_SECONDS)
    connection.sendall(f"POST /predict HTTP/1.1\r\nHost: test\r\n{headers}\r\n\r\n".encode())
    return connection


def read_response(connection):
    response = HTTPResponse(connection)
    response.begin()
    return response.status, response.read()


def read_metrics(client):
    """Return each Prometheus sample's value by the tuple of its name and its label values."""
    values = {}
    for family in text_string_to_metric_families(client.get("/metrics").text):
        values.update({(sample.name, *sample.labels.values()): sample.value for sample in family.samples})
    return values


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def wait_for_requests_in_flight(client, request_count):
    wait_until(lambda: read_metrics(client)["muntin_requests_in_flight",] == request_count)


def test_chunked_body_is_accepted(client):
    chunked_response = client.post("/predict", content=iter([PNG[:100], PNG[100:]]))
    assert len(chunked_response.json()["detections"]) == 2
    assert chunked_response.json() == client.post("/predict", content=PNG).json()


def test_oversized_body_is_rejected_before_it_is_complete(client):
    with start_request(client, "Content-Length: 5000000000") as connection:
        assert read_response(connection)[0] == 413
    with start_request(client, "Transfer-Encoding: chunked") as connection:
        connection.sendall(b"%x\r\n%b\r\n" % (1_100_000, bytes(1_100_000)))
        assert read_response(connection)[0] == 413


def test_overload_gives_503_while_health_responds_and_slots_are_freed(client):
    initial_count = read_metrics(client).get(("muntin_requests_total", "503"), 0)
    with start_request(client) as first_connection, start_request(client):
        wait_for_requests_in_flight(client, 2)
        response = client.post("/predict", content=PNG)
        assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
        assert client.get("/health").json() == {"status": "ok"}
        first_connection.sendall(PNG)
        assert read_response(first_connection)[0] == 200
    wait_for_requests_in_flight(client, 0)
    assert read_metrics(client)["muntin_requests_total", "503"] == initial_count + 1


def test_metrics_count_requests_and_detections(client):
    client.post("/predict", content=PNG)
    before = read_metrics(client)
    client.post("/predict", content=PNG)
    after = read_metrics(client)
    keys = [("muntin_requests_total", "200"), ("muntin_detections_total", "鱼"), ("muntin_request_seconds_count",)]
    assert [after[key] - before[key] for key in keys] == [1, 1, 1]


@pytest.mark.parametrize(
    ("parameter", "value"),
    [("port", 99999), ("host", ""), ("token", ""), ("queue", -1), ("max_megabytes", 0), ("max_megapixels", 0)],
)
def test_invalid_option_is_rejected(trained, client, parameter, value):
    with pytest.raises(InvalidArgumentError) as raised:
        # The port is in use, so a missing check fails the test instead of starting a server.
        muntin.serve(trained.model, **{"port": client.base_url.port, parameter: value})
    assert raised.value.parameter == parameter


def test_port_in_use_is_rejected(trained, client):
    with pytest.raises(InvalidArgumentError, match=rf"127\.0\.0\.1.*{client.base_url.port}"):
        muntin.serve(trained.model, port=client.base_url.port)


def test_server_takes_its_token_from_the_environment_and_drains_on_sigterm(trained):
    expected = load_shared_model(trained.model)(TWO_BLOB_IMAGE).to_json()
    with (
        run_server(trained.model, env=os.environ | {"MUNTIN_TOKEN": "sesame"}) as (process, port),
        create_client(port, headers={"Authorization": "Bearer sesame"}) as client,
        ExitStack() as exit_stack,
    ):

        def is_port_closed():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) != 0

        assert client.get("/metadata", headers={"Authorization": "Bearer wrong"}).status_code == 401
        headers = f"{PNG_LENGTH_HEADER}\r\nAuthorization: Bearer sesame"
        connections = [exit_stack.enter_context(start_request(client, headers)) for _ in range(3)]
        wait_for_requests_in_flight(client, 3)
        process.send_signal(signal.SIGTERM)
        wait_until(is_port_closed)
        for connection in connections:
            connection.sendall(PNG)
            assert_same_detections(json.loads(read_response(connection)[1])["detections"], expected)
        assert (process.wait(TIMEOUT_SECONDS), process.stderr.read()) == (0, "")


@pytest.fixture(scope="module")
def requests_and_responses(trained, blobs):
    """The file of each blob image, and the response that is expected for it."""
    results = list(muntin.predict(load_shared_model(trained.model), blobs.parent))
    request_bodies = [path.read_bytes() for path, _ in results]
    return request_bodies, [detections.to_json_line("upload").encode() for _, detections in results]


def test_concurrent_clients_each_get_the_response_to_their_request(trained, requests_and_responses):
    request_bodies, expected_responses = requests_and_responses
    service = DetectionService(load_shared_model(trained.model), 2, RequestLimits(32, 1, 64), None)
    with run_in_thread(service) as port:
        assert post_concurrently(port, request_bodies * 2) == expected_responses * 2


@pytest.mark.slow
def test_memory_does_not_grow_over_8000_requests(trained, requests_and_responses):
    request_bodies, expected_responses = requests_and_responses
    round_count = 167
    with run_server(trained.model) as (process, port):
        post_concurrently(port, request_bodies * 5)
        initial_megabytes = read_resident_megabytes(process)
        assert post_concurrently(port, request_bodies * round_count) == expected_responses * round_count
        assert read_resident_megabytes(process) < initial_megabytes + 4  # That is 500 bytes for each request.
