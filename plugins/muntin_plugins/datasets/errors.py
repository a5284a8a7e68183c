"""The errors of the built-in readers. Each has the `path` of the file and, where it is known, a `location` in it."""

from muntin.data import LabelFileError


class NoLabelFilesError(LabelFileError):
    """A directory contains no file in the reader's format."""


class LabelSyntaxError(LabelFileError):
    """A file cannot be parsed as JSON, XML, YAML, CSV or HDF5."""


class LabelSchemaError(LabelFileError):
    """A file parses, but its header or its top-level structure does not match the format."""


class UnsafeLabelFileError(LabelFileError):
    """Reading a file could execute code or exhaust the memory."""


class AmbiguousLabelsError(LabelFileError):
    """The labels have several interpretations, and the user must choose one."""
