"""The errors that users see. Each message gives the location of the fault and the remedy.

Keyword arguments only set the attributes of the same names, so that callers need not parse a message.
"""

import copy
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any, Self

from muntin.utils.types import PathLike

_DEVELOPMENT_EXTRAS = {"bench", "dev"}
# The requirement that installs each module whose name differs from it.
_REQUIREMENTS_BY_MODULE = {"cv2": "opencv_python_headless", "starlette": "fastapi"}


class MuntinError(Exception):
    """An error in the user's input, which the command line prints without a traceback."""

    def with_prefix(self, prefix: str) -> Self:
        """Return a copy with the same type and attributes, whose message starts with `prefix`."""
        error = copy.copy(self)
        error.args = (f"{prefix}{self}",)
        return error

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle without a call of `__init__`, so that a subclass may have any constructor."""
        return _restore_error, (type(self), self.args), vars(self)


def _restore_error(error_type: type[MuntinError], arguments: tuple[Any, ...]) -> MuntinError:
    """Create an `error_type` whose `args` are `arguments`, without calling its `__init__`."""
    return error_type.__new__(error_type, *arguments)


class InvalidArgumentError(MuntinError):
    """An argument has an invalid type or value. `parameter` is its name in Python."""

    def __init__(self, message: str, *, parameter: str | None = None) -> None:
        super().__init__(message)
        self.parameter = parameter


class UnusedOptionError(InvalidArgumentError):
    """The options in `parameters` were given, but would have no effect. `parameter` is the first of them."""

    def __init__(self, message: str, *, parameters: Sequence[str]) -> None:
        super().__init__(message, parameter=parameters[0])
        self.parameters = tuple(parameters)


class UnknownNameError(MuntinError):
    """`name` is not among the `valid_names` of its `category`, such as "preset" or "class"."""

    def __init__(self, category: str, name: object, valid_names: Iterable[str]) -> None:
        self.category = category
        self.name = name
        self.valid_names = sorted(valid_names)
        super().__init__(format_unknown_name(category, name, self.valid_names))


class FileError(MuntinError):
    """The file or directory at `path` cannot be used."""

    def __init__(self, message: str, *, path: PathLike | None = None) -> None:
        super().__init__(message)
        self.path = path


class MissingFileError(FileError):
    """Nothing exists at `path`."""


class OutputExistsError(FileError):
    """Writing to `path` would replace an existing file or directory."""


class UnreadableImageError(FileError):
    """An image or a video cannot be decoded. `path` is None for one in memory."""


class InvalidModelError(FileError):
    """The file at `path` is not an exported model that this version can run."""


class InvalidRunError(FileError):
    """The directory at `path` is not a usable training run."""


class InvalidLabelsError(FileError):
    """The labels at `path` are invalid. `location` is a line number or a record within that file."""

    def __init__(self, message: str, *, path: PathLike | None = None, location: int | str | None = None) -> None:
        super().__init__(message, path=path)
        self.location = location


class InvalidPipelineError(MuntinError):
    """A pipeline is invalid at the dotted `key`. `location` is the file and line, or the option, that set it."""

    def __init__(self, message: str, *, key: str | None = None, location: str | None = None) -> None:
        super().__init__(message)
        self.key = key
        self.location = location


class IncompatibleStageError(InvalidPipelineError):
    """A stage cannot work with its wiring, the labels or the other stages."""


class PluginError(MuntinError):
    """The plugin or stage called `name` fails to load, or conflicts with another."""

    def __init__(self, message: str, *, name: str | None = None) -> None:
        super().__init__(message)
        self.name = name


class MissingPluginError(PluginError):
    """No loaded plugin provides `name`."""


class MissingExtraError(MuntinError):
    """An operation needs `module`, which only muntin's optional `extra` installs."""

    def __init__(self, message: str, *, extra: str | None = None, module: str | None = None) -> None:
        super().__init__(message)
        self.extra = extra
        self.module = module


class CheckFailedError(MuntinError):
    """The command completed, but its `result` fails a threshold that the user set."""

    def __init__(self, message: str, result: object = None) -> None:
        super().__init__(message)
        self.result = result


def format_unknown_name(category: str, name: object, valid_names: Iterable[str]) -> str:
    """Format a message that `name` is not a valid `category`, with the closest of `valid_names`."""
    choices = sorted(valid_names)
    message = f"unknown {category} '{name}'."
    if not choices:
        return f"{message} There are none to choose from."
    closest_name = get_close_matches(str(name), choices, n=1, cutoff=0)[0]
    return f"{message} Did you mean '{closest_name}'? Valid names: {', '.join(choices)}."


@contextmanager
def report_missing_extra(subject: str) -> Iterator[None]:
    """Convert a failed import of an optional dependency into a `MissingExtraError` that says `subject` needs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        module = str(error.name).partition(".")[0]
        extra = _find_extra(module)
        if extra is None:
            raise
        message = f"{subject} needs {module}. Install muntin with its [{extra}] extra, as the README shows."
        raise MissingExtraError(message, extra=extra, module=module) from error


def _find_extra(module: str) -> str | None:
    """Return the smallest extra in muntin's package metadata that installs `module`, or None if none is known to."""
    from importlib.metadata import PackageNotFoundError, requires  # Only a failed import should pay for loading it.

    try:
        requirements = requires("muntin") or []
    except PackageNotFoundError:  # A vendored or frozen copy has no metadata.
        return None
    requirements_by_extra = defaultdict(set)
    for requirement in requirements:
        match = re.match(r"""([\w.-]+).*extra == ['"]([\w-]+)""", requirement)
        if match and match[2] not in _DEVELOPMENT_EXTRAS:
            requirements_by_extra[match[2]].add(match[1].lower().replace("-", "_"))
    requirement_name = _REQUIREMENTS_BY_MODULE.get(module, module)
    extras = [extra for extra, names in requirements_by_extra.items() if requirement_name in names]
    return min(extras, key=lambda extra: len(requirements_by_extra[extra]), default=None)
