"""Messages and progress bars. Both go to standard error, which leaves standard output to results."""

import sys
from typing import TYPE_CHECKING, Any

from muntin.utils.urls import redact_credentials

if TYPE_CHECKING:
    from tqdm import tqdm

_TERMINAL_REFRESH_SECONDS = 0.2
_LOG_FILE_REFRESH_SECONDS = 10  # A log file keeps every update.


def log_message(message: str) -> None:
    """Print `message` to standard error, without the credentials of any URL in it."""
    print(redact_credentials(message), file=sys.stderr, flush=True)


def create_progress_bar(**options: Any) -> tqdm[Any]:
    """Create a tqdm bar with `options`, which refreshes less often if standard error is not a terminal."""
    from tqdm import tqdm  # Most commands show no bar, and should not wait for the import.

    refresh_seconds = _TERMINAL_REFRESH_SECONDS if sys.stderr.isatty() else _LOG_FILE_REFRESH_SECONDS
    return tqdm(mininterval=refresh_seconds, miniters=0, **options)
