"""Parsing the start of a file, to detect its format.

Detection tolerates syntax errors, so that a damaged file still reaches its reader, which reports the error.
"""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import from_json

from muntin.data import head

_SHALLOW_PREFIX_LENGTH = 100  # A prefix of this length cannot exceed the recursion limit.
_SAMPLED_RECORD_COUNT = 10
_XML_COMMENT = re.compile(r"<!--.*?(-->|$)", re.DOTALL)
_XML_START_TAG = re.compile(r"<([A-Za-z_][\w.:-]*)")


class JsonPrefix(NamedTuple):
    """The parsed start of a JSON file."""

    value: Any
    """The content up to the first syntax error or the end of the prefix, or None if none of it parses."""
    is_complete: bool
    """Whether `value` is the whole document."""


def sniff_json(file: Path) -> JsonPrefix:
    """Parse as much as possible of the start of `file` as JSON."""
    text = head(file)
    try:
        return JsonPrefix(json.loads(text), is_complete=True)
    except (ValueError, RecursionError) as error:
        end = getattr(error, "pos", _SHALLOW_PREFIX_LENGTH)
    # A truncated string is reported at its opening quote. Keep the quote, or the string's key would be dropped.
    if text.startswith('"', end):
        end += 1
    try:
        return JsonPrefix(from_json(text[:end], allow_partial="trailing-strings"), is_complete=False)
    except ValueError:
        return JsonPrefix(None, is_complete=False)


def is_record_list(value: Any, *keys: str) -> bool:
    """Return whether `value` is a list whose first items include a dictionary with one of `keys`."""
    if not isinstance(value, list):
        return False
    return any(isinstance(item, dict) and item.keys() & keys for item in value[:_SAMPLED_RECORD_COUNT])


def sniff_xml_tags(file: Path) -> list[str]:
    """Return the tag names at the start of `file`, in document order. The first is that of the root."""
    return _XML_START_TAG.findall(_XML_COMMENT.sub("", head(file)))


def has_hdf5_signature(prefix: str) -> bool:
    """Return whether `prefix`, the result of `head`, starts with the magic bytes of HDF5."""
    return prefix[1:4] == "HDF"
