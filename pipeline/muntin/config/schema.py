"""The JSON Schema with which an editor completes and checks pipeline files."""

from typing import Any

from muntin.config.pipeline import AUTO, STAGE_SLOTS, Pipeline, StageConfig
from muntin.config.registry import Registry, StageEntry
from muntin.config.settings import build_settings_model

_ANNOTATION_KEYWORDS = ("default", "description", "title")


def build_json_schema(registry: Registry) -> dict[str, Any]:
    """Build the JSON Schema of a pipeline file, with the settings of every stage in `registry`."""
    schema = Pipeline.model_json_schema()
    definitions = schema["$defs"]
    del definitions[StageConfig.__name__]

    section_schemas = {}
    for section, _ in STAGE_SLOTS.values():
        reference = schema["properties"][section]["$ref"]
        section_schemas[section] = definitions[reference.rpartition("/")[2]]
    for kind, (section, name) in STAGE_SLOTS.items():
        _replace_references(section_schemas[section]["properties"][name], f"#/$defs/{kind}")
        entries = registry.entries[kind]
        stage_schemas = [_build_stage_schema(entry, definitions) for entry in entries.values()]
        definitions[kind] = {"anyOf": [{"enum": list(entries)}, *stage_schemas]}
    for section_schema in section_schemas.values():
        _allow_auto(section_schema)
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _build_stage_schema(entry: StageEntry, definitions: dict[str, Any]) -> dict[str, Any]:
    """Build the schema of the stage `entry`, and move the definitions that it refers to into `definitions`."""
    schema = build_settings_model(entry.load_class()).model_json_schema()
    definitions.update(schema.pop("$defs", {}))
    _allow_auto(schema)
    schema["properties"] = {"use": {"const": entry.name}, **schema["properties"]}
    schema["required"] = ["use", *schema.get("required", [])]
    return schema


def _replace_references(node: Any, reference: str) -> None:
    """Set every `$ref` in `node`, at any depth, to `reference`."""
    if isinstance(node, dict) and "$ref" in node:
        node["$ref"] = reference
    elif isinstance(node, dict | list):
        children = node.values() if isinstance(node, dict) else node
        for child in children:
            _replace_references(child, reference)


def _allow_auto(schema: dict[str, Any]) -> None:
    """Make each optional property of `schema` also accept the value `auto`."""
    for name, setting in schema["properties"].items():
        if name in schema.get("required", []):
            continue
        constraints = {key: setting.pop(key) for key in list(setting) if key not in _ANNOTATION_KEYWORDS}
        alternatives = constraints.get("anyOf", [constraints])
        setting["anyOf"] = [*alternatives, {"const": AUTO}]
