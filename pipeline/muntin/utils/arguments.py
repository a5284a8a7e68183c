"""Validation of the public functions' arguments."""

import inspect
from collections.abc import Callable
from functools import wraps
from numbers import Integral, Real
from types import UnionType
from typing import Annotated, Any, ForwardRef, Union, get_args, get_origin

from muntin.utils.errors import InvalidArgumentError, UnusedOptionError

# What `isinstance` accepts for each annotation, so that NumPy scalars and lists pass.
_ACCEPTED_TYPES: dict[object, Any] = {int: Integral, float: Real, tuple: (tuple, list), Any: object}


def validate_argument_types(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `function` so that an argument that does not match its annotation raises `InvalidArgumentError`.

    The message names the argument's type and not its value, which may be a megabyte of pixels. pydantic's
    `validate_call` does not suit: it must import every annotated class, which would load torch for `Run`, and it
    either rejects NumPy integers or converts the string "3".
    """
    signature = inspect.signature(function)
    function_name = function.__qualname__.removesuffix(".__init__")

    @wraps(function)
    def call_validated(*arguments: Any, **options: Any) -> Any:
        for name, argument in signature.bind(*arguments, **options).arguments.items():
            parameter = signature.parameters[name]
            values = argument if parameter.kind is parameter.VAR_POSITIONAL else [argument]
            for value in values:
                _check_type(value, parameter, function_name)
        return function(*arguments, **options)

    return call_validated


def reject_unused_options(reason: str, **options: object) -> None:
    """Raise `UnusedOptionError` if any of `options` was given, because it would be ignored.

    Args:
        reason: Completes the sentence "--name has no effect", such as "without --report".
        options: The values by parameter name. None, False and an empty collection count as not given. Pass
            `value != default` for any other default.
    """
    names = [name for name, value in options.items() if _is_given(value)]
    if names:
        flags = " and ".join(f"--{name.replace('_', '-')}" for name in names)
        verb = "has" if len(names) == 1 else "have"
        raise UnusedOptionError(f"{flags} {verb} no effect {reason}.", parameters=names)


def _is_given(value: object) -> bool:
    """Return whether an option's `value` is other than None, False or an empty collection."""
    is_empty = isinstance(value, tuple | list | dict) and not value
    return not (value is None or value is False or is_empty)


def _check_type(value: object, parameter: inspect.Parameter, function_name: str) -> None:
    """Raise `InvalidArgumentError` unless `value` matches the annotation of `parameter`."""
    allowed_types = _list_allowed_types(parameter.annotation)
    if any(_is_instance(value, allowed_type) for allowed_type in allowed_types):
        return
    type_names = [getattr(allowed_type, "__name__", str(allowed_type)) for allowed_type in allowed_types]
    raise InvalidArgumentError(
        f"muntin.{function_name}: `{parameter.name}` must be {' or '.join(type_names)}, not {type(value).__name__}.",
        parameter=parameter.name,
    )


def _list_allowed_types(annotation: Any) -> list[Any]:
    """Flatten `annotation` into its classes. A forward reference gives the name of its class."""
    if annotation is inspect.Parameter.empty:  # Only `self` has no annotation.
        return [Any]
    if isinstance(annotation, ForwardRef):
        return [annotation.__forward_arg__]
    origin = get_origin(annotation)
    if origin is Annotated:
        return _list_allowed_types(get_args(annotation)[0])
    if origin in (Union, UnionType):
        allowed_types = []
        for member in get_args(annotation):
            allowed_types += _list_allowed_types(member)
        return allowed_types
    return [origin or annotation]


def _is_instance(value: object, allowed_type: Any) -> bool:
    """Return whether `value` is acceptable as `allowed_type`, which is a class or the name of one."""
    if isinstance(allowed_type, str):
        return any(base.__name__ == allowed_type for base in type(value).__mro__)
    if allowed_type is bool:  # Any non-empty string would be true, even `overwrite="no"`.
        return not isinstance(value, str)
    return isinstance(value, _ACCEPTED_TYPES.get(allowed_type, allowed_type))
