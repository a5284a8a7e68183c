"""Deriving a stage's settings from its constructor.

The keyword-only parameters are settings, which the class docstring describes. The other parameters are wiring:
values that the core passes by name.
"""

import inspect
from collections.abc import Mapping
from functools import cache
from typing import Any

import docstring_parser
from pydantic import BaseModel, ConfigDict, Field, create_model

from muntin.utils.errors import PluginError, format_unknown_name


@cache
def build_settings_model(stage_class: type) -> type[BaseModel]:
    """Build the pydantic model that validates the settings of `stage_class` and gives their JSON Schema."""
    docstring = docstring_parser.parse(stage_class.__doc__ or "")
    descriptions = {entry.arg_name: " ".join((entry.description or "").split()) for entry in docstring.params}
    fields: dict[str, Any] = {}
    for name, parameter in _get_constructor_parameters(stage_class).items():
        if parameter.kind is not parameter.KEYWORD_ONLY:
            continue
        annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
        default = ... if parameter.default is parameter.empty else parameter.default
        fields[name] = (annotation, Field(default, description=descriptions.get(name)))
    config = ConfigDict(extra="forbid", allow_inf_nan=False)
    return create_model(stage_class.__name__, __config__=config, __doc__=docstring.short_description, **fields)


def construct_stage(stage_class: type, settings: Mapping[str, Any], wiring: Mapping[str, object]) -> Any:
    """Instantiate `stage_class` with the validated `settings`, and the entries of `wiring` that it names."""
    wiring_arguments = {}
    for name, parameter in _get_constructor_parameters(stage_class).items():
        if parameter.kind is not parameter.POSITIONAL_OR_KEYWORD:
            continue
        if name not in wiring:
            problem = format_unknown_name("wiring parameter", name, wiring)
            raise PluginError(f"{problem} Settings go after a `*`.", name=stage_class.__name__)
        wiring_arguments[name] = wiring[name]
    validated_settings = build_settings_model(stage_class).model_validate(settings)
    return stage_class(**wiring_arguments, **dict(validated_settings))


def _get_constructor_parameters(stage_class: type) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(stage_class, eval_str=True).parameters
