"""The errors of run directories and their stored files."""

from muntin.utils.errors import FileError, InvalidRunError


class RunLockedError(FileError):
    """Another process is writing to the run directory `path`."""


class NotARunError(InvalidRunError):
    """The directory `path` was expected to hold a run, and does not."""


class DamagedRunError(InvalidRunError):
    """The run's file at `path` cannot be parsed, or contradicts its other files."""
