"""Graceful shutdown on Ctrl-C or SIGTERM."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def defer_stop_signals(on_signal: Callable[[], object] = lambda: None) -> Iterator[threading.Event]:
    """Yield an event that SIGINT and SIGTERM set instead of stopping the process, and call `on_signal` on each.

    It is for work that can only stop between steps.
    """
    stop_event = threading.Event()

    def handle_signal(*_: object) -> None:
        stop_event.set()
        on_signal()

    # Only the main thread receives signals, or may install handlers.
    is_main_thread = threading.current_thread() is threading.main_thread()
    signal_numbers = [signal.SIGINT, signal.SIGTERM] if is_main_thread else []
    previous_handlers = {number: signal.signal(number, handle_signal) for number in signal_numbers}
    try:
        yield stop_event
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
