"""Converting a function's parameters into command-line options."""

import inspect
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

from cyclopts import Parameter

from muntin.utils.errors import InvalidArgumentError


def _parse_number_list(
    text: str, parameter: str, number_type: type, separator: str = ",", count: int | None = None
) -> tuple[Any, ...]:
    """Parse the value `text` of the option `parameter` as `count` numbers, or as any number of them if that is None."""
    try:
        numbers = tuple(number_type(part) for part in text.lower().split(separator))
    except ValueError:
        numbers = ()
    if not numbers or count not in (None, len(numbers)):
        expected = f"{count} numbers" if count else "numbers"
        message = f"--{parameter.replace('_', '-')} must be {expected} with '{separator}' between them, got {text}."
        raise InvalidArgumentError(message, parameter=parameter)
    return numbers


NUMBER_LIST_PARSERS: dict[str, Callable[[str, str], object]] = {
    "crop": partial(_parse_number_list, number_type=int, count=4),
    "at": partial(_parse_number_list, number_type=int, count=2),
    "image_size": partial(_parse_number_list, number_type=int, separator="x", count=2),
    "bands": partial(_parse_number_list, number_type=int),
    "sizes": partial(_parse_number_list, number_type=float),
    "ratios": partial(_parse_number_list, number_type=float),
}
"""The parser of each parameter whose value is several numbers in one argument."""
_REPEATABLE_PARAMETERS = ("set", "fail_under", "classes")
_STRING_PARAMETERS = ("inputs", "pipeline")  # Beside paths, they take cameras and presets.
_FLAGS_BY_PARAMETER = {"pipeline": ["--pipeline", "-p"], "from_run": ["--from"], "int8": ["--int8"]}


def convert_to_cli_parameter(parameter: inspect.Parameter) -> inspect.Parameter:
    """Return `parameter` with a type that cyclopts can parse, its flags and help, and as positional or keyword only."""
    name = parameter.name
    settings: dict[str, Any] = {"name": _FLAGS_BY_PARAMETER.get(name)}
    annotation: Any = parameter.annotation
    if get_origin(annotation) is Annotated:
        annotation, settings["help"] = get_args(annotation)

    if name in _REPEATABLE_PARAMETERS:
        annotation = list[str]
    elif name in NUMBER_LIST_PARSERS or name in _STRING_PARAMETERS:
        annotation = str
    elif "PathLike" in str(annotation):
        annotation = Path
    default = None if parameter.default == () else parameter.default
    if default is None:
        annotation = annotation | None

    kind = parameter.kind
    if kind is parameter.POSITIONAL_OR_KEYWORD:
        is_option = name in NUMBER_LIST_PARSERS or name in _FLAGS_BY_PARAMETER
        kind = parameter.KEYWORD_ONLY if is_option else parameter.POSITIONAL_ONLY
    return parameter.replace(kind=kind, default=default, annotation=Annotated[annotation, Parameter(**settings)])
