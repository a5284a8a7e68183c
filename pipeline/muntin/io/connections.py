"""Connecting to an RTSP or HTTP URL, and distinguishing a live stream from a recording."""

import socket
import ssl
from contextlib import suppress
from urllib.parse import urlsplit

from muntin.io.video import ALLOWED_CONTAINERS
from muntin.io.video_errors import TlsCertificateError, TlsHandshakeError, UnreadableVideoError
from muntin.io.video_sources import VideoSource
from muntin.utils.errors import report_missing_extra

with report_missing_extra("Video"):
    import av
    from av.container import InputContainer

_TIMEOUT_SECONDS = 10.0
_CONTAINER_OPTIONS = {
    "format_whitelist": f"{ALLOWED_CONTAINERS},mpjpeg,rtsp",
    "protocol_whitelist": "http,https,httpproxy,rtp,tcp,tls,udp",  # A server cannot make FFmpeg open a local file.
    "analyzeduration": "500000",  # In microseconds, all of which add to the latency.
}
_TLS_PORTS = {"https": 443, "rtsps": 322}
_PLACEHOLDER_LENGTHS = {2**31 - 1, 2**32 - 1, 2**63 - 1}  # Live servers send these to clients that need a length.
_FRAGMENTED_MP4_BRANDS = ("iso5", "iso6", "dash", "cmfc", "piff")


def connect_to_stream(source: VideoSource) -> InputContainer:
    """Open the network stream `source`, and verify its certificate under TLS. A failure raises `av.FFmpegError`."""
    scheme = _get_scheme(source)
    options = dict(_CONTAINER_OPTIONS)
    if scheme.startswith("rtsp"):
        options["rtsp_flags"] = "prefer_tcp"
    if scheme in _TLS_PORTS:
        options["tls_verify"] = "1"
        if ca_file := ssl.get_default_verify_paths().cafile:
            options["ca_file"] = ca_file
    return av.open(source.address, container_options=options, timeout=_TIMEOUT_SECONDS)


def is_recording(container: InputContainer) -> bool:
    """Return whether the server states where `container` ends: in Content-Length, RTSP's range or a file header."""
    format_name = container.format.name
    if format_name == "rtsp":
        return bool(container.duration)
    if container.size and container.size not in _PLACEHOLDER_LENGTHS:
        return True
    if format_name.startswith("mov"):
        # A fragmented MP4 has a duration too, but only that of the fragments that have arrived.
        brands = container.metadata.get("major_brand", "") + container.metadata.get("compatible_brands", "")
        has_fragments = any(brand in brands for brand in _FRAGMENTED_MP4_BRANDS)
        return not has_fragments and any(stream.frames for stream in container.streams)
    return format_name.startswith(("matroska", "flv", "asf")) and bool(container.duration)


def is_live_stream(source: VideoSource) -> bool:
    """Connect to `source` once, and return whether it is live. A failure gives False, and recurs when it is read."""
    with suppress(av.FFmpegError), connect_to_stream(source) as container:
        return not is_recording(container)
    return False


def diagnose_connection_error(source: VideoSource, error: av.FFmpegError) -> UnreadableVideoError:
    """Return an error that states the cause of FFmpeg's `error` on `source`, without the URL.

    FFmpeg reports every TLS failure as an I/O error, so this repeats the handshake to find the cause.
    """
    prefix = "cannot be read as a stream:"
    scheme = _get_scheme(source)
    is_generic_io_error = isinstance(error, OSError) and not isinstance(error, ConnectionError | TimeoutError)
    if scheme in _TLS_PORTS and is_generic_io_error:
        try:
            _verify_certificate(source.address, _TLS_PORTS[scheme])
        except ssl.SSLCertVerificationError as tls_error:
            return TlsCertificateError(
                f"{prefix} the server's TLS certificate was rejected: {tls_error.verify_message.rstrip('.')}. "
                "To trust a self-signed certificate, set the environment variable SSL_CERT_FILE to its PEM file.",
                path=source.path,
            )
        except ssl.SSLError as tls_error:
            return TlsHandshakeError(
                f"{prefix} the TLS handshake failed ({tls_error.reason}). If the server has no TLS, use {scheme[:-1]}.",
                path=source.path,
            )
        except OSError, ValueError:
            pass  # The cause is not TLS, so FFmpeg's is reported.
    return UnreadableVideoError(f"{prefix} {error.strerror}.", path=source.path)


def _verify_certificate(url: str, default_port: int) -> None:
    """Perform a TLS handshake with the server of `url`, and raise `ssl.SSLError` if that fails."""
    parts = urlsplit(url)
    with socket.create_connection((parts.hostname, parts.port or default_port), _TIMEOUT_SECONDS) as connection:
        ssl.create_default_context().wrap_socket(connection, server_hostname=parts.hostname).close()


def _get_scheme(source: VideoSource) -> str:
    return source.address.partition(":")[0].lower()
