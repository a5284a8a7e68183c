"""Downloading a pretrained detector, from servers that the tests start on the loopback interface."""

import shutil
from functools import partial
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, HTTPServer, SimpleHTTPRequestHandler
from threading import Event, Thread

import pytest

from muntin.model import IMAGE_LEVEL
from muntin_plugins.features import downloads, onnx_detector
from muntin_plugins.features.errors import ChecksumError, DownloadError, DownloadTimeoutError
from support.detector_file import DETECTOR_PATH

OFFLINE_OPTION = "model.features.0.weights=FILE"


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr("torch.hub.get_dir", lambda: tmp_path / "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    return tmp_path / "cache"


@pytest.fixture
def start_server(monkeypatch):
    """A function that serves the release URL with a request handler class, until the test ends."""
    servers = []

    def start_server(handler):
        server = HTTPServer(("127.0.0.1", 0), handler)
        servers.append(server)
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(onnx_detector, "RELEASE_URL", f"http://127.0.0.1:{server.server_port}")

    yield start_server
    for server in servers:
        server.shutdown()
        server.server_close()


def get_weights_path(**settings):
    """Build the `onnx` stage for yolox_nano, and return the file that it read."""
    return onnx_detector.OnnxDetector([IMAGE_LEVEL], name="yolox_nano", **settings).files["weights"]


def test_download_is_verified_cached_and_repeated_if_damaged(tmp_path, monkeypatch, cache_directory, start_server):
    requested_paths = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requested_paths.append(self.path)

    shutil.copy(DETECTOR_PATH, tmp_path / "yolox_nano.onnx")
    start_server(partial(Handler, directory=tmp_path))
    actual_sha256 = sha256(DETECTOR_PATH.read_bytes()).hexdigest()
    with pytest.raises(ChecksumError, match=f"{actual_sha256}.*{OFFLINE_OPTION}"):
        get_weights_path()
    assert list(cache_directory.glob("*/*")) == []

    monkeypatch.setitem(onnx_detector.SHA256_BY_NAME, "yolox_nano", actual_sha256)
    cached_path = get_weights_path()
    assert get_weights_path() == cached_path
    assert get_weights_path(weights=DETECTOR_PATH) == DETECTOR_PATH
    assert len(requested_paths) == 2

    cached_path.write_bytes(b"damaged")
    assert get_weights_path().read_bytes() == DETECTOR_PATH.read_bytes()
    assert requested_paths == ["/yolox_nano.onnx"] * 3


@pytest.mark.parametrize(
    ("response", "timeout", "error_type", "detail"),
    [
        (b"", 0.1, DownloadTimeoutError, "timeout"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nstalled", 0.1, DownloadTimeoutError, "timeout"),
        (b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\n\r\n", 20, DownloadError, "503: Service"),
    ],
    ids=["no response", "stalled body", "HTTP error"],
)
def test_failed_download_names_its_cause_and_leaves_no_file(
    cache_directory, start_server, monkeypatch, response, timeout, error_type, detail
):
    finished = Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(response)
            finished.wait(30)

    start_server(Handler)
    monkeypatch.setattr(downloads, "TIMEOUT_SECONDS", timeout)
    with pytest.raises(DownloadError, match=f"yolox_nano.onnx.*{detail}.*{OFFLINE_OPTION}") as caught:
        get_weights_path()
    finished.set()
    assert caught.type is error_type
    assert list(cache_directory.glob("*/*")) == []


def test_offline_mode_is_named_as_the_cause(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(DownloadError, match="HF_HUB_OFFLINE"):
        get_weights_path()
