"""Finding, opening and formatting label files, for any reader or writer."""

import csv
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from io import StringIO
from itertools import islice
from pathlib import Path

from pydantic import ValidationError

from muntin.data.errors import LabelFileError
from muntin.io.directories import get_suffix, walk_directories
from muntin.utils.types import PathLike

FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
"""A spreadsheet evaluates a cell that starts with one of these, unless an apostrophe comes first."""
MAX_FILE_BYTES = 2 * 10**9
MAX_DEPTH = 6
"""The number of directory levels that are searched, including the given directory."""
TEXT_SUFFIXES = {".csv", ".json", ".jsonl", ".ndjson", ".tsv", ".txt", ".xml", ".yaml", ".yml"}

_HEAD_BYTES = 2**16
_XML_ENCODING = re.compile(rb"""<\?xml[^>]*encoding=["'](?!utf)([\w-]+)""", re.IGNORECASE)


def files_in(path: Path, suffixes: Collection[str], depth: int = MAX_DEPTH, each: int | None = None) -> Iterator[Path]:
    """Yield the files at or under `path` that have one of `suffixes`, shallowest first and then in name order.

    Args:
        path: A file or a directory.
        suffixes: In lower case, with the dot.
        depth: The number of directory levels to search, including `path`.
        each: The maximum number of files from one directory.
    """
    if not path.is_dir():
        if path.suffix.lower() in suffixes and path.is_file():
            yield path
        return
    for listing in walk_directories(path, depth):
        matching_names = (name for name in listing.file_names if get_suffix(name) in suffixes)
        for name in islice(matching_names, each):
            yield listing.path / name


def head(file: Path) -> str:
    """Return the first 64 KiB of `file` as text, to detect its format. Return "" if the file cannot be read."""
    try:
        with file.open("rb") as stream:
            content = stream.read(_HEAD_BYTES)
    except OSError:
        return ""
    return content.decode(json.detect_encoding(content), "replace")


def read_bytes(file: Path, max_bytes: int = MAX_FILE_BYTES) -> bytes:
    """Read `file`. Raise `LabelFileError` if that fails, or if it is larger than `max_bytes`."""
    try:
        with file.open("rb", buffering=0) as stream:
            if os.fstat(stream.fileno()).st_size > max_bytes:
                raise LabelFileError(file, f"is over the limit of {max_bytes / 1e6:,.0f} MB for such a file. Split it.")
            return stream.readall()
    except OSError as error:
        raise LabelFileError(file, f"cannot be read: {error.strerror}.") from error


def read_text(file: Path, max_bytes: int = MAX_FILE_BYTES) -> str:
    """Read `file` as UTF-8, UTF-16, UTF-32 or the encoding that its XML declaration names.

    Raises:
        LabelFileError: If it cannot be read or decoded, or is larger than `max_bytes`.
    """
    content = read_bytes(file, max_bytes)
    declaration = _XML_ENCODING.match(content)
    encoding = declaration[1].decode() if declaration else json.detect_encoding(content)
    try:
        return content.decode(encoding)
    except (UnicodeError, LookupError) as error:
        line_number = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise LabelFileError(file, f"is not {encoding.upper()} text. Save the file as UTF-8.", line_number) from error


@contextmanager
def attribute_errors_to(path: PathLike) -> Iterator[None]:
    """Convert a parser's `ValueError`, including pydantic's, into a `LabelFileError` for the labels at `path`."""
    try:
        yield
    except (ValueError, OverflowError) as error:
        raise LabelFileError(path, *_describe_error(error)) from error
    except RecursionError as error:
        raise LabelFileError(path, "is nested too deeply.") from error


def format_error_suffix(error: Exception) -> str:
    """Format `error` as ": reason." or, if it is pydantic's, as ": key: reason.", to follow a location in a message."""
    reason, key = _describe_error(error)
    return f": {reason}" if key is None else f": {key}: {reason}"


def format_csv_row(cells: Iterable[object]) -> str:
    """Format `cells` as a line of CSV. Text that a spreadsheet would evaluate as a formula gets an apostrophe."""
    escaped_cells = [
        f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_PREFIXES) else cell for cell in cells
    ]
    buffer = StringIO()
    csv.writer(buffer).writerow(escaped_cells)
    return buffer.getvalue().removesuffix("\r\n") + "\n"


def _describe_error(error: Exception) -> tuple[str, str | None]:
    """Return the reason of `error` as a sentence and, if it is pydantic's, the key of the first invalid value."""
    if not isinstance(error, ValidationError):
        return f"{str(error).rstrip('.')}.", None
    details = error.errors(include_input=False)[0]
    key = ""
    for part in details["loc"]:
        if isinstance(part, int):
            key += f"[{part}]"
        elif "[" not in part:  # Such a part names a member of a union type, and not a key.
            key += f".{part}"
    return f"{details['msg']}.", key.lstrip(".") or "top level"
