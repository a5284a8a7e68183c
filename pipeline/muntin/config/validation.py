"""Validating a pipeline document, with errors that name the line and the nearest valid name."""

import re
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from muntin.config.document import PipelineDocument, format_key
from muntin.config.pipeline import AUTO, PIPELINE_FORMAT, ConfigKey, StageConfig
from muntin.config.registry import Registry
from muntin.config.settings import build_settings_model
from muntin.utils.errors import InvalidPipelineError, MuntinError, format_unknown_name

_MAX_VALUE_TEXT_LENGTH = 200


def validate_values[Model: BaseModel](
    model: type[Model], values: dict[str, Any], document: PipelineDocument, key: ConfigKey = ()
) -> Model:
    """Validate `values`, which are at `key` in `document`, against the pydantic `model`.

    Raises:
        InvalidPipelineError: With one line for each invalid value, and the key and location of the first.
    """
    try:
        return model.model_validate(values)
    except ValidationError as error:
        # A misspelt key also makes the correct one missing, so unknown keys are reported first.
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        lines = []
        for problem in problems:
            location = document.get_location((*key, *problem["loc"]))
            lines.append(f"{location}: {_describe_problem(problem, model, key)}")
        first_key = (*key, *problems[0]["loc"])
        raise InvalidPipelineError(
            "\n".join(lines), key=format_key(first_key), location=document.get_location(first_key)
        ) from error


def validate_stage(
    kind: str, key: ConfigKey, stage: StageConfig, document: PipelineDocument, registry: Registry
) -> BaseModel:
    """Validate the settings of `stage`, a stage of `kind` at `key` in `document`, and return them with all defaults."""
    try:
        model = build_settings_model(registry.get_entry(kind, stage.use).load_class())
    except MuntinError as error:
        raise error.with_prefix(f"{document.get_location((*key, 'use'))}: ") from error
    settings = {}
    for name, value in stage.settings.items():
        is_obsolete = name not in model.model_fields and (*key, name) in document.replaced_stage_keys
        if not is_obsolete and not _is_request_for_default(model, name, value):
            settings[name] = value
    return validate_values(model, settings, document, key)


def _is_request_for_default(model: type[BaseModel], name: str, value: object) -> bool:
    """Return whether `value` is `auto`, unless `model` has `auto` among the choices of the setting `name`."""
    if value != AUTO or name not in model.model_fields:
        return False
    return repr(AUTO) not in repr(model.model_fields[name].annotation)


def _describe_problem(problem: ErrorDetails, model: type[BaseModel], parent_key: ConfigKey) -> str:
    """Describe `problem`, which pydantic found while validating the values at `parent_key` against `model`."""
    key = (*parent_key, *problem["loc"])
    dotted_key = format_key(key)
    value = problem["input"]
    match problem["type"]:
        case "less_than_equal" if key == ("format",):
            return f"format {value} is newer than this muntin, which reads up to {PIPELINE_FORMAT}. Upgrade muntin."
        case "extra_forbidden":
            section: Any = model
            for name in problem["loc"][:-1]:
                section = section.model_fields[name].annotation
            return format_unknown_name("setting" if parent_key else "key", key[-1], section.model_fields)
        case "missing":
            return f"`{dotted_key}` is missing."
        case "literal_error" if choices := re.findall(r"'(.*?)'", problem["ctx"]["expected"]):
            return f"`{dotted_key}`: {format_unknown_name('value', value, choices)}"
        case "value_error":
            return f"`{dotted_key}`: {problem['ctx']['error']}."
        case "model_type":
            return f"`{dotted_key}` should hold `key: value` pairs, not {_format_value(value)}."
        case _:
            return f"`{dotted_key}`: {problem['msg']}, not {_format_value(value)}."


def _format_value(value: object) -> str:
    """Return the repr of `value`, or its type name if that is long. A pipeline from Python may even hold an image."""
    text = repr(value)
    if len(text) >= _MAX_VALUE_TEXT_LENGTH or "\n" in text:
        return type(value).__name__
    return text
