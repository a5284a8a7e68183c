"""Loopback servers that imitate network cameras and file servers."""

import socket
import struct
import threading
import time
from base64 import b64encode
from contextlib import contextmanager, suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from socketserver import StreamRequestHandler, ThreadingTCPServer

import av
import numpy as np
import pytest

from support.files import encode_image
from support.predictions import ONE_BLOB_IMAGE, TWO_BLOB_IMAGE

CAMERA_PASSWORD = "s3cr3t"


class _CameraHandler(StreamRequestHandler):
    """A connection that sends `server.frame_count` frames of `TWO_BLOB_IMAGE`, and then closes."""

    def handle(self):
        with suppress(ConnectionError):
            self.send_stream()

    def read_request(self):
        """Return the request line and the headers. The line is empty once the client has disconnected."""
        lines = list(iter(lambda: self.rfile.readline().decode().strip(), ""))
        request_line, *header_lines = lines or [""]
        return request_line, dict(line.split(": ", 1) for line in header_lines)


class MjpegHandler(_CameraHandler):
    """MJPEG over HTTP, with basic authentication."""

    scheme = "http"

    def send_stream(self):
        _, headers = self.read_request()
        if headers.get("Authorization") != "Basic " + b64encode(f"me:{CAMERA_PASSWORD}".encode()).decode():
            self.wfile.write(b'HTTP/1.0 401 No\r\nWWW-Authenticate: Basic realm="camera"\r\n\r\n')
            return
        self.server.connection_count += 1
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace;boundary=next\r\n\r\n")
        jpeg = encode_image(TWO_BLOB_IMAGE, "JPEG", quality=95)
        part = b"--next\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n" % (len(jpeg), jpeg)
        for _ in range(self.server.frame_count):
            self.wfile.write(part)
            time.sleep(0.01)


class RtspHandler(_CameraHandler):
    """An MPEG transport stream in RTP packets, interleaved in the RTSP connection."""

    scheme = "rtsp"

    def send_stream(self):
        description = "v=0\r\ns=camera\r\nt=0 0\r\nm=video 0 RTP/AVP 33\r\na=control:video\r\n"
        method = None
        while method != "PLAY":
            request_line, request_headers = self.read_request()
            if not request_line:
                return
            method = request_line.split()[0]
            body = description if method == "DESCRIBE" else ""
            lines = ["RTSP/1.0 200 OK", f"CSeq: {request_headers['CSeq']}", "Session: 1"]
            lines.append(f"Content-Length: {len(body)}")
            if method == "SETUP":
                lines.append("Transport: RTP/AVP/TCP;unicast;interleaved=0-1")
            self.wfile.write("\r\n".join([*lines, "", body]).encode())
        self.send_packets()

    def send_packets(self):
        content = BytesIO()
        with av.open(content, "w", "mpegts") as container:
            stream = container.add_stream("mpeg2video", 25, {"b": "4M"}, width=128, height=96)
            for _ in range(self.server.frame_count):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(np.asarray(TWO_BLOB_IMAGE), "rgb24")))
        content.seek(0)
        for number, payload in enumerate(iter(lambda: content.read(7 * 188), b"")):
            header = struct.pack(">cBHBBHII", b"$", 0, 12 + len(payload), 0x80, 33, number, number, 1)
            self.wfile.write(header + payload)
            time.sleep(0.01)


@contextmanager
def _run_in_thread(server):
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    try:
        yield server
    finally:
        server.shutdown()


@contextmanager
def serve_camera(handler_class, frame_count):
    """Run a camera that sends `frame_count` frames on each connection. Its `url` includes the password."""
    with ThreadingTCPServer(("127.0.0.1", 0), handler_class) as server:
        server.daemon_threads = True
        server.frame_count = frame_count
        server.connection_count = 0
        server.url = f"{handler_class.scheme}://me:{CAMERA_PASSWORD}@127.0.0.1:{server.server_address[1]}"
        with _run_in_thread(server):
            yield server


@contextmanager
def serve_content(content, content_length=None, tls_context=None):
    """Serve `content` without range requests. With no `content_length`, the response ends by a disconnect."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.request_count += 1
            with suppress(OSError):
                self.send_response(200)
                if content_length:
                    self.send_header("Content-Length", content_length)
                self.end_headers()
                self.wfile.write(content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)
        server.request_count = 0
        server.url = f"{'https' if tls_context else 'http'}://127.0.0.1:{server.server_port}"
        with _run_in_thread(server):
            yield server


@contextmanager
def expect_no_connection():
    """Yield "HOST:PORT" of a loopback listener, and fail if anything has connected to it by the end of the block."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"127.0.0.1:{listener.getsockname()[1]}"
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@cache
def encode_clip(container_format, movflags=None, frame_count=10, is_noisy=False):
    """Return an H.264 video of `ONE_BLOB_IMAGE`, or if `is_noisy` of random pixels, which do not compress."""
    generator = np.random.default_rng(0)
    buffer = BytesIO()
    with av.open(buffer, "w", container_format, options={"movflags": movflags} if movflags else {}) as container:
        stream = container.add_stream("h264", 10, {"preset": "ultrafast", "g": "5", "crf": "5"}, width=128, height=96)
        for _ in range(frame_count):
            pixels = generator.integers(0, 256, (96, 128, 3), np.uint8) if is_noisy else np.asarray(ONE_BLOB_IMAGE)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode(None))
    return buffer.getvalue()
