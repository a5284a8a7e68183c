"""Binding the server's socket, and running it until a signal."""

import ipaddress
import socket

import numpy as np
import uvicorn

from muntin.serving.routes import create_app
from muntin.serving.service import DetectionService
from muntin.utils.arguments import reject_unused_options
from muntin.utils.console import log_message
from muntin.utils.errors import InvalidArgumentError
from muntin.utils.signals import defer_stop_signals


def run_server(service: DetectionService, model_name: str, host: str, port: int, allow_anonymous: bool = False) -> None:
    """Serve `service` at `host` and `port` until SIGINT or SIGTERM, and then finish the accepted requests.

    A `host` other than loopback requires that `service` has a token, unless `allow_anonymous` is set.
    """
    address = _resolve_host(host)
    _check_access(host, address, service.token is not None, allow_anonymous)
    service.model(np.zeros((64, 64, 3), np.uint8))  # A model that cannot run should fail now, not in a request.
    server = uvicorn.Server(uvicorn.Config(create_app(service), log_level="warning", server_header=False, ws="none"))

    def request_exit() -> None:
        server.should_exit = True

    # After it has drained, uvicorn raises the signal again, which would turn a clean stop into a failure.
    with open_listener(address, port) as listener, defer_stop_signals(request_exit):
        bound_address, bound_port = listener.getsockname()[:2]
        url_host = f"[{bound_address}]" if ":" in bound_address else bound_address
        log_message(f"Serving {model_name} at http://{url_host}:{bound_port}")
        server.run([listener])


def open_listener(address: str, port: int) -> socket.socket:
    """Return a TCP socket that listens on the IPv4 or IPv6 `address` and on `port`."""
    try:
        listener = socket.create_server((address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    except (OSError, OverflowError) as error:
        message = f"Cannot listen on {address}, port {port}: {error}. Choose another --host or --port."
        raise InvalidArgumentError(message, parameter="port") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _resolve_host(host: str) -> str:
    """Resolve `host` to an IP address once, so that the address that is checked is the address that is bound."""
    if not host:  # A socket would bind every address.
        raise InvalidArgumentError("--host is empty. Pass 127.0.0.1, or 0.0.0.0 for every address.", parameter="host")
    try:
        return str(ipaddress.ip_address(host)) if ":" in host else socket.gethostbyname(host)
    except (OSError, ValueError) as error:
        message = f"Cannot listen on {host}: {error}. Choose another --host."
        raise InvalidArgumentError(message, parameter="host") from error


def _check_access(host: str, address: str, has_token: bool, allow_anonymous: bool) -> None:
    """Reject a non-loopback `address` without a token or `allow_anonymous`, and an `allow_anonymous` without effect."""
    if has_token:
        reject_unused_options("while --token or MUNTIN_TOKEN is set", allow_anonymous=allow_anonymous)
    elif ipaddress.ip_address(address).is_loopback:
        reject_unused_options(f"on the loopback host {host}, which needs no token", allow_anonymous=allow_anonymous)
    elif not allow_anonymous:
        raise InvalidArgumentError(
            f"--host {host} would let anyone who can reach this machine use the model. "
            "Set MUNTIN_TOKEN to require a token, or pass --allow-anonymous.",
            parameter="host",
        )
