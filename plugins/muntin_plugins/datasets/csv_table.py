"""Parsing CSV files in the dialects that spreadsheets save."""

import csv
from collections.abc import Callable, Iterator
from io import StringIO
from itertools import islice
from pathlib import Path

from muntin.data import FORMULA_PREFIXES, head, read_text
from muntin_plugins.datasets.errors import LabelSchemaError, LabelSyntaxError
from muntin_plugins.datasets.parsing import parse_number

CSV_SUFFIXES = {".csv", ".tsv"}
_DELIMITERS = ",;\t|"
_HEADER_SEARCH_LINE_COUNT = 30
_HEADER_SEARCH_LENGTH = 2**20
_MAX_DELIMITERS_IN_MULTILINE_CELL = 3


def has_header(file: Path, is_header: Callable[[list[str]], bool]) -> bool:
    """Return whether one of the first rows of `file` satisfies `is_header`, with any supported delimiter."""
    return _find_delimiter(head(file), is_header) is not None


class CsvTable:
    """A CSV file whose delimiter is detected, and whose header may be below a title.

    Args:
        file: The file to read.
        is_header: Returns whether the cells of a row are the header.
        header_description: What the header must contain, for the error that is raised if no row is one.
    """

    def __init__(self, file: Path, is_header: Callable[[list[str]], bool], header_description: str) -> None:
        self.text = read_text(file)
        delimiter = _find_delimiter(self.text[:_HEADER_SEARCH_LENGTH], is_header)
        if delimiter is None:
            raise LabelSchemaError(file, f"has no header row with {header_description}.")
        self._file = file
        self._is_header = is_header
        self._delimiter = delimiter

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        """Yield the line number and the stripped cells of the header, and of each non-blank row below it."""
        reader = csv.reader(StringIO(self.text, None), delimiter=self._delimiter, skipinitialspace=True)
        has_seen_header = False
        line_number = 0
        try:
            for row in reader:
                first_line_number = line_number + 1
                line_number = reader.line_num
                if line_number > first_line_number and any(self._contains_rows(cell) for cell in row):
                    reason = "a quote is not closed, so the rows below it would be read as one cell. Close it."
                    raise LabelSyntaxError(self._file, reason, first_line_number)
                cells = [_unescape_cell(cell) for cell in row]
                if not any(cells):
                    continue
                has_seen_header = has_seen_header or self._is_header(cells)
                if has_seen_header:
                    yield line_number, cells
        except csv.Error as error:
            raise LabelSyntaxError(self._file, f"not valid CSV: {error}.", reader.line_num) from error

    def parse_number(self, cell: str, name: str) -> float:
        """Parse `cell` as a finite number, or raise a `ValueError` that refers to it as `name`."""
        if self._delimiter == ";":  # Spreadsheets use this delimiter in locales with a decimal comma.
            cell = cell.replace(",", ".")
        return parse_number(cell, name)

    def _contains_rows(self, cell: str) -> bool:
        """Return whether `cell` has a line break and so many delimiters that it must have absorbed other rows."""
        return "\n" in cell and cell.count(self._delimiter) > _MAX_DELIMITERS_IN_MULTILINE_CELL


def _unescape_cell(cell: str) -> str:
    """Strip the whitespace of `cell`, and the apostrophe that prevents its evaluation as a spreadsheet formula."""
    if cell[:1] == "'" and cell.startswith(FORMULA_PREFIXES, 1):
        cell = cell[1:]
    return cell.strip()


def _find_delimiter(text: str, is_header: Callable[[list[str]], bool]) -> str | None:
    """Return the first delimiter with which one of the first lines of `text` satisfies `is_header`."""
    for delimiter in _DELIMITERS:
        for line in islice(StringIO(text, None), _HEADER_SEARCH_LINE_COUNT):
            cells = [cell.strip(' "\n\t') for cell in line.split(delimiter)]
            if is_header(cells):
                return delimiter
    return None
