"""Downloading pretrained weights with a timeout, and describing the cause of a failure."""

import os
import shutil
from hashlib import file_digest
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import urlopen

from muntin_plugins.features.errors import ChecksumError, DownloadError, DownloadTimeoutError

TIMEOUT_SECONDS = 30.0
"""For the connection and for each read, so that a slow download that makes progress never times out."""


def download_file(url: str, destination: Path, expected_sha256: str, advice: str) -> None:
    """Download `url` to `destination` atomically, and check that its digest is `expected_sha256`.

    A failure leaves no file, and raises a `DownloadError` whose message has the URL, the cause and `advice`.
    """

    def format_failure(cause: str) -> str:
        return f"{url} cannot be fetched: {cause}. {advice}"

    if os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "on", "true", "yes"):
        raise DownloadError(format_failure("HF_HUB_OFFLINE is set, which forbids downloads"))
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".", suffix=".partial", dir=destination.parent) as directory:
            partial_path = Path(directory, destination.name)
            with urlopen(url, timeout=TIMEOUT_SECONDS) as response, partial_path.open("wb") as file:
                shutil.copyfileobj(response, file)
            actual_sha256 = compute_sha256(partial_path)
            if actual_sha256 != expected_sha256:
                cause = (
                    f"invalid hash: its {partial_path.stat().st_size} bytes have the SHA-256 {actual_sha256}, "
                    f"and {expected_sha256} is expected"
                )
                raise ChecksumError(format_failure(cause))
            partial_path.replace(destination)
    except (OSError, HTTPException) as error:
        error_type = DownloadTimeoutError if _is_timeout(error) else DownloadError
        raise error_type(format_failure(describe_download_error(error))) from error


def compute_sha256(path: Path) -> str:
    """Compute the hexadecimal SHA-256 digest of the file at `path`."""
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


def describe_download_error(error: BaseException) -> str:
    """Describe the root cause of `error` on one line, because HTTP clients wrap it in generic errors."""
    if _is_timeout(error):
        return "the server did not respond before the timeout"
    root_cause = _find_root_cause(error)
    message = " ".join(str(root_cause).split()).rstrip(".")
    return message or type(root_cause).__name__


def _is_timeout(error: BaseException) -> bool:
    root_cause = _find_root_cause(error)
    return isinstance(root_cause, TimeoutError) or isinstance(getattr(root_cause, "reason", None), TimeoutError)


def _find_root_cause(error: BaseException) -> BaseException:
    while error.__cause__ is not None:
        error = error.__cause__
    return error
