"""Parsing JSON, XML and numbers, with errors that give the file and the location."""

import glob
import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from pydantic import BaseModel, ConfigDict

from muntin.data import CHECKSUM_SUFFIX, Labels, Sheet, attribute_errors_to, read_text
from muntin_plugins.datasets.errors import LabelSyntaxError, UnsafeLabelFileError

_MAX_QUOTED_LENGTH = 40


class Record(BaseModel):
    """The base class of the schemas of label files."""

    # Ids only join records, and tools write them as numbers or as strings.
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False, str_strip_whitespace=True)


def validate_records[Schema: Record](
    schema: type[Schema], records: list[Any], location: str, labels: Labels, sheet: Sheet | None = None
) -> Iterator[Schema]:
    """Yield the `records` that match `schema`, and report each invalid one to `labels` as `location[index]`.

    An invalid record also excludes the image of `sheet`, if that is given.
    """
    for index, record in enumerate(records):
        try:
            yield schema.model_validate(record)
        except ValueError as error:
            labels.reject_record(error, f"{location}[{index}]", sheet)


def read_json(file: Path, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    """Parse the JSON in `file`. `object_hook` is that of `json.loads`."""
    text = read_text(file)
    with attribute_errors_to(file):
        try:
            return json.loads(text, object_hook=object_hook)
        except json.JSONDecodeError as error:
            raise LabelSyntaxError(file, f"not valid JSON: {error}.", error.lineno) from error


def read_xml(file: Path) -> Element:
    """Parse the XML in `file`, and return its root. A file that declares entities is rejected."""
    text = read_text(file)
    if "<!ENTITY" in text:
        raise UnsafeLabelFileError(file, "declares XML entities, which can expand without bound. Remove its DOCTYPE.")
    document = text.lstrip()  # The parser rejects whitespace before the XML declaration.
    try:
        return ElementTree.fromstring(document)
    except ElementTree.ParseError as error:
        line_number = text.count("\n", 0, len(text) - len(document)) + error.position[0]
        reason = str(error).partition(": line ")[0]
        raise LabelSyntaxError(file, f"not valid XML: {reason}, column {error.position[1]}.", line_number) from error
    except ValueError as error:
        raise LabelSyntaxError(file, f"not valid XML: {error}.") from error


def get_text(element: Element, xpath: str) -> str:
    """Return the stripped text of the first match of `xpath` under `element`, or "" if there is none."""
    return (element.findtext(xpath) or "").strip()


def parse_number(text: str | None, name: str) -> float:
    """Parse `text` as a finite number, or raise a `ValueError` that refers to it as `name`.

    A comma is read as the decimal separator, unless it could also be a thousands separator, as in "1,234".
    """
    if not text:
        raise ValueError(f"{name} is missing")
    try:
        value = float(text)
    except ValueError:
        value = _parse_decimal_comma(text, name)
    if not math.isfinite(value):
        raise ValueError(f"{name} is '{text[:_MAX_QUOTED_LENGTH]}', which is not a number")
    return value


def _parse_decimal_comma(text: str, name: str) -> float:
    """Parse `text` with a decimal comma. Return NaN if it is not a number, and raise if the comma is ambiguous."""
    integer_part, comma, fraction_part = text.strip().partition(",")
    if not comma:
        return math.nan
    if len(fraction_part) == 3 and 0 < len(integer_part.lstrip("-0")) <= 3:
        raise ValueError(
            f"{name} is '{text}', which may be {integer_part}.{fraction_part} or {integer_part}{fraction_part}. "
            "Write it without the comma"
        )
    try:
        return float(f"{integer_part}.{fraction_part}")
    except ValueError:
        return math.nan


def parse_image_size(width: str | None, height: str | None) -> tuple[int, int] | None:
    """Parse `width` and `height` as whole pixels. Return None if either is missing."""
    if not (width and height):
        return None
    return round(parse_number(width, "the width")), round(parse_number(height, "the height"))


def read_checksums(label_file: Path) -> str:
    """Read the checksums of model-labelled images from the sidecar files that a writer stored beside `label_file`."""
    sidecar_files = label_file.parent.glob(f"{glob.escape(label_file.stem)}*{CHECKSUM_SUFFIX}")
    return "\n".join(read_text(file) for file in sidecar_files)
